"""Drives runs in this process: through their waits, and several at a time."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from loopd.runner import control
from loopd.runner.amend import Changes
from loopd.runner.driver import Driver
from loopd.runner.watcher import Watcher
from loopd.statemachine.errors import LoopdError
from loopd.statemachine.run import Run
from loopd.statemachine.states import WAITING
from loopd.storage import clock, holds, listing
from loopd.storage.database import Database
from loopd.storage.journal import Journal

POLL_SECONDS = 0.25


def start(journal: Journal, watcher: Watcher, *, wait: bool) -> None:
    with journal:
        run = Driver(journal, watcher).drive()
    if wait:
        _through_waits(journal.database, run, watcher)


def resume(
    database: Database,
    run_id: str,
    changes: Changes,
    watcher: Watcher,
    *,
    wait: bool,
    now: bool = False,
) -> None:
    with Journal.claim(database, run_id) as journal:
        run = control.resume(journal, changes, watcher, now=now)
    if wait:
        _through_waits(database, run, watcher)


def together(jobs: Sequence[Callable[[], None]]) -> list[LoopdError]:
    """Each job has a thread of its own, and one that fails does not hold up the others."""

    def attempt(job: Callable[[], None]) -> LoopdError | None:
        try:
            job()
        except LoopdError as error:
            return error
        return None

    with ThreadPoolExecutor(max(len(jobs), 1)) as pool:
        return [error for error in pool.map(attempt, jobs) if error]


def _through_waits(database: Database, run: Run, watcher: Watcher) -> None:
    """A waiting run has no owner, so another process may resume or stop it in the meantime."""
    while run.state == WAITING:
        held = holds.in_force(database).keys()
        # A hold that is lifted early may be the one that this run waits for.
        while _is_early(run) and held <= holds.in_force(database).keys() and not watcher.request:
            if listing.find(database.home, run.id)["seq"] != run.seq:
                return
            watcher.activity(run, [])
            time.sleep(POLL_SECONDS)
        with Journal.claim(database, run.id) as journal:
            if journal.run.seq != run.seq:
                return
            if watcher.request:
                run = Driver(journal, watcher).drive()
            else:
                run = control.wake(journal, watcher)


def _is_early(run: Run) -> bool:
    return run.wake_at is not None and clock.now() < datetime.fromisoformat(run.wake_at)
