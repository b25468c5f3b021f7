"""Turns a schedule's slots into batches. A slot, its batch and its runs commit together."""

import json
import os
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import islice, takewhile

from sqlalchemy import Connection

from loopd.common.errors import LoopdError
from loopd.common.log import get_logger
from loopd.common.redaction import Secrets
from loopd.common.text import count, listing, plain
from loopd.config.loader import Flags
from loopd.runner.base.observer import Observer
from loopd.runner.driver.loop import SCHEDULER
from loopd.runner.operations import naming, stop
from loopd.scheduler.batches import integrations, issues, submit
from loopd.scheduler.batches.submit import CheckedBatch
from loopd.scheduler.errors import is_transient, report_error
from loopd.scheduler.schedules import cron, leftovers
from loopd.statemachine.records import storable
from loopd.storage import batches, clock, schedules
from loopd.storage.batches import Batch, LatestRun
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import BranchTaken, WorkTaken
from loopd.storage.schedules import Schedule, Trigger, TriggerOutcome
from loopd.workspace.forges.forge import ForgeUnavailable

logger = get_logger(__name__)

# After a long sleep, the missed slots before these share one record.
MAX_RECORDED_MISSES = 100
ON_TIME = timedelta(minutes=5)
_MISS_REASON = "no daemon was running, or the machine slept"


@dataclass(frozen=True)
class _Work:
    """What a trigger is about to queue."""

    checked: CheckedBatch
    problem: str | None = None
    replaced: list[str] = field(default_factory=list)
    """The earlier integrations whose members go to the new ones."""


def next_times(schedule: Schedule, after: datetime, number: int) -> list[datetime]:
    return list(islice(_cron(schedule).times(after), number))


def flags_of(schedule: Schedule) -> Flags:
    return Flags(**json.loads(schedule.flags))


def check_batch(
    home: Home, schedule: Schedule, batch: Batch, earlier: Mapping[str, LatestRun]
) -> CheckedBatch:
    """Check the tasks that the schedule would queue now."""
    if schedule.issues:
        return issues.check(home, batch, schedule.repo, flags_of(schedule), schedule.issues)
    return submit.check(home, batch, schedule.repo, flags_of(schedule), earlier)


def catch_up(database: Database, schedule: Schedule, why_late: str | None = None) -> list[Trigger]:
    """Record every slot whose time has come. Only the newest can still start a batch.

    If the forge with its issues is away, that raises `ForgeUnavailable`, and the slots stay due.
    """
    why_late = why_late or _MISS_REASON
    now = clock.now()
    slots = _cron(schedule).times(datetime.fromisoformat(schedule.settled))
    passed = takewhile(lambda slot: slot <= now, slots)
    due = deque(enumerate(passed), maxlen=MAX_RECORDED_MISSES + 1)
    if not due:
        return []
    _, newest = due.pop()
    missed: list[Trigger] = []
    for slots_before, slot in due:
        detail = why_late
        if slots_before and not missed:
            detail += f", also for {count(slots_before, 'slot')} before this one"
        missed.append(_new_trigger(schedule, slot, "missed", detail))
    window_end = _window_end(schedule, newest)
    if window_end is None or now < window_end:
        return _trigger(database, schedule, newest, missed)
    detail = f"{why_late} until after {schedule.until}"
    missed.append(_new_trigger(schedule, newest, "missed", detail))
    return _record_misses(database, schedule, missed)


def trigger_now(database: Database, schedule: Schedule) -> Trigger:
    return _trigger(database, schedule, clock.now(), [], by_hand=True)[-1]


def _trigger(
    database: Database,
    schedule: Schedule,
    slot: datetime,
    missed: list[Trigger],
    *,
    by_hand: bool = False,
) -> list[Trigger]:
    """Queue the slot's batch, and return what was recorded, with the earlier misses first."""
    logger.debug("schedule %s is triggered for %s", schedule.name, slot)
    refusal = None
    while True:
        with database.reading() as connection:
            seen = batches.count_of(connection, schedule.name)
            earlier = batches.tasks_run_by(connection, schedule.name)
        work = _check_batch(database, schedule, slot, earlier, refusal)
        if schedule.integrate:
            work = _with_integrations(database, schedule, work)
        try:
            with database.writing() as connection:
                # Checking takes long, and another process may have queued a batch meanwhile.
                if batches.count_of(connection, schedule.name) != seen:
                    continue
                recorded = _record(
                    connection,
                    schedule,
                    slot,
                    missed,
                    work,
                    host=database.home.host,
                    by_hand=by_hand,
                )
        except WorkTaken:  # the next check skips that issue
            continue
        except BranchTaken as error:
            refusal = str(error)
            continue
        if any(trigger.batch for trigger in recorded):
            _cancel(database, work.replaced)
        return recorded


def _record(
    connection: Connection,
    schedule: Schedule,
    slot: datetime,
    missed: list[Trigger],
    work: _Work,
    *,
    host: str,
    by_hand: bool,
) -> list[Trigger]:
    if not by_hand:
        claimed = schedules.claim_slots(connection, schedule, clock.stamp(slot))
        if not claimed:
            logger.debug("schedule %s was triggered or changed meanwhile", schedule.name)
            return []
    for miss in missed:
        schedules.record(connection, miss)
    if _is_repeat(connection, schedule, slot):
        return missed
    trigger = _enqueue(connection, schedule, slot, work)
    notify = trigger.outcome == "failed" and not by_hand
    schedules.record(connection, trigger, notify_from=host if notify else None)
    return [*missed, trigger]


