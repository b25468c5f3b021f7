"""A usage limit or a lost login belongs to the engine's login, not to the run that met it."""

from typing import NamedTuple

from sqlalchemy import delete, insert, select

from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.tables import holds


class UnavailableLogin(NamedTuple):
    login: str
    engine: str
    until: str | None
    """When a usage limit ends. A lost login has no end of its own."""
    since: str = ""


def active(database: Database, host: str | None = None) -> dict[str, UnavailableLogin]:
    """Those of this host, by default. Each host has its own logins."""
    query = select(*holds.c[UnavailableLogin._fields]).where(
        holds.c.host == (host or database.home.host),
        holds.c.until.is_(None) | (holds.c.until > clock.stamp()),
    )
    with database.reading() as connection:
        return {row.login: UnavailableLogin(*row) for row in connection.execute(query)}


def record(database: Database, hold: UnavailableLogin) -> None:
    """One that is only confirmed keeps its start, and so stays one incident with one notice."""
    host = database.home.host
    same = (holds.c.host == host) & (holds.c.login == hold.login)
    with database.writing() as connection:
        since = connection.scalar(select(holds.c.since).where(same, holds.c.until == hold.until))
        connection.execute(delete(holds).where(same))
        new = hold._replace(since=since or clock.stamp())
        connection.execute(insert(holds), new._asdict() | {"host": host})


def clear(database: Database, login: str, host: str | None = None) -> None:
    same = (holds.c.host == (host or database.home.host)) & (holds.c.login == login)
    with database.writing() as connection:
        connection.execute(delete(holds).where(same))
