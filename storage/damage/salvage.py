"""Reads what is left of a damaged SQLite database."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from loopd.statemachine.run import Run
from loopd.storage import chain, projection
from loopd.storage.raw_sql import RawRow, is_zeroed, rows_of
from loopd.storage.revision import connect, is_damage

_MAX_ROWID = 2**63 - 1


def readable_rows(source: sqlite3.Connection, table: str) -> Iterator[RawRow]:
    """Yield a table's rows, and step over the damaged pages.

    Each row is a query of its own, since the driver drops the row that comes before an error.
    """
    start, gap_start = 0, None
    while start <= _MAX_ROWID:
        try:
            found = _first_row(source, table, "rowid >= ? ORDER BY rowid", start)
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            # The steps grow, since a damaged root leaves no way to learn where the table ends.
            gap_start = start if gap_start is None else gap_start
            start += 1 + (start - gap_start) // 16
            continue
        if gap_start is not None:
            yield from _rows_before(source, table, start, gap_start)
            gap_start = None
        if found is None:
            return
        start = found.pop("position") + 1
        yield found


def without_journal(source: sqlite3.Connection) -> sqlite3.Connection:
    """Return a copy in memory of the other tables. Lost rows of `runs` are folded again."""
    copy = sqlite3.connect(":memory:", check_same_thread=False)
    query = """SELECT type, name, sql FROM sqlite_master WHERE type IN ('table', 'index')
        AND tbl_name NOT IN ('journal', 'positions') AND name NOT LIKE 'sqlite%'
        ORDER BY type DESC"""
    source.execute("BEGIN")
    for kind, name, definition in source.execute(query).fetchall():
        copy.execute(definition)
        if kind == "table":
            insert(copy, name, (row for row in readable_rows(source, name) if not is_zeroed(row)))
    listed = {run_id for (run_id,) in copy.execute("SELECT id FROM runs")}
    with suppress(sqlite3.DatabaseError):
        for (run_id,) in source.execute("SELECT DISTINCT run_id FROM journal"):
            run = None if run_id in listed else last_state(chain.readable_prefix(source, run_id))
            if run:
                insert(copy, "runs", [row_of(run)])
    replace_lost_batches(copy)
    return copy


def replace_lost_batches(target: sqlite3.Connection) -> None:
    """Give each run its batch again. A lost batch's limits are unknown, so its time has ended."""
    target.execute(
        """INSERT OR IGNORE INTO batches (id, name, path, created_at, closes_at)
        SELECT batch, batch, '', min(created_at), min(created_at) FROM runs
        WHERE batch IS NOT NULL GROUP BY batch"""
    )
    # It pays for all that the run's other batches have not.
    target.execute(
        """INSERT OR IGNORE INTO members (batch, run_id, number, cost_usd, unpriced_calls)
        SELECT runs.batch, id, coalesce(max(number) + 1, 0),
            runs.cost_usd - total(members.cost_usd),
            runs.unpriced_calls - coalesce(sum(members.unpriced_calls), 0)
        FROM runs LEFT JOIN members ON run_id = id WHERE runs.batch IS NOT NULL GROUP BY id"""
    )


def last_state(entries: list[chain.JournalRow]) -> Run | None:
    """Return the run after the last of these entries that is valid."""
    run = None
    with suppress(chain.DamagedJournal):
        for _, folded in chain.replay(entries):
            run = folded
    return run


def row_of(run: Run) -> RawRow:
    """Return a new row of `runs`. A run that has not stopped has lost its owner, and shows that."""
    batch = run.queue_entry and run.queue_entry.batch
    owner = None if run.stopped or run.seq == 1 else "a process that has ended"
    return projection.summary(run) | {"id": run.id, "epoch": 1, "batch": batch, "owner": owner}


def insert(target: sqlite3.Connection, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Add the rows, except those that clash with one that is there."""
    for row in rows:
        columns, marks = '", "'.join(row), ", ".join("?" * len(row))
        statement = f'INSERT OR IGNORE INTO "{table}" ("{columns}") VALUES ({marks})'
        target.execute(statement, list(row.values()))


def _rows_before(source: sqlite3.Connection, table: str, end: int, start: int) -> Iterator[RawRow]:
    """Yield the readable rows that the last step has passed over, by going back to the damage."""
    with suppress(sqlite3.DatabaseError):
        while True:
            where = f"rowid >= {start} AND rowid < ? ORDER BY rowid DESC"
            found = _first_row(source, table, where, end)
            if found is None:
                return
            end = found.pop("position")
            yield found


def _first_row(source: sqlite3.Connection, table: str, where: str, rowid: int) -> RawRow | None:
    query = f'SELECT rowid AS position, * FROM "{table}" WHERE {where} LIMIT 1'
    return next(rows_of(source.execute(query, (rowid,))), None)


def first_problem(path: Path) -> str | None:
    """Check every page and index of a database, and describe the first damage that is found."""
    try:
        with closing(connect(path)) as connection:
            [(result,)] = connection.execute("PRAGMA integrity_check(1)").fetchall()
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        return str(error)
    return None if result == "ok" else str(result).splitlines()[-1]
