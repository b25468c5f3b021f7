"""Records what is unavailable, so that no other run on the host tries it.

`holds` has the outages that may still last, and `past_outages` those that are over.
"""

from sqlalchemy import ColumnElement, Connection, bindparam, delete, insert, select

from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.outage_queries import Outage, OutageReason, seconds_between, void_from
from loopd.storage.tables import holds, past_outages

# A usage limit that is met again this soon after its supposed end has not ended.
_SAME_LIMIT_SECONDS = 600
# These two columns are from when only logins could be unavailable.
_COLUMNS = {"resource": "login", "name": "engine"}
_HELD = select(*(holds.c[_COLUMNS.get(field, field)] for field in Outage._fields))
# A driver asks this before each action, and building a query takes longer than running it.
_ACTIVE = _HELD.where(
    holds.c.host == bindparam("host"),
    holds.c.until.is_(None) | (holds.c.until > bindparam("now")),
    holds.c.checked_at < bindparam("void_from"),
)


def new(
    resource: str, name: str, detail: str, reason: OutageReason = "outage", until: str | None = None
) -> Outage:
    """Return an outage that begins now."""
    now = clock.stamp()
    return Outage(resource, name, reason, detail, now, now, until)


def active(database: Database, host: str | None = None) -> dict[str, Outage]:
    """Return the outages of a host, by default this one, by resource."""
    values = {"host": host or database.home.host, "now": clock.stamp(), "void_from": void_from()}
    with database.reading() as connection:
        return {row.login: Outage(*row) for row in connection.execute(_ACTIVE, values)}


def record(database: Database, outage: Outage) -> Outage:
    """Record that a resource is unavailable, and return the outage as it is stored.

    If that was known already, it keeps its start, and so stays one outage with one notification.
    """
    outage = outage._replace(host=database.home.host)
    with database.writing() as connection:
        known = _take(connection, outage.host, outage.resource)
        if known and _continues(known, outage):
            outage = outage._replace(since=min(known.since, outage.since))
        elif known:
            _archive(connection, known)
        values = {_COLUMNS.get(field, field): value for field, value in outage._asdict().items()}
        connection.execute(insert(holds), values)
    return outage


def end(database: Database, resource: str, host: str | None = None) -> None:
    """Record that a resource is available again."""
    with database.writing() as connection:
        known = _take(connection, host or database.home.host, resource)
        if known:
            _archive(connection, known)


def record_ended(database: Database, outage: Outage) -> None:
    """Record an outage that has just ended, even if it could not be recorded while it lasted."""
    with database.writing() as connection:
        known = _take(connection, database.home.host, outage.resource)
        if known:
            _archive(connection, known)
        _archive(connection, outage._replace(host=database.home.host, checked_at=clock.stamp()))


def _same(host: str, resource: str) -> ColumnElement[bool]:
    return (holds.c.host == host) & (holds.c.login == resource)


def _take(connection: Connection, host: str, resource: str) -> Outage | None:
    """Delete and return a resource's row."""
    row = connection.execute(_HELD.where(_same(host, resource))).first()
    connection.execute(delete(holds).where(_same(host, resource)))
    return Outage(*row) if row else None


def _continues(known: Outage, outage: Outage) -> bool:
    has_ended = known.until is not None and seconds_between(known.until) > _SAME_LIMIT_SECONDS
    return known.reason == outage.reason and not has_ended


def _archive(connection: Connection, outage: Outage) -> None:
    """Store an outage that is over. Several processes may have seen it, so overlaps are merged."""
    now = clock.stamp()
    until = min(outage.checked_at if outage.is_stale else outage.until or now, now)
    past = past_outages.c
    overlaps = (past.host == outage.host) & (past.resource == outage.resource)
    overlaps &= past.until >= outage.since
    since = min([outage.since, until, *connection.scalars(select(past.since).where(overlaps))])
    connection.execute(delete(past_outages).where(overlaps))
    values = outage._replace(since=since, until=until)._asdict()
    del values["checked_at"], values["wanted_bytes"]
    connection.execute(insert(past_outages), values)
