"""Scores the runs that have a result. A run's first score stays, whatever a person does later."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loopd.common.errors import Interrupted, LoopdError
from loopd.config import sandboxing
from loopd.config.snapshot import Inputs
from loopd.runner.base.observer import Observer
from loopd.scheduler.evaluation import records
from loopd.scheduler.evaluation.real_tests import RealTests
from loopd.scheduler.evaluation.records import EvalTask, Evaluation, Score
from loopd.statemachine import states
from loopd.storage import chain, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace import files
from loopd.workspace.checkout.source import Source
from loopd.workspace.repository import Repository

# These say nothing of a configuration, so such a run is continued and not counted.
_FAULTS_OF_THE_MACHINE = ("login", "outage", "sandbox_failed", "fault")


def has_result(database: Database, row: RunRow) -> bool:
    if row.state != states.BLOCKED:
        return row.state == states.DONE
    if row.reason == "setup_failed":  # until the coder has changed something, it is not to blame
        with database.reading() as connection:
            run = chain.load(connection, row.id)
        return run.progress.newest != run.created.base
    return row.reason not in _FAULTS_OF_THE_MACHINE


def unscored(home: Home, evaluation: Evaluation) -> list[RunRow]:
    """Return the runs that have no score, and may still get one."""
    scored = records.scores(home, evaluation)
    found = run_queries.by_id(home, evaluation.run_ids)
    rows = (found[id] for id in evaluation.run_ids if id not in scored)
    return [row for row in rows if row.state != states.CANCELLED and not row.cleaned]


def save_checks(home: Home, id: str, checks: Inputs) -> None:
    """Keep the config that has chosen the tasks, so that the same one judges the results."""
    path = _checks_file(home, id)
    path.touch(0o600)  # it may have secrets
    files.replace(path, json.dumps(checks.values).encode(), like=path)


def score_all(
    database: Database,
    evaluation: Evaluation,
    rows: list[RunRow],
    observer: Observer,
    on_score: Callable[[RunRow, Score], None],
) -> list[LoopdError]:
    """Score these runs, which have a result, and return the errors."""
    home = database.home
    repository = Repository.find(evaluation.repo)
    checks = Inputs("", json.loads(_checks_file(home, evaluation.id).read_bytes()), {}, {})
    tests = RealTests(Source(repository.git, repository.root), checks, observer)
    by_task = zip(evaluation.tasks, evaluation.runs, strict=True)
    task_of = {id: task for task, ids in by_task for id in ids}

    def one(row: RunRow) -> LoopdError | None:
        try:
            score = _score(database, tests, task_of[row.id], row)
        except Interrupted as error:
            return error
        except LoopdError as error:
            return LoopdError(f"{row.name} cannot be scored now: {error}")
        records.write(home.score_file(evaluation.id, row.id), score)
        on_score(row, score)
        return None

    with ThreadPoolExecutor(run_queries.find_batch(home, evaluation.id).jobs) as pool:
        return [error for error in pool.map(one, rows) if error]


def _score(database: Database, tests: RealTests, task: EvalTask, row: RunRow) -> Score:
    with database.reading() as connection:
        run = chain.load(connection, row.id)
    if run.progress.head == task.parent:  # the tests are known to fail there
        failure = "it has committed nothing"
    else:
        result = Repository.find(row.repo)
        cache = sandboxing.cache_of_run(database.home, row.repo, task.parent, tests.checks.config)
        check = tests.failure_of(task, Source(result.git, result.root), run.progress.head, cache)
        failure = check.detail if check else ""
    return Score(
        status="done" if row.state == states.DONE else "blocked",
        reason=row.reason if row.state == states.BLOCKED else None,
        solved=not failure,
        cost_usd=run.usage.cost_usd,
        unpriced_calls=run.unpriced_calls,
        seconds=round(run.seconds, 3),
        failure=failure,
    )


def _checks_file(home: Home, id: str) -> Path:
    return records.folder(home, id) / "checks.json"
