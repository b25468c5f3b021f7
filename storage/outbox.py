"""Pending notifications. Each commits together with its cause, so no crash loses one."""

from dataclasses import asdict, dataclass, fields, replace
from datetime import timedelta
from typing import Literal

from sqlalchemy import ColumnElement, Connection, select, text, update

from loopd.statemachine import events
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, DONE
from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.outage_queries import Outage
from loopd.storage.tables import holds, notices

NotificationKind = Literal["blocked", "login", "usage_limit", "outage", "done", "batch", "schedule"]
RESERVED_FOR = timedelta(minutes=5)


@dataclass(frozen=True)
class Notification:
    """A row of `notices`."""

    key: str
    kind: NotificationKind
    subject: str
    """The id of a run or a batch, or the name of a schedule."""
    place: str
    """The number of the run's journal entry, the time of the batch's end, the slot, or the start
    of the outage and its resource."""
    created_at: str
    due_at: str | None
    """None once it is delivered, or given up."""
    tries: int = 0
    reached: str = ""
    """Digests of the targets that have it, so that a retry does not send it there again."""
    error: str | None = None
    host: str = ""
    """The host that must send it. If this is empty, any host may."""


_COLUMNS = [field.name for field in fields(Notification)]
_INSERT = text(
    f"INSERT INTO notices ({', '.join(_COLUMNS)}) "
    f"VALUES (:{', :'.join(_COLUMNS)}) ON CONFLICT DO NOTHING"
)


def add(
    connection: Connection,
    kind: NotificationKind,
    subject: str,
    place: str,
    host: str = "",
    key: str = "",
) -> None:
    """Add a notification, unless one with the same key exists."""
    now = clock.stamp()
    key = key or f"{kind} {subject} {place}"
    notification = Notification(key, kind, subject, place, created_at=now, due_at=now, host=host)
    connection.execute(_INSERT, asdict(notification))


def add_for_entry(connection: Connection, before: Run, entry: Entry) -> None:
    """Add the notification that a journal entry calls for, if any."""
    if not before.pipeline.notifies or (before.stopped and entry.source == entry.dest):
        return
    event = entry.event
    place = str(entry.seq)
    host = "" if before.portable else before.host
    if isinstance(event, events.StepFailed | events.RunBlocked) and event.stop.reason == "login":
        _add_for_refusal(connection, "login", before, place)
    elif isinstance(event, events.UsageLimitHit) and event.estimated:
        _add_for_refusal(connection, "usage_limit", before, place)
    elif isinstance(event, events.RunBlocked) and event.stop.reason == "outage":
        return  # the outage has had its one notification
    elif entry.dest == BLOCKED:
        add(connection, "blocked", before.id, place, host)
    elif entry.dest == DONE and not (before.queue_entry and before.queue_entry.batch):
        add(connection, "done", before.id, place, host)


def add_for_outage(connection: Connection, run_id: str, outage: Outage) -> None:
    """Add the one notification about an outage that lasts."""
    place = f"{outage.since} {outage.resource}"
    add(connection, "outage", run_id, place, outage.host, key=f"outage {outage.host} {place}")


def due(database: Database) -> list[Notification]:
    """Return the notifications that this host should send now, oldest first."""
    ours = notices.c.host.in_(("", database.home.host))
    return _select(database, ours & (notices.c.due_at <= clock.stamp()))


def failed(database: Database, since: str) -> list[Notification]:
    return _select(database, notices.c.error.is_not(None) & (notices.c.created_at >= since))


def reserve(database: Database, notification: Notification) -> Notification | None:
    """Reserve a notification for this host, or return None if another host was quicker.

    If this host then dies, the notification becomes due again.
    """
    if notification.host == database.home.host:
        return notification
    reserved = replace(notification, due_at=clock.stamp(clock.now() + RESERVED_FOR))
    unchanged = (notices.c.key == notification.key) & (notices.c.due_at == notification.due_at)
    with database.writing(exclusive=False) as connection:
        result = connection.execute(update(notices).where(unchanged).values(due_at=reserved.due_at))
    return reserved if result.rowcount else None


def save(database: Database, notification: Notification) -> None:
    same = notices.c.key == notification.key
    with database.writing() as connection:
        connection.execute(update(notices).where(same), asdict(notification))


def _add_for_refusal(connection: Connection, kind: NotificationKind, run: Run, place: str) -> None:
    """Add one notification for an engine that may need a person, however many runs it refuses."""
    login = run.step.login if run.step else None
    if not login:
        return
    same = (holds.c.host == run.host) & (holds.c.login == login)
    since = connection.scalar(select(holds.c.since).where(same))
    add(connection, kind, run.id, place, run.host, key=f"{kind} {login} {since}")


def _select(database: Database, condition: ColumnElement[bool]) -> list[Notification]:
    query = select(notices).where(condition).order_by(notices.c.created_at)
    with database.reading() as connection:
        return [Notification(**row) for row in connection.execute(query).mappings()]
