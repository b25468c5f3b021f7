"""Formats an evaluation: its tasks, its table, and what the differences mean."""

import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from loopd.cli.terminal import screen
from loopd.cli.terminal.tables import TableRow, format_table
from loopd.common.text import count, dollars, duration, listing
from loopd.scheduler.evaluation import commits
from loopd.scheduler.evaluation.paired import FEWEST_TO_DIFFER, PairedDifference
from loopd.scheduler.evaluation.records import EvalTask, PassedOver
from loopd.scheduler.evaluation.results import (
    ConfigComparison,
    ConfigTotals,
    EvalResults,
    TaskAttempt,
)

# A history has hundreds of these, so they are not listed one by one.
_COMMON_REASONS = (commits.NO_TEST, commits.NO_CODE, commits.MERGE)
_OUTPUT_LINES = 8


def passed_over(commits: Sequence[PassedOver]) -> str:
    """Return the commits that give no task, by reason, with the output of one that has failed."""
    by_reason = defaultdict(list)
    for commit in commits:
        by_reason[commit.reason].append(commit)
    lines = []
    for reason, group in by_reason.items():
        heading = f"Passed over {count(len(group), 'commit')}, because {reason}:"
        if reason in _COMMON_REASONS:
            lines.append(f"{heading} {listing([each.commit[:7] for each in group], 3)}")
            continue
        lines += [heading, *(f"  {each.commit[:7]} {each.subject}" for each in group)]
        failure, *output = group[-1].output.splitlines() or [""]
        lines += [f"    {line}" for line in (failure, *output[-_OUTPUT_LINES:]) if line]
    return screen.safe("\n".join(lines))


def task_list(tasks: Sequence[EvalTask], configs: Sequence[str]) -> str:
    rows = [_row(task.commit[:7], task.name, task.text.partition("\n")[0]) for task in tasks]
    table = format_table(["COMMIT", "NAME", "TASK"], rows, max_widths={"TASK": 72, "NAME": 48})
    runs = count(len(tasks) * len(configs), "run")
    total = f"{count(len(tasks), 'task')} for each of {listing(configs, 20)}: {runs}."
    if len(tasks) < FEWEST_TO_DIFFER:
        total += f" Fewer than {FEWEST_TO_DIFFER} tasks cannot show a difference beyond chance."
    return f"{table}\n{_paragraph(total)}"


def results(results: EvalResults) -> str:
    """Return the table, the tasks that differ, each comparison, and the notes."""
    totals = {each.config: each for each in results.configs}
    parts = [
        _totals_table(results.configs),
        _differing_tasks(results),
        *(_comparison(each, totals) for each in results.comparisons),
        *map(_paragraph, [*left_out(results), *results.notes]),
    ]
    return "\n\n".join(filter(None, parts))


def outcome(*, solved: bool, status: str, reason: str | None) -> str:
    if status == "done":
        return "solved" if solved else "false done"
    return f"{'solved, but ' if solved else ''}blocked ({reason})"


def _totals_table(configs: list[ConfigTotals]) -> str:
    rows = [
        _row(
            each.config,
            f"{each.solved} of {each.tasks}",
            str(each.false_done),
            str(each.blocked),
            str(each.cost),
            duration(each.seconds),
        )
        for each in configs
    ]
    return format_table(["CONFIG", "SOLVED", "FALSE DONE", "BLOCKED", "COST", "TIME"], rows)


def _differing_tasks(results: EvalResults) -> str:
    """Return the tasks on which the configurations differ, each with its runs."""
    differing = [task for task in results.tasks if task.differs]
    if not differing:
        return "They differ on no task." if results.comparisons else ""
    lines = [f"They differ on {count(len(differing), 'task')}:"]
    width = max(len(each.config) for each in results.configs)
    for task in differing:
        lines.append(f"  {task.commit[:7]} {task.name}")
        lines += [f"    {it.config:<{width}}  {it.run}  {_outcome(it)}" for it in task.results]
    return screen.safe("\n".join(lines))


