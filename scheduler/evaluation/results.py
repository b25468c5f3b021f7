"""Adds an evaluation's scores up. The fields of these classes are the keys of its JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loopd.common.cost import Cost
from loopd.common.text import listing
from loopd.queries import run_view
from loopd.scheduler.evaluation import records
from loopd.scheduler.evaluation.paired import PairedDifference
from loopd.scheduler.evaluation.records import EvalTask, Evaluation, Score
from loopd.statemachine.kinds import StopReason
from loopd.statemachine.states import RunStatus
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

_OTHER_NAMES = (
    "The real tests can fail a sound solution that chose other names than the real commit, so "
    "read a result before you call it wrong."
)


@dataclass(frozen=True)
class TaskAttempt:
    """One configuration's run of one task."""

    config: str
    run: str
    status: RunStatus
    reason: StopReason | None
    solved: bool | None = None
    """None until it is scored."""
    false_done: bool | None = None
    cost_usd: float | None = None
    unpriced_calls: int = 0
    seconds: float = 0
    failure: str | None = None

    @property
    def cost(self) -> Cost:
        return Cost(self.cost_usd, self.unpriced_calls)


@dataclass(frozen=True)
class TaskResults:
    name: str
    commit: str
    parent: str
    task: str
    results: list[TaskAttempt]
    counted: bool
    """Every configuration has a score. Only such tasks are in the totals."""
    differs: bool


@dataclass(frozen=True)
class ConfigTotals:
    config: str
    tasks: int
    solved: int
    false_done: int
    blocked: int
    cost_usd: float | None
    seconds: float
    unpriced_calls: int
    sandboxed: bool

    @property
    def cost(self) -> Cost:
        return Cost(self.cost_usd, self.unpriced_calls)


@dataclass(frozen=True)
class ConfigComparison:
    config: str
    baseline: str
    solved: PairedDifference
    false_done: PairedDifference


@dataclass(frozen=True)
class EvalResults:
    id: str | None
    """None in a dry run."""
    runs: int
    tasks: list[TaskResults]
    passed_over: list[dict[str, str]]
    configs: list[ConfigTotals]
    comparisons: list[ConfigComparison]
    spent_usd: float | None
    """What all its runs have cost, also those that are not counted."""
    notes: list[str]
    unpriced_calls: int = 0

    @property
    def cost(self) -> Cost:
        return Cost(self.spent_usd, self.unpriced_calls)


def of(home: Home, evaluation: Evaluation) -> EvalResults:
    """Return the results so far. An evaluation with no runs yet gives those of a dry run."""
    rows = run_queries.by_id(home, evaluation.run_ids)
    scores = records.scores(home, evaluation)
    runs = evaluation.runs or [()] * len(evaluation.tasks)
    tasks = [
        _task(task, dict(zip(evaluation.configs, ids, strict=False)), rows, scores)
        for task, ids in zip(evaluation.tasks, runs, strict=True)
    ]
    columns = {
        config: [task.results[number] for task in tasks if task.counted]
        for number, config in enumerate(evaluation.configs)
    }
    baseline, *others = evaluation.configs
    spent = Cost.sum(row.cost for row in rows.values())
    return EvalResults(
        id=evaluation.id if evaluation.runs else None,
        runs=len(evaluation.tasks) * len(evaluation.configs),
        tasks=tasks,
        passed_over=[each.model_dump() for each in evaluation.passed_over],
        configs=[_totals(evaluation, config, column) for config, column in columns.items()],
        comparisons=[_compare(columns, each, baseline) for each in others if columns[each]],
        spent_usd=spent.usd,
        unpriced_calls=spent.unpriced_calls,
        notes=[*filter(None, [sandbox_note(evaluation.unsandboxed)]), _OTHER_NAMES],
    )


def sandbox_note(unsandboxed: Sequence[str]) -> str | None:
    if not unsandboxed:
        return None
    return (
        f"There is no sandbox for {listing(unsandboxed)}, so an agent can find your real checkout "
        'and copy the answer. To rule that out, set kind = "bubblewrap" under [sandbox].'
    )


def _task(
    task: EvalTask, ids: Mapping[str, str], rows: Mapping[str, RunRow], scores: Mapping[str, Score]
) -> TaskResults:
    attempts = [_attempt(config, rows[id], scores.get(id)) for config, id in ids.items()]
    counted = bool(attempts) and all(each.solved is not None for each in attempts)
    differs = counted and len({(each.solved, each.false_done) for each in attempts}) > 1
    return TaskResults(task.name, task.commit, task.parent, task.text, attempts, counted, differs)


def _attempt(config: str, row: RunRow, score: Score | None) -> TaskAttempt:
    if score is None:
        return TaskAttempt(
            config,
            row.id,
            row.status,
            run_view.view(row).reason,
            cost_usd=row.cost_usd,
            unpriced_calls=row.unpriced_calls,
        )
    return TaskAttempt(
        config,
        row.id,
        score.status,
        score.reason,
        solved=score.solved,
        false_done=score.status == "done" and not score.solved,
        cost_usd=score.cost_usd,
        unpriced_calls=score.unpriced_calls,
        seconds=score.seconds,
        failure=score.failure or None,
    )


def _totals(evaluation: Evaluation, config: str, attempts: list[TaskAttempt]) -> ConfigTotals:
    cost = Cost.sum(each.cost for each in attempts)
    return ConfigTotals(
        config=config,
        tasks=len(attempts),
        solved=sum(bool(each.solved) for each in attempts),
        false_done=sum(bool(each.false_done) for each in attempts),
        blocked=sum(each.status == "blocked" for each in attempts),
        cost_usd=cost.usd,
        seconds=round(sum(each.seconds for each in attempts), 3),
        unpriced_calls=cost.unpriced_calls,
        sandboxed=config not in evaluation.unsandboxed,
    )


def _compare(
    columns: Mapping[str, list[TaskAttempt]], config: str, baseline: str
) -> ConfigComparison:
    pairs = list(zip(columns[config], columns[baseline], strict=True))
    return ConfigComparison(
        config,
        baseline,
        solved=PairedDifference.of([(bool(a.solved), bool(b.solved)) for a, b in pairs]),
        false_done=PairedDifference.of(
            [(bool(a.false_done), bool(b.false_done)) for a, b in pairs]
        ),
    )
