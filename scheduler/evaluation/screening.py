"""Keeps the tasks whose tests fail on the parent and pass on the commit."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from loopd.common.text import one_line
from loopd.scheduler.evaluation import records
from loopd.scheduler.evaluation.real_tests import RealTests
from loopd.scheduler.evaluation.records import EvalTask, PassedOver
from loopd.statemachine.records import Record
from loopd.storage.home import Home
from loopd.workspace.git import GitError

_DECIDING_KEYS = {"setup", "gate", "phases", "phase", "workdir", "copy_", "test_paths", "sandbox"}


class Screened(Record):
    """What the tests have shown of one commit. It is kept for later evaluations."""

    unfit: str | None = None
    output: str = ""


def screen(
    home: Home,
    tests: RealTests,
    tasks: Sequence[EvalTask],
    jobs: int,
    on_result: Callable[[EvalTask, str | None], None],
) -> tuple[list[EvalTask], list[PassedOver]]:
    """Return the tasks that their tests can judge, with names of their own, and the others."""
    home.create()
    home.slots.mkdir(exist_ok=True)  # or the checks would all take the same ports

    def one(task: EvalTask) -> Screened:
        screened = _screen(_file(home, tests, task), tests, task)
        on_result(task, screened.unfit)
        return screened

    with ThreadPoolExecutor(jobs) as pool:
        results = list(zip(tasks, pool.map(one, tasks), strict=True))
    passed_over = [
        PassedOver(commit=task.commit, subject=_subject(task), reason=it.unfit, output=it.output)
        for task, it in results
        if it.unfit
    ]
    return _with_distinct_names([task for task, it in results if not it.unfit]), passed_over


def _screen(path: Path, tests: RealTests, task: EvalTask) -> Screened:
    known = records.read(path, Screened)
    if known:
        return known
    try:
        unfit, failure = tests.why_unfit(task) or (None, None)
    except GitError as error:
        return Screened(unfit="it cannot be checked out", output=str(error))
    if failure:  # this is not kept, since the user may fix the machine and try again
        return Screened(unfit=unfit, output=failure.detail)
    records.write(path, Screened(unfit=unfit))
    return Screened(unfit=unfit)


def _file(home: Home, tests: RealTests, task: EvalTask) -> Path:
    checks = tests.checks.config.model_dump(include=_DECIDING_KEYS)
    digest = hashlib.sha256(json.dumps(checks).encode()).hexdigest()[:16]
    return home.evaluations / "screened" / f"{task.commit}-{digest}.json"


def _subject(task: EvalTask) -> str:
    return one_line(task.text.partition("\n")[0], 100)


def _with_distinct_names(tasks: list[EvalTask]) -> list[EvalTask]:
    times = Counter(task.name for task in tasks)
    return [
        task.replace(name=f"{task.name}-{task.commit[:7]}") if times[task.name] > 1 else task
        for task in tasks
    ]
