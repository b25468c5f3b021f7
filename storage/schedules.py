"""Schedules, and what became of each of their slots."""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection, delete, exc, func, insert, select, update

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.storage import clock, outbox
from loopd.storage.database import Database
from loopd.storage.tables import firings, schedules

TriggerOutcome = Literal["fired", "skipped", "missed", "failed"]
# As in cron: if the clock goes back by less, a schedule waits for it. By more, it starts anew.
LARGEST_CORRECTION = timedelta(hours=3)


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: str
    tz: str
    path: str
    repo: str
    """The repository of the tasks that name none."""
    until: str | None
    budget_usd: float | None
    jobs: int | None
    paused: bool
    settled: str
    """Every slot up to this time is recorded, or fell while the schedule was paused."""
    host: str = ""
    """The host on which it was added."""
    flags: str = "{}"
    """The flags that its runs get, as JSON."""
    integrate: bool = False
    issues: str | None = None
    """The label of the issues that it takes, in place of a path."""

    @property
    def source(self) -> str:
        """What it runs, in words."""
        return f"the issues labelled {self.issues} in {self.repo}" if self.issues else self.path


@dataclass(frozen=True)
class Trigger:
    """What became of one slot. It is a row of `firings`."""

    schedule: str
    slot: str
    at: str
    outcome: TriggerOutcome
    detail: str
    batch: str | None = None

    @property
    def has_failed(self) -> bool:
        return self.outcome in ("failed", "missed")


def add(database: Database, schedule: Schedule) -> None:
    try:
        with database.writing() as connection:
            settled = _not_before_last_trigger(connection, schedule.name, schedule.settled)
            connection.execute(insert(schedules), asdict(schedule) | {"settled": settled})
    except exc.IntegrityError:
        raise InputError(
            f"the schedule {schedule.name} exists. To change it, run `loopd schedule remove "
            f"{schedule.name}` and add it again; it still knows which tasks it has run."
        ) from None


def every(database: Database) -> list[Schedule]:
    with database.reading() as connection:
        rows = connection.execute(select(schedules).order_by(schedules.c.name))
        return [Schedule(**row) for row in rows.mappings()]


def find(database: Database, name: str) -> Schedule:
    known = {schedule.name: schedule for schedule in every(database)}
    if name not in known:
        hint = nearest(name, known) or " `loopd schedule list` shows them."
        raise InputError(f"there is no schedule {name!r}.{hint}")
    return known[name]


def set_paused(database: Database, name: str, paused: bool) -> None:
    """Pause or resume a schedule. Slots that fall in a pause are not caught up."""
    changing = update(schedules).where(schedules.c.name == name, schedules.c.paused != paused)
    with database.writing() as connection:
        settled = _not_before_last_trigger(connection, name, clock.stamp())
        connection.execute(changing.values(paused=paused, settled=settled))


def is_ahead_of_clock(schedule: Schedule) -> bool:
    """Return whether the clock has gone far back since the schedule was last settled."""
    return datetime.fromisoformat(schedule.settled) > clock.now() + LARGEST_CORRECTION


def rewind(database: Database, schedule: Schedule) -> None:
    """Let the schedule follow a clock that has gone far back.

    Nobody knows when that happened, so a slot that has only just passed is still due.
    """
    start = clock.stamp(clock.now() - LARGEST_CORRECTION)
    with database.writing() as connection:
        claim_slots(
            connection, schedule, _not_before_last_trigger(connection, schedule.name, start)
        )


def _not_before_last_trigger(connection: Connection, name: str, time: str) -> str:
    """Return the time, or a later slot that was triggered before a small correction."""
    query = select(func.max(firings.c.slot)).where(
        firings.c.schedule == name, firings.c.outcome != "missed", firings.c.slot <= _horizon()
    )
    return max(time, connection.scalar(query) or "")


def _horizon() -> str:
    """Return the time beyond which a record can only come from a clock that was wrong."""
    return clock.stamp(clock.now() + LARGEST_CORRECTION)


def remove(database: Database, name: str) -> None:
    with database.writing() as connection:
        connection.execute(delete(schedules).where(schedules.c.name == name))


def claim_slots(connection: Connection, schedule: Schedule, slot: str) -> bool:
    """Mark every slot up to this one as handled.

    Return False if another daemon was quicker, or the user has paused or removed the schedule.
    """
    same = (schedules.c.name == schedule.name) & (schedules.c.settled == schedule.settled)
    updated = connection.execute(update(schedules).where(same).values(settled=slot))
    return updated.rowcount > 0


def was_triggered(connection: Connection, name: str, slot: str) -> bool:
    """Return whether the slot has had a trigger. It can come again after the clock was set back."""
    query = select(firings).where(
        firings.c.schedule == name, firings.c.slot == slot, firings.c.outcome != "missed"
    )
    return connection.execute(query).first() is not None


def record(connection: Connection, trigger: Trigger, *, notify_from: str | None = None) -> None:
    """Record a trigger, in place of any that the slot had before the clock was set back.

    With `notify_from`, that host is to send a notification of it.
    """
    if trigger.outcome == "missed" and was_triggered(connection, trigger.schedule, trigger.slot):
        return
    same = (firings.c.schedule == trigger.schedule) & (firings.c.slot == trigger.slot)
    connection.execute(delete(firings).where(same))
    connection.execute(insert(firings), asdict(trigger))
    if notify_from is not None:
        outbox.add(connection, "schedule", trigger.schedule, trigger.slot, notify_from)


def history(
    database: Database, name: str | None = None, *, since: str = "", limit: int | None = None
) -> list[Trigger]:
    """Return the triggers of one schedule or of all, newest first, except those of the future."""
    query = select(firings).where(firings.c.at >= since, firings.c.at <= _horizon())
    query = query.order_by(firings.c.slot.desc())
    if name is not None:
        query = query.where(firings.c.schedule == name)
    with database.reading() as connection:
        return [Trigger(**row) for row in connection.execute(query.limit(limit)).mappings()]