def _cancel(database: Database, replaced: list[str]) -> None:
    for run_id in replaced:
        with suppress(LoopdError):  # the next trigger with something to merge tries again
            stop.stop_run(database, run_id, "cancel", Observer())


def _is_repeat(connection: Connection, schedule: Schedule, slot: datetime) -> bool:
    """Return whether the slot was triggered, and is due again only because the clock was behind.

    A clock that was behind jumps past the slot. One that was ahead, and triggered the slot early,
    later reaches it on time, and that trigger is the real one.
    """
    is_late = clock.now() - slot > ON_TIME
    return is_late and schedules.was_triggered(connection, schedule.name, clock.stamp(slot))


def _check_batch(
    database: Database,
    schedule: Schedule,
    slot: datetime,
    earlier: Mapping[str, LatestRun],
    refusal: str | None,
) -> _Work:
    """Return the checked batch, or else an empty batch and the problem.

    The empty batch is still needed, since the runs that are left from earlier nights continue.
    """
    window_end = _window_end(schedule, slot)
    batch = Batch(
        id=naming.new_id(),
        name=schedule.name,
        path=schedule.path and storable(os.path.realpath(schedule.path)),
        schedule=schedule.name,
        jobs=schedule.jobs,
        budget_usd=schedule.budget_usd,
        closes_at=clock.stamp(window_end) if window_end else None,
    )
    if refusal:
        return _Work(CheckedBatch.empty(batch), refusal)
    try:
        return _Work(check_batch(database.home, schedule, batch, earlier))
    except Exception as error:  # no schedule may end the daemon, or stall its queue
        if is_transient(error) or isinstance(error, ForgeUnavailable):
            raise
        return _Work(CheckedBatch.empty(batch), report_error(error, database.home))


def _with_integrations(database: Database, schedule: Schedule, work: _Work) -> _Work:
    """Add the integrations for the new runs, and for what earlier triggers have left.

    If they cannot be made, no new task is queued, since nothing would merge it.
    """
    home, checked = database.home, work.checked
    with database.reading() as connection:
        carried = batches.runs_to_carry_over(connection, schedule.name)
    try:
        new = integrations.members_of(home, checked.drafts)
        left = leftovers.find(home, schedule.name, carried, new)
        checked = checked.integrating(home, [*left.members, *new], flags_of(schedule))
    except Exception as error:  # as in `_check_batch`
        if is_transient(error):
            raise
        return _Work(CheckedBatch.empty(checked.batch), work.problem or report_error(error, home))
    return replace(work, checked=checked, replaced=left.replaced)


def _enqueue(connection: Connection, schedule: Schedule, slot: datetime, work: _Work) -> Trigger:
    """Queue the new runs, carry over the unfinished ones, and return the record of that."""
    checked, problem = work.checked, work.problem
    unfinished = batches.runs_to_carry_over(connection, schedule.name)
    carried = [run_id for run_id in unfinished if run_id not in work.replaced]
    detail = _describe(work, carried)
    if not (checked.drafts or carried or checked.integrations):
        return _new_trigger(schedule, slot, "failed" if problem else "skipped", detail)
    checked.enqueue(connection, SCHEDULER)
    batches.add_runs(connection, checked.batch.id, carried)
    return _new_trigger(schedule, slot, "failed" if problem else "fired", detail, checked.batch.id)


def _describe(work: _Work, carried: Sequence[str]) -> str:
    checked = work.checked
    parts = [work.problem] if work.problem else []
    if checked.drafts:
        parts.append(f"{count(len(checked.drafts), 'task')} queued")
    if carried:
        parts.append(f"{count(len(carried), 'run')} carried over")
    if checked.integrations:
        instead = f", in place of {listing(work.replaced)}" if work.replaced else ""
        parts.append(f"{count(len(checked.integrations), 'integration')} queued{instead}")
    if checked.skipped:
        skipped = [f"{name} ({reason})" for name, reason in checked.skipped.items()]
        parts.append(f"{len(skipped):,} skipped: {listing(skipped)}")
    detail = "; ".join(parts) or "the batch has no tasks"
    if not checked.warnings:
        return detail
    # The full stop is needed, since lists and logs show all of this on one line.
    return "\nwarning: ".join([f"{detail}.", *checked.warnings])


def _record_misses(database: Database, schedule: Schedule, missed: list[Trigger]) -> list[Trigger]:
    """Record the missed slots, with one notification for the newest."""
    *older, newest = missed
    with database.writing() as connection:
        claimed = schedules.claim_slots(connection, schedule, newest.slot)
        if not claimed:
            return []
        for miss in older:
            schedules.record(connection, miss)
        schedules.record(connection, newest, notify_from=database.home.host)
    logger.debug("schedule %s has missed %s: %s", schedule.name, newest.slot, newest.detail)
    return missed


def _cron(schedule: Schedule) -> cron.Cron:
    return cron.Cron(schedule.cron, cron.zone(schedule.tz))


def _window_end(schedule: Schedule, slot: datetime) -> datetime | None:
    if schedule.until is None:
        return None
    return cron.next_at(cron.time_of_day(schedule.until, "--until"), slot, cron.zone(schedule.tz))


def _new_trigger(
    schedule: Schedule,
    slot: datetime,
    outcome: TriggerOutcome,
    detail: str,
    batch: str | None = None,
) -> Trigger:
    detail = storable(Secrets(os.environ).mask(plain(detail)))
    return Trigger(schedule.name, clock.stamp(slot), clock.stamp(), outcome, detail, batch)
