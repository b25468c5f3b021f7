"""Schedules, and what became of each of their slots."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, delete, exc, insert, select, update

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.storage import clock, outbox
from loopd.storage.database import Database
from loopd.storage.tables import firings, schedules

TriggerOutcome = Literal["fired", "skipped", "missed", "failed"]


class Schedule(NamedTuple):
    name: str
    cron: str
    tz: str
    path: str
    repo: str
    """For tasks that name none."""
    until: str | None
    budget_usd: float | None
    jobs: int | None
    paused: bool
    settled: str
    host: str = ""
    """Where it was added."""


class Trigger(NamedTuple):
    schedule: str
    slot: str
    at: str
    outcome: TriggerOutcome
    detail: str
    batch: str | None = None


def add(database: Database, schedule: Schedule) -> None:
    try:
        with database.writing() as connection:
            connection.execute(insert(schedules), schedule._asdict())
    except exc.IntegrityError:
        raise InputError(
            f"the schedule {schedule.name} exists. To change it, run `loopd schedule remove "
            f"{schedule.name}` and add it again; it still knows which tasks it has run."
        ) from None


def every(database: Database) -> list[Schedule]:
    with database.reading() as connection:
        rows = connection.execute(select(schedules).order_by(schedules.c.name))
        return [Schedule(*row) for row in rows]


def find(database: Database, name: str) -> Schedule:
    known = {schedule.name: schedule for schedule in every(database)}
    if name not in known:
        hint = nearest(name, known) or " `loopd schedule list` shows them."
        raise InputError(f"there is no schedule {name!r}.{hint}")
    return known[name]


def set_paused(database: Database, name: str, paused: bool) -> None:
    """Slots that fall in a pause are not caught up."""
    changing = update(schedules).where(schedules.c.name == name, schedules.c.paused != paused)
    with database.writing() as connection:
        connection.execute(changing.values(paused=paused, settled=clock.stamp()))


def remove(database: Database, name: str) -> None:
    with database.writing() as connection:
        connection.execute(delete(schedules).where(schedules.c.name == name))


def settle(connection: Connection, schedule: Schedule, slot: str) -> bool:
    """False if another daemon has got there first, or the user has paused or removed it."""
    same = (schedules.c.name == schedule.name) & (schedules.c.settled == schedule.settled)
    return bool(connection.execute(update(schedules).where(same).values(settled=slot)).rowcount)


def is_recorded(connection: Connection, name: str, slot: str) -> bool:
    """A slot can come again after the machine's clock was set back."""
    query = select(firings).where(firings.c.schedule == name, firings.c.slot == slot)
    return connection.execute(query).first() is not None


def record(connection: Connection, firing: Trigger, *, told_by: str | None = None) -> None:
    """`told_by` is the host that owes a notice of it, if one does."""
    if is_recorded(connection, firing.schedule, firing.slot):
        return
    connection.execute(insert(firings), firing._asdict())
    if told_by is not None:
        outbox.add(connection, "schedule", firing.schedule, firing.slot, told_by)


def history(
    database: Database, name: str | None = None, *, since: str = "", limit: int | None = None
) -> list[Trigger]:
    """The newest first."""
    query = select(firings).where(firings.c.at >= since).order_by(firings.c.slot.desc())
    if name is not None:
        query = query.where(firings.c.schedule == name)
    with database.reading() as connection:
        return [Trigger(*row) for row in connection.execute(query.limit(limit))]
