"""Finds and lists runs through the bare database driver, so that `status` starts quickly."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

from loopd.statemachine import states
from loopd.statemachine.errors import InputError
from loopd.storage import locks
from loopd.storage.home import Home
from loopd.storage.revision import BUSY_SECONDS, REVISION, database_fault, refuse_newer

Row = dict[str, Any]
_NEWEST_FIRST = "ORDER BY created_at DESC"


def find(home: Home, reference: str) -> Row:
    """The run with this id, else the newest with this name, else the only one with this prefix."""
    reference = reference.encode(errors="replace").decode()
    for where in ("id = ?", "name = ?"):
        for row in _select(home, f"WHERE {where} {_NEWEST_FIRST} LIMIT 1", [reference]):
            return _with_status(home, row)
    rows = list(_select(home, "WHERE id > ? AND id < ? LIMIT 6", [reference, reference + "~"]))
    if len(rows) == 1 and reference:
        return _with_status(home, rows[0])
    if rows and reference:
        ids = ", ".join(row["id"] for row in rows)
        raise InputError(f"{reference!r} starts several ids ({ids}). Give more of the id.")
    raise InputError(f"there is no run {reference!r}. `loopd status --all` lists the runs.")


def newest(
    home: Home, *, limit: int | None = None, statuses: Sequence[str] = (), repo: str | None = None
) -> list[Row]:
    conditions, values = ["1"], []
    if repo:
        conditions.append("repo = ?")
        values.append(repo)
    if unwanted := [state for state in states.STOPPED if statuses and state not in statuses]:
        conditions.append(f"state NOT IN ({', '.join('?' * len(unwanted))})")
        values += unwanted
    rows = _select(home, f"WHERE {' AND '.join(conditions)} {_NEWEST_FIRST}", values)
    shown = (_with_status(home, row) for row in rows)
    return list(islice((row for row in shown if not statuses or row["status"] in statuses), limit))


def _with_status(home: Home, row: Row) -> Row:
    status, state = row["state"], row["state"]
    if state not in states.STOPPED and row["owner"]:
        status = states.RUNNING
        if not locks.is_held(home.owner_lock(row["id"])):
            # The owner may have finished since the row was read.
            latest = next(_select(home, "WHERE id = ?", [row["id"]]))
            if latest != row:
                return _with_status(home, latest)
            status = states.INTERRUPTED
    alive = state not in states.STOPPED and locks.is_held(home.step_lock(row["id"]))
    plan = home.plan(row["id"])
    return row | {"status": status, "step_alive": alive, "plan": plan.exists() and str(plan)}


def _select(home: Home, clause: str, values: Sequence[str]) -> Iterator[Row]:
    if not home.database.exists():
        return
    try:
        with closing(sqlite3.connect(home.database, timeout=BUSY_SECONDS)) as connection:
            if _is_ready(connection, home):
                connection.row_factory = sqlite3.Row
                yield from map(dict, connection.execute(f"SELECT * FROM runs {clause}", values))
    except sqlite3.Error as error:
        raise database_fault(error, home.database) from error


def _is_ready(connection: sqlite3.Connection, home: Home) -> bool:
    """A file with no tables yet, as a crash at first use leaves it, reads as empty."""
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchall():
        return False
    [(found,)] = connection.execute("SELECT version_num FROM alembic_version").fetchall()
    refuse_newer(found, home.database)
    if found != REVISION:
        from loopd.storage.database import Database

        Database(home).close()
    return True
