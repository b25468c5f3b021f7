"""Logins that are rate-limited or logged out. That affects every run that uses the login."""

from dataclasses import asdict, dataclass, replace

from sqlalchemy import delete, insert, select

from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.tables import holds


@dataclass(frozen=True)
class UnavailableLogin:
    login: str
    engine: str
    until: str | None
    """When the usage limit ends. None if the engine is logged out, which has no end of its own."""
    since: str = ""


def active(database: Database, host: str | None = None) -> dict[str, UnavailableLogin]:
    """Return the unavailable logins of a host, by default this one. Each host has its own."""
    query = select(holds.c.login, holds.c.engine, holds.c.until, holds.c.since).where(
        holds.c.host == (host or database.home.host),
        holds.c.until.is_(None) | (holds.c.until > clock.stamp()),
    )
    with database.reading() as connection:
        return {row.login: UnavailableLogin(*row) for row in connection.execute(query)}


def record(database: Database, unavailable: UnavailableLogin) -> None:
    """Record that a login is unavailable.

    If that was known already, it keeps its start, and so stays one incident with one notification.
    """
    host = database.home.host
    same = (holds.c.host == host) & (holds.c.login == unavailable.login)
    known_start = select(holds.c.since).where(same, holds.c.until == unavailable.until)
    with database.writing() as connection:
        new = replace(unavailable, since=connection.scalar(known_start) or clock.stamp())
        connection.execute(delete(holds).where(same))
        connection.execute(insert(holds), asdict(new) | {"host": host})


def clear(database: Database, login: str, host: str | None = None) -> None:
    same = (holds.c.host == (host or database.home.host)) & (holds.c.login == login)
    with database.writing() as connection:
        connection.execute(delete(holds).where(same))
