"""Drives runs in this process: through their waits, and several at a time."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import datetime
from functools import partial

from loopd.common.errors import LoopdError
from loopd.runner.base.observer import Observer
from loopd.runner.driver.loop import Driver
from loopd.runner.operations.overrides import Overrides
from loopd.runner.operations.resume import resume_run, wake
from loopd.runner.operations.stop import stop_run
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, ENDED, PAUSED, RUNNING, WAITING
from loopd.storage import batches, clock, locks, rate_limits, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.journal import Journal, user

POLL_SECONDS = 0.25


def start(journal: Journal, observer: Observer, *, wait: bool) -> None:
    with journal:
        run = Driver(journal, observer).drive()
    if wait:
        _attend(journal.database, run, observer)


def resume(
    database: Database,
    run_id: str,
    changes: Overrides,
    observer: Observer,
    *,
    wait: bool,
    now: bool = False,
) -> None:
    with Journal.claim(database, run_id) as journal:
        run = resume_run(journal, changes, observer, now=now, alone=now)
    if wait:
        _attend(database, run, observer)


def enqueue(database: Database, run_id: str, changes: Overrides, *, now: bool, alone: bool) -> None:
    with Journal.claim(database, run_id) as journal:
        before = journal.run.seq
        run = resume_run(journal, changes, Observer(), now=now, alone=alone, queue=True)
    if run.seq != before and (batch := run_queries.find(database.home, run_id).batch):
        batches.reopen(database, batch)


def stop_batch(database: Database, batch: str, kind: stop_requests.StopKind) -> list[LoopdError]:
    """All are asked first, or workers would start one end of a long queue while the other stops."""
    rows = run_queries.newest(database.home, batch=batch)
    moving = [row.id for row in rows if row.status not in (*ENDED, PAUSED, BLOCKED)]
    stop_requests.add(database, moving, stop_requests.StopRequest(kind, user()))
    stops = [
        (row.status == RUNNING, partial(stop_run, database, row.id, kind, Observer()))
        for row in rows
    ]
    at_work, idle = ([stop for busy, stop in stops if busy == side] for side in (True, False))
    return together(idle, at_once=1) + together(at_work)


def together(jobs: Sequence[Callable[[], None]], at_once: int | None = None) -> list[LoopdError]:
    """By default each job has a thread. One that fails does not hold up the others."""

    def attempt(job: Callable[[], None]) -> LoopdError | None:
        try:
            job()
        except LoopdError as error:
            return error
        return None

    with ThreadPoolExecutor(at_once or max(len(jobs), 1)) as pool:
        return [error for error in pool.map(attempt, jobs) if error]


def _attend(database: Database, run: Run, observer: Observer) -> None:
    if run.state == WAITING:
        with locks.acquire(database.home.foreground_lock(run.id)) or nullcontext():
            _through_waits(database, run, observer)


def _through_waits(database: Database, run: Run, observer: Observer) -> None:
    """A waiting run has no owner, so another process may resume or stop it in the meantime."""
    while run.state == WAITING:
        held = rate_limits.active(database).keys()
        # A hold that is lifted early may be the one that this run waits for.
        while (
            _is_early(run) and held <= rate_limits.active(database).keys() and not observer.request
        ):
            if run_queries.find(database.home, run.id).seq != run.seq:
                return
            observer.activity(run, [])
            time.sleep(POLL_SECONDS)
        with Journal.claim(database, run.id) as journal:
            if journal.run.seq != run.seq:
                return
            run = Driver(journal, observer).drive() if observer.request else wake(journal, observer)


def _is_early(run: Run) -> bool:
    return run.wake_at is not None and clock.now() < datetime.fromisoformat(run.wake_at)
