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
        _continue_after_waits(journal.database, run, observer)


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
        run = resume_run(journal, changes, observer, now=now, ignore_after=now)
    if wait:
        _continue_after_waits(database, run, observer)


def enqueue(
    database: Database, run_id: str, changes: Overrides, *, now: bool, ignore_after: bool
) -> None:
    with Journal.claim(database, run_id) as journal:
        before = journal.run.seq
        run = resume_run(
            journal, changes, Observer(), now=now, ignore_after=ignore_after, queue=True
        )
    if run.seq == before:
        return
    batch = run_queries.find(database.home, run_id).batch
    if batch:
        batches.reopen(database, batch)


def stop_batch(database: Database, batch: str, kind: stop_requests.StopKind) -> list[LoopdError]:
    """Pause or cancel all runs of a batch, and return the errors."""
    rows = run_queries.newest(database.home, batch=batch)
    # Request all stops first, or workers would start one end of a long queue as the other stops.
    active = [row.id for row in rows if row.status not in (*ENDED, PAUSED, BLOCKED)]
    stop_requests.add(database, active, stop_requests.StopRequest(kind, user()))

    def stop(run_id: str) -> None:
        stop_run(database, run_id, kind, Observer())

    idle = [partial(stop, row.id) for row in rows if row.status != RUNNING]
    running = [partial(stop, row.id) for row in rows if row.status == RUNNING]
    return run_all(idle, at_once=1) + run_all(running)


def run_all(jobs: Sequence[Callable[[], None]], at_once: int | None = None) -> list[LoopdError]:
    """Run the jobs, by default all at once, and return their errors. A failure stops no other."""

    def attempt(job: Callable[[], None]) -> LoopdError | None:
        try:
            job()
        except LoopdError as error:
            return error
        return None

    with ThreadPoolExecutor(at_once or max(len(jobs), 1)) as pool:
        return [error for error in pool.map(attempt, jobs) if error]


def _continue_after_waits(database: Database, run: Run, observer: Observer) -> None:
    if run.state == WAITING:
        with locks.acquire(database.home.foreground_lock(run.id)) or nullcontext():
            _wait_and_drive(database, run, observer)


def _wait_and_drive(database: Database, run: Run, observer: Observer) -> None:
    """Drive the run after each of its waits, until it stops for another reason.

    A waiting run has no owner, so another process may resume or stop it in the meantime.
    """
    while run.state == WAITING:
        unavailable = rate_limits.active(database).keys()
        while _is_before_wake_time(run) and not observer.request:
            # A limit that is lifted early may be the one that this run waits for.
            if unavailable - rate_limits.active(database).keys():
                break
            if run_queries.find(database.home, run.id).seq != run.seq:
                return
            observer.activity(run, [])
            time.sleep(POLL_SECONDS)
        with Journal.claim(database, run.id) as journal:
            if journal.run.seq != run.seq:
                return
            # If a stop was requested, the driver carries it out.
            run = Driver(journal, observer).drive() if observer.request else wake(journal, observer)


def _is_before_wake_time(run: Run) -> bool:
    return run.wake_at is not None and clock.now() < datetime.fromisoformat(run.wake_at)
