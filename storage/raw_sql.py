"""Reads through the bare database driver, since SQLAlchemy takes longer to load than `status`."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from loopd.storage import damage
from loopd.storage.home import Home
from loopd.storage.revision import (
    REVISION,
    connect,
    database_error,
    is_damage,
    refuse_newer,
)

if TYPE_CHECKING:
    from loopd.storage.postgres.client import Connection

RawRow = dict[str, Any]
# A server has few connections to give, so all the threads of a process share one.
_connections: dict[str, "Connection"] = {}
_connections_lock = threading.RLock()


def select(home: Home, query: str, values: Sequence[object] = ()) -> Iterator[RawRow]:
    """Run a query that has `?` for each value, and return its rows.

    A database with no tables yet, as a crash may leave it, has no rows.
    """
    values = [_storable(value) if isinstance(value, str) else value for value in values]
    if home.url:
        return iter(_from_server(home, home.url, query.replace("?", "%s"), values))
    return _from_file(home, query, values)


def _storable(text: str) -> str:
    """Replace what no database accepts. Text that was typed, or is part of a URL, may have it."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def rows_of(cursor: sqlite3.Cursor) -> Iterator[RawRow]:
    names = [name for name, *_ in cursor.description]
    return (dict(zip(names, row, strict=True)) for row in cursor)


def is_zeroed(row: RawRow) -> bool:
    """Return whether the end of a long row of `runs` was zeroed, which SQLite does not notice."""
    return "\0" in f"{row.get('product')}{row.get('findings')}"


def _from_file(home: Home, query: str, values: Sequence[object]) -> Iterator[RawRow]:
    if not damage.has_file(home):
        _require_new(home)
        return
    try:
        with closing(connect(home.database)) as connection:
            if connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchall():
                _require_our_schema(connection, home, home.database)
                yield from _read_around_damage(connection, home, query, values)
            else:
                _require_new(home)
    except sqlite3.Error as error:
        raise database_error(error, home) from error


def _read_around_damage(
    connection: sqlite3.Connection, home: Home, query: str, values: Sequence[object]
) -> Iterator[RawRow]:
    """Yield a query's rows. If it meets damage, the rest come from a copy of what is readable."""
    seen = set()
    try:
        for row in rows_of(connection.execute(query, values)):
            if is_zeroed(row):
                break
            seen.add(row.get("id") or tuple(row.values()))
            yield row
        else:
            return
    except sqlite3.Error as error:
        if not is_damage(error):
            raise
    damage.note(home)
    from loopd.storage.damage import salvage

    with closing(salvage.without_journal(connection)) as copy:
        for row in rows_of(copy.execute(query, values)):
            if (row.get("id") or tuple(row.values())) not in seen:
                yield row


def _require_new(home: Home) -> None:
    """Raise if a database with no tables is not a new one, but has been lost."""
    if damage.had_database(home):
        from loopd.storage.database import Database

        Database(home).close()


def _from_server(home: Home, url: str, query: str, values: Sequence[object]) -> list[RawRow]:
    from loopd.storage.postgres import client

    with _connections_lock:
        known = _connections.pop(url, None)
        try:
            connection = known or client.connect(url)
            _connections[url] = connection
            if not connection.execute("SELECT 1 WHERE to_regclass('journal') IS NOT NULL").rowcount:
                _require_new(home)
                return []
            _require_our_schema(connection, home, client.describe(url))
            cursor = connection.execute(query, values)
            names = [column.name for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor]
        except client.Error as error:
            broken = _connections.pop(url, None)
            if broken:
                broken.close()
            if known:  # the server may have been restarted since
                return _from_server(home, url, query, values)
            raise client.database_error(error, url) from None


def _require_our_schema(
    connection: "sqlite3.Connection | Connection", home: Home, name: object
) -> None:
    [(found,)] = connection.execute("SELECT version_num FROM alembic_version").fetchall()
    refuse_newer(found, name)
    if found != REVISION:
        from loopd.storage.database import Database

        Database(home).close()
