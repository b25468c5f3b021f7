"""Drives runs in this process: through their waits, and several at a time."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial

from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver.loop import Driver
from loopd.runner.operations import issue_sync
from loopd.runner.operations.overrides import Overrides
from loopd.runner.operations.resume import record_without_driving, resume_run, wake
from loopd.runner.operations.stop import request_stop, stop_run
from loopd.runner.outages import needs, probing
from loopd.runner.outages.diagnosis import OutageError
from loopd.scheduler.notifications import delivery
from loopd.statemachine.events import RunBlocked
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, ENDED, PAUSED, QUEUED, RUNNING, WAITING
from loopd.storage import batches, chain, locks, reserve, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.journal import Journal, user
from loopd.storage.rows import RunRow

POLL_SECONDS = 0.25


def start(journal: Journal, observer: Observer, *, wait: bool) -> None:
    with journal:
        issue_sync.check_before_start(journal, observer)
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
        check = partial(issue_sync.check_before_start, journal, observer)
        run = resume_run(journal, changes, observer, now=now, ignore_after=now, before_steps=check)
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


def lifted_limits(rows: Sequence[RunRow]) -> list[str]:
    """Return a warning for each limit of their batches that these queued runs now ignore."""
    exempt = {key for row in rows for key in (row.exempt_from or "").split(",")}
    return [
        f"the {limit} of batch {batch} no longer applies to the queued runs."
        for batch, _, limit in sorted(key.partition(":") for key in exempt)
        if any(row.batch == batch for row in rows)
    ]


def stop_batch(database: Database, batch: str, kind: stop_requests.StopKind) -> list[LoopdError]:
    """Pause or cancel all runs of a batch, and return the errors."""
    rows = run_queries.newest(database.home, batch=batch)
    # Request all stops first, or workers would start one end of a long queue as the other stops.
    active = [row.id for row in rows if row.status not in (*ENDED, PAUSED, BLOCKED)]
    reserve.make_room(database.home, to_stop=True)
    is_stored = request_stop(database, active, stop_requests.StopRequest(kind, user()))
    if not is_stored:  # each run would wait for the database again
        return []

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
    if _waits(run):
        with locks.acquire(database.home.foreground_lock(run.id)) or nullcontext():
            _wait_and_drive(database, run, observer)


def _wait_and_drive(database: Database, run: Run, observer: Observer) -> None:
    """Drive the run after each of its waits, until it stops for another reason.

    A waiting run has no owner, so another process may resume or stop it in the meantime.
    """
    while _waits(run):
        blocked = _wait(database, run, observer)
        if run_queries.find(database.home, run.id).seq != run.seq:
            with database.reading() as connection:
                earlier, run = run, chain.load(connection, run.id)
            if _has_only_new_messages(earlier, run):
                continue
            return
        with Journal.claim(database, run.id) as journal:
            if journal.run.seq != run.seq:
                return
            if blocked:
                record_without_driving(journal, blocked, observer)
            elif observer.request:
                Driver(journal, observer).drive()  # carries it out
            else:
                with suppress(OutageError):
                    wake(journal, observer)
            run = journal.run


def _has_only_new_messages(earlier: Run, run: Run) -> bool:
    """Return whether nobody has taken the run. Even a resume that is refused journals messages."""
    messages = run.progress.guidance_told - len(earlier.progress.guidance)
    return messages == run.seq - earlier.seq


def _wait(database: Database, run: Run, observer: Observer) -> RunBlocked | None:
    """Wait until the run has what it needs, or is changed. Return an event if it has to block."""
    context = Context(database.home, run)

    def give_up() -> bool:
        observer.activity(run, [])
        return observer.request is not None

    context.workspace.give_up = give_up
    needed = needs.of_next_step(context)
    while True:
        time.sleep(POLL_SECONDS)
        stop_requested = give_up()
        if stop_requested:
            return None
        with suppress(DatabaseUnavailable):
            blocking = needed.blocking(probing.refresh(database, context, needed))
            if not blocking or run_queries.find(database.home, run.id).seq != run.seq:
                return None
            awaited = needs.soonest_to_end(blocking)
            if awaited.reason == "login":  # the driver blocks the run
                return None
            delivery.deliver(database, observer.note)
            blocked = needs.expiry(awaited, run.updated_at, context.config.outage_timeout)
            if blocked:
                return blocked


def _waits(run: Run) -> bool:
    return run.state == WAITING or (run.state == QUEUED and run.stop.reason == "outage")