def _outcome(attempt: TaskAttempt) -> str:
    return outcome(solved=bool(attempt.solved), status=attempt.status, reason=attempt.reason)


def _comparison(comparison: ConfigComparison, totals: dict[str, ConfigTotals]) -> str:
    own, baseline = totals[comparison.config], totals[comparison.baseline]
    heading = f"{own.config} against {baseline.config}, on {count(own.tasks, 'task')}:"
    lines = [
        f"Solved: {difference(comparison.solved)}",
        f"False done: {difference(comparison.false_done)}",
        f"For each task: {cost_difference(own, baseline)}, and {time_difference(own, baseline)}.",
    ]
    indented = (_paragraph(line, indent="  ") for line in lines)
    return "\n".join([screen.styled(screen.safe(heading), bold=True), *indented])


def difference(difference: PairedDifference) -> str:
    net = difference.more - difference.fewer
    size = f"{abs(net)} {'more' if net > 0 else 'fewer'}" if net else "as many"
    interval = f"95% interval {_points(difference.low)} to {_points(difference.high)}"
    p_value = f"p = {difference.p_value:.2g}" if difference.p_value >= 0.001 else "p < 0.001"
    if difference.significant:
        meaning = f"That is more than chance explains ({p_value})."
    elif net:
        meaning = f"That is too small to mean anything ({p_value})."
    else:
        meaning = "Any difference is too small to show in these tasks."
    return f"{size}, {_points(difference.difference)} points ({interval}). {meaning}"


def _points(share: float) -> str:
    points = round(100 * share)
    return f"{points:+}" if share else "0"


def cost_difference(own: ConfigTotals, baseline: ConfigTotals) -> str:
    is_unknown = own.cost.is_unknown or baseline.cost.is_unknown
    if is_unknown or own.cost_usd is None or baseline.cost_usd is None:
        return "the cost is not known"
    unpriced = own.unpriced_calls + baseline.unpriced_calls
    apart = f", apart from {count(unpriced, 'call')} with no known price" if unpriced else ""
    extra = round((own.cost_usd - baseline.cost_usd) / own.tasks, 4)
    if not extra:
        return f"it costs the same{apart}"
    share = f" ({own.cost_usd / baseline.cost_usd - 1:+.0%})" if baseline.cost_usd else ""
    return f"it costs {dollars(abs(extra))} {'more' if extra > 0 else 'less'}{share}{apart}"


def time_difference(own: ConfigTotals, baseline: ConfigTotals) -> str:
    extra = round((own.seconds - baseline.seconds) / own.tasks, 1)
    if not extra:
        return "it takes as long"
    return f"it takes {duration(abs(extra))} {'more' if extra > 0 else 'less'}"


def left_out(results: EvalResults) -> Iterator[str]:
    """Yield what the table does not have: tasks with no score, and calls with no price."""
    uncounted = [task for task in results.tasks if not task.counted]
    causes = dict.fromkeys(
        attempt.reason or ("not scored" if attempt.status == "done" else attempt.status)
        for task in uncounted
        for attempt in task.results
        if attempt.solved is None
    )
    if uncounted:
        spent = f" All the runs have cost {results.cost}." if results.spent_usd else ""
        yield (
            f"The table leaves out {len(uncounted)} of {count(len(results.tasks), 'task')}, for "
            f"which not every configuration has a result ({', '.join(causes)}).{spent}"
        )
    if any(each.cost.is_partial for each in results.configs) or (
        uncounted and results.cost.is_partial
    ):
        yield "A cost with + leaves out the calls that have no known price."


def _row(*cells: str) -> TableRow:
    return TableRow([screen.safe(cell) for cell in cells])


def _paragraph(text: str, indent: str = "") -> str:
    """Wrap the text for a terminal. In a pipe it stays one line, so that `grep` finds it."""
    if not screen.is_terminal():
        return indent + screen.safe(text)
    return textwrap.fill(
        screen.safe(text),
        min(shutil.get_terminal_size().columns, 100),
        initial_indent=indent,
        subsequent_indent=indent * 2,
        break_on_hyphens=False,
    )
