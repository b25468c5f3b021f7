"""Turns a schedule's slots into batches. A slot, its batch and its runs commit together."""

import os
from collections import deque
from collections.abc import Mapping
from datetime import datetime
from itertools import islice, takewhile

from sqlalchemy import Connection

from loopd.common.errors import LoopdError
from loopd.common.redaction import Secrets
from loopd.common.text import count, listing, plain
from loopd.runner.operations import naming
from loopd.runner.operations.resume import SCHEDULER
from loopd.scheduler.batches import submit
from loopd.scheduler.batches.submit import CheckedBatch
from loopd.scheduler.retries import is_transient
from loopd.scheduler.schedules import cron
from loopd.statemachine.records import storable
from loopd.storage import batches, clock, schedules
from loopd.storage.batches import Batch
from loopd.storage.database import Database
from loopd.storage.journal import BranchTaken
from loopd.storage.schedules import Schedule, Trigger

# After a long sleep, the misses before these share one record.
MOST_MISSES = 100
_AWAY = "no daemon was running, or the machine slept"


def next_times(schedule: Schedule, after: datetime, number: int) -> list[datetime]:
    return list(islice(cron.Cron(schedule.cron, cron.zone(schedule.tz)).times(after), number))


def catch_up(database: Database, schedule: Schedule) -> list[Trigger]:
    """Settle every slot whose time has come. Only the newest can still fire."""
    now = clock.now()
    slots = cron.Cron(schedule.cron, cron.zone(schedule.tz))
    passed = takewhile(
        lambda slot: slot <= now, slots.times(datetime.fromisoformat(schedule.settled))
    )
    due = deque(enumerate(passed), MOST_MISSES + 1)
    if not due:
        return []
    *older, (_, newest) = due
    missed = [_record(schedule, slot, "missed", _missed(n, n == due[0][0])) for n, slot in older]
    closes = _closing(schedule, newest)
    if closes is None or now < closes:
        return _fire(database, schedule, newest, missed)
    missed.append(_record(schedule, newest, "missed", f"{_AWAY} until after {schedule.until}"))
    with database.writing() as connection:
        return _settled(connection, schedule, missed, database.home.host)


def trigger_now(database: Database, schedule: Schedule) -> Trigger:
    return _fire(database, schedule, clock.now(), [], by_hand=True)[-1]


def _fire(
    database: Database,
    schedule: Schedule,
    slot: datetime,
    missed: list[Trigger],
    *,
    by_hand: bool = False,
) -> list[Trigger]:
    """Which tasks have run is read long before the new runs are written, so it is read again."""
    while True:
        with database.reading() as connection:
            earlier = batches.tasks_run_by(connection, schedule.name)
        checked, problem = _checked(database, schedule, slot, earlier)
        with database.writing() as connection:
            latest = batches.tasks_run_by(connection, schedule.name)
            if {id for id, _ in latest.values()} != {id for id, _ in earlier.values()}:
                continue
            if not by_hand and not schedules.settle(connection, schedule, clock.stamp(slot)):
                return []
            for past in missed:
                schedules.record(connection, past)
            if schedules.is_recorded(connection, schedule.name, clock.stamp(slot)):
                return missed
            firing = _queued(connection, schedule, slot, checked, problem)
            tell = firing.outcome == "failed" and not by_hand
            schedules.record(connection, firing, told_by=database.home.host if tell else None)
        return [*missed, firing]


def _checked(
    database: Database, schedule: Schedule, slot: datetime, earlier: Mapping[str, tuple[str, str]]
) -> tuple[CheckedBatch, str | None]:
    """A batch that is refused has no new runs, but what is left from earlier nights goes on."""
    closes = _closing(schedule, slot)
    batch = Batch(
        id=naming.new_id(),
        name=schedule.name,
        path=storable(os.path.realpath(schedule.path)),
        schedule=schedule.name,
        jobs=schedule.jobs,
        budget_usd=schedule.budget_usd,
        closes_at=clock.stamp(closes) if closes else None,
    )
    try:
        return submit.check(database.home, batch, schedule.repo, earlier), None
    except Exception as error:  # no schedule may take the daemon down, or stall its queue
        if is_transient(error):
            raise
        problem = str(error) if isinstance(error, LoopdError | OSError) else repr(error)
        return CheckedBatch(batch, [], {}, []), problem


def _queued(
    connection: Connection,
    schedule: Schedule,
    slot: datetime,
    checked: CheckedBatch,
    problem: str | None,
) -> Trigger:
    carried = batches.left_over(connection, schedule.name)
    if checked.drafts or carried:
        try:
            with connection.begin_nested():
                checked.enqueue(connection, SCHEDULER)
        except BranchTaken as error:
            return _queued(
                connection, schedule, slot, CheckedBatch(checked.batch, [], {}, []), str(error)
            )
        batches.add_runs(connection, checked.batch.id, carried)
    skipped = [f"{name} ({why})" for name, why in checked.skipped.items()]
    parts = (
        problem,
        checked.drafts and f"{count(len(checked.drafts), 'task')} queued",
        carried and f"{count(len(carried), 'run')} carried over",
        skipped and f"{len(skipped):,} skipped: {listing(skipped)}",
    )
    detail = "; ".join(part for part in parts if part) or "the batch has no tasks"
    if checked.warnings:  # with a full stop, since lists and logs show all of it on one line
        detail = "\nwarning: ".join([f"{detail}.", *checked.warnings])
    if not (checked.drafts or carried):
        return _record(schedule, slot, "failed" if problem else "skipped", detail)
    firing = _record(schedule, slot, "failed" if problem else "fired", detail)
    return firing._replace(batch=checked.batch.id)


def _settled(
    connection: Connection, schedule: Schedule, missed: list[Trigger], host: str
) -> list[Trigger]:
    if not schedules.settle(connection, schedule, missed[-1].slot):
        return []
    for firing in missed:
        schedules.record(connection, firing, told_by=host if firing is missed[-1] else None)
    return missed


def _closing(schedule: Schedule, slot: datetime) -> datetime | None:
    if schedule.until is None:
        return None
    return cron.next_at(cron.time_of_day(schedule.until, "--until"), slot, cron.zone(schedule.tz))


def _missed(number: int, is_oldest_kept: bool) -> str:
    before = (
        f", also for {count(number, 'slot')} before this one" if number and is_oldest_kept else ""
    )
    return _AWAY + before


def _record(
    schedule: Schedule, slot: datetime, outcome: schedules.TriggerOutcome, detail: str
) -> Trigger:
    detail = storable(Secrets(os.environ).mask(plain(detail)))
    return Trigger(schedule.name, clock.stamp(slot), clock.stamp(), outcome, detail)
