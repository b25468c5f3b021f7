"""Notifications that are owed. Each commits together with its cause, so no crash loses one."""

from datetime import timedelta
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select, text, update

from loopd.statemachine import events
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, DONE
from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.tables import holds, notices

NotificationKind = Literal["blocked", "login", "done", "batch", "schedule"]
RESERVED_FOR = timedelta(minutes=5)


class Notification(NamedTuple):
    key: str
    kind: NotificationKind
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
    host: str = ""


_INSERT = text(
    f"INSERT INTO notices ({', '.join(Notification._fields)}) "
    f"VALUES (:{', :'.join(Notification._fields)}) ON CONFLICT DO NOTHING"
)


def add(
    connection: Connection,
    kind: NotificationKind,
    subject: str,
    place: str,
    host: str = "",
    key: str = "",
) -> None:
    now = clock.stamp()
    notification = Notification(
        key or f"{kind} {subject} {place}", kind, subject, place, now, now, host=host
    )
    connection.execute(_INSERT, notification._asdict())


def add_for_entry(connection: Connection, before: Run, entry: Entry) -> None:
    """A lost login is told once, however many runs meet it."""
    if not before.pipeline.notifies or (before.stopped and entry.source == entry.dest):
        return
    event, place, host = entry.event, str(entry.seq), "" if before.portable else before.host
    if isinstance(event, events.StepFailed | events.RunBlocked) and event.stop.reason == "login":
        if login := before.step and before.step.login:
            same = (holds.c.host == before.host) & (holds.c.login == login)
            since = connection.scalar(select(holds.c.since).where(same))
            add(connection, "login", before.id, place, before.host, f"login {login} {since}")
    elif entry.dest == BLOCKED:
        add(connection, "blocked", before.id, place, host)
    elif entry.dest == DONE and not (before.queue_entry and before.queue_entry.batch):
        add(connection, "done", before.id, place, host)


def due(database: Database) -> list[Notification]:
    ours = notices.c.host.in_(("", database.home.host))
    query = select(notices).where(notices.c.due_at <= clock.stamp(), ours)
    with database.reading() as connection:
        return [
            Notification(*row) for row in connection.execute(query.order_by(notices.c.created_at))
        ]


def reserve(database: Database, notification: Notification) -> Notification | None:
    """Of one that any host may send. If this host then dies, it falls due again."""
    if notification.host == database.home.host:
        return notification
    reserved = notification._replace(due_at=clock.stamp(clock.now() + RESERVED_FOR))
    same = (notices.c.key == notification.key) & (notices.c.due_at == notification.due_at)
    with database.writing(alone=False) as connection:
        taking = update(notices).where(same).values(due_at=reserved.due_at)
        return reserved if connection.execute(taking).rowcount else None


def failed(database: Database, since: str) -> list[Notification]:
    query = select(notices).where(notices.c.error.is_not(None), notices.c.created_at >= since)
    with database.reading() as connection:
        return [
            Notification(*row) for row in connection.execute(query.order_by(notices.c.created_at))
        ]


def save(database: Database, notification: Notification) -> None:
    with database.writing() as connection:
        connection.execute(
            update(notices).where(notices.c.key == notification.key), notification._asdict()
        )
