"""Notifications that are owed. Each commits together with its cause, so no crash loses one."""

from typing import Literal, NamedTuple

from sqlalchemy import Connection, insert, select, update

from loopd.statemachine import events
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, DONE
from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.tables import holds, notices

Kind = Literal["blocked", "login", "done", "batch", "schedule"]


class Notice(NamedTuple):
    key: str
    kind: Kind
    subject: str
    """A run, a batch or a schedule."""
    place: str
    """The run's entry, the time of the batch's end, or the schedule's slot."""
    created_at: str
    due_at: str | None
    """None once it is delivered, or given up."""
    tries: int = 0
    reached: str = ""
    """Digests of the targets that have it, so that a retry does not repeat it there."""
    error: str | None = None


def owe(connection: Connection, kind: Kind, subject: str, place: str, key: str = "") -> None:
    key, now = key or f"{kind} {subject} {place}", clock.stamp()
    if connection.scalar(select(notices.c.key).where(notices.c.key == key)) is None:
        connection.execute(insert(notices), Notice(key, kind, subject, place, now, now)._asdict())


def owe_for(connection: Connection, before: Run, entry: Entry) -> None:
    """A lost login is told once, however many runs meet it."""
    if not before.pipeline.notifies or isinstance(entry.event, events.RunCleaned):
        return
    event, place = entry.event, str(entry.seq)
    if isinstance(event, events.StepFailed | events.RunBlocked) and event.stop.reason == "login":
        if login := before.step and before.step.login:
            since = connection.scalar(select(holds.c.since).where(holds.c.login == login))
            owe(connection, "login", before.id, place, key=f"login {login} {since}")
    elif entry.dest == BLOCKED:
        owe(connection, "blocked", before.id, place)
    elif entry.dest == DONE and not (before.ticket and before.ticket.batch):
        owe(connection, "done", before.id, place)


def due(database: Database) -> list[Notice]:
    query = select(notices).where(notices.c.due_at <= clock.stamp())
    with database.reading() as connection:
        return [Notice(*row) for row in connection.execute(query.order_by(notices.c.created_at))]


def failed(database: Database, since: str) -> list[Notice]:
    query = select(notices).where(notices.c.error.is_not(None), notices.c.created_at >= since)
    with database.reading() as connection:
        return [Notice(*row) for row in connection.execute(query.order_by(notices.c.created_at))]


def save(database: Database, notice: Notice) -> None:
    with database.writing() as connection:
        connection.execute(update(notices).where(notices.c.key == notice.key), notice._asdict())
