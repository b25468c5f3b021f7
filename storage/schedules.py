"""Schedules, and what became of each of their slots."""

from dataclasses import asdict, dataclass
from typing import Literal

from sqlalchemy import Connection, delete, exc, insert, select, update

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.storage import clock, outbox
from loopd.storage.database import Database
from loopd.storage.tables import firings, schedules

TriggerOutcome = Literal["fired", "skipped", "missed", "failed"]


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


@dataclass(frozen=True)
class Trigger:
    """What became of one slot. It is a row of `firings`."""

    schedule: str
    slot: str
    at: str
    outcome: TriggerOutcome
    detail: str
    batch: str | None = None


def add(database: Database, schedule: Schedule) -> None:
    try:
        with database.writing() as connection:
            connection.execute(insert(schedules), asdict(schedule))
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
        connection.execute(changing.values(paused=paused, settled=clock.stamp()))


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


def is_recorded(connection: Connection, name: str, slot: str) -> bool:
    """Return whether the slot has a record. It can come again after the clock was set back."""
    query = select(firings).where(firings.c.schedule == name, firings.c.slot == slot)
    return connection.execute(query).first() is not None


def record(connection: Connection, trigger: Trigger, *, notify_from: str | None = None) -> None:
    """Record a trigger once. With `notify_from`, that host is to send a notification of it."""
    if is_recorded(connection, trigger.schedule, trigger.slot):
        return
    connection.execute(insert(firings), asdict(trigger))
    if notify_from is not None:
        outbox.add(connection, "schedule", trigger.schedule, trigger.slot, notify_from)


def history(
    database: Database, name: str | None = None, *, since: str = "", limit: int | None = None
) -> list[Trigger]:
    """Return the triggers of one schedule or of all, newest first."""
    query = select(firings).where(firings.c.at >= since).order_by(firings.c.slot.desc())
    if name is not None:
        query = query.where(firings.c.schedule == name)
    with database.reading() as connection:
        return [Trigger(**row) for row in connection.execute(query.limit(limit)).mappings()]
