"""Makes a sound database out of what is left of a damaged one, and a backup."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from loopd.storage import chain, spending
from loopd.storage.damage import salvage
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.raw_sql import RawRow, is_zeroed
from loopd.storage.revision import connect, is_damage, refuse_newer

# By the run's id and the entry's number.
_Entries = dict[str, dict[int, chain.JournalRow]]
_FROM_THE_JOURNAL = ("runs", "journal", "positions")


def count_runs_if_sound(path: Path) -> int | None:
    """Return how many runs a database has, or None if it or one of its journals is damaged."""
    if salvage.first_problem(path):
        return None
    with closing(connect(path)) as source:
        if not _has_table(source, "runs"):
            return 0
        rows = list(salvage.readable_rows(source, "runs"))
        entries = _entries(source)
    for row in rows:
        if is_zeroed(row) or len(_valid_prefix(entries.pop(row["id"], {}))) != row["seq"]:
            return None
    return None if entries else len(rows)


def has_readable_schema(path: Path) -> bool:
    with closing(_connect_or_empty(path)) as source:
        return _has_table(source, "journal")


def _connect_or_empty(path: Path) -> sqlite3.Connection:
    """Open a database, or an empty one in its place if not even its schema can be read."""
    try:
        source = connect(path)
        source.execute("SELECT * FROM sqlite_master").fetchall()
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        return sqlite3.connect(":memory:")
    return source


def rebuild(new: Home, damaged: Path, backup: Path | None) -> dict[str, int]:
    """Fill a new home's database. The damaged one is the newer, so its rows win.

    Return how many entries are left of each run that has lost some.
    """
    Database(new).close()
    with ExitStack() as stack:
        target = stack.enter_context(closing(connect(new.database)))
        current = stack.enter_context(closing(_connect_or_empty(damaged)))
        older = stack.enter_context(closing(connect(backup or new.database)))
        for row in _rows(current, "alembic_version"):
            refuse_newer(row["version_num"], "the damaged database")
        target.execute("BEGIN")
        shortened = _copy_runs(target, current, older)
        _copy_positions(target, current, older)
        was_in_use = any(_rows(current, "journal"))
        for table in _other_tables(target):
            known = {column for _, column, *_ in target.execute(f'PRAGMA table_info("{table}")')}
            # What a sound table lacks was deleted on purpose, such as a schedule.
            # An older message may have been journaled since.
            is_enough = was_in_use and (table == "messages" or _is_whole(current, table))
            sources = [current] if is_enough else [current, older]
            rows = (row for source in sources for row in _rows(source, table))
            salvage.insert(target, table, ({c: row[c] for c in row.keys() & known} for row in rows))
        salvage.replace_lost_batches(target)
        for table, rowid, *_ in target.execute("PRAGMA foreign_key_check").fetchall():
            target.execute(f'DELETE FROM "{table}" WHERE rowid = ?', [rowid])
        target.execute("COMMIT")
    # The rows of `members` may be older than the journals, or newer.
    with closing(Database(new)) as database, database.writing() as connection:
        spending.recount(connection)
    return shortened


def _copy_runs(
    target: sqlite3.Connection, current: sqlite3.Connection, older: sqlite3.Connection
) -> dict[str, int]:
    """Copy the longest valid journal of each run, and fold its row again."""
    newer_entries, older_entries = _entries(current), _entries(older)
    rows = {
        row["id"]: row
        for source in (older, current)
        for row in _rows(source, "runs")
        if not is_zeroed(row)
    }
    shortened = {}
    for run_id in sorted({*newer_entries, *older_entries, *rows}):
        merged = older_entries[run_id] | newer_entries[run_id]
        entries = max(_valid_prefix(merged), _valid_prefix(older_entries[run_id]), key=len)
        run = salvage.last_state(entries)
        stored = rows.get(run_id, {})
        if run:
            row = salvage.row_of(run)
            if stored.get("hash") == run.hash:
                row |= {name: stored[name] for name in ("epoch", "owner", "batch")}
            salvage.insert(target, "runs", [row])
        # A run that is unfinished again is not added if a later one has its branch.
        is_added = target.execute("SELECT 1 FROM runs WHERE id = ?", [run_id]).fetchone()
        kept = entries[: run.seq] if run and is_added else []
        salvage.insert(target, "journal", (entry._asdict() for entry in kept))
        if len(kept) < max(stored.get("seq", 1), *merged, 1):
            shortened[run_id] = len(kept)
    return shortened


def _copy_positions(target: sqlite3.Connection, *sources: sqlite3.Connection) -> None:
    """Give the entries their old positions, so that the cursors of `loopd events` stay valid.

    If some are lost or disagree, all get new ones beyond the old, and every cursor is refused.
    """
    old = {
        (row["number"], row["run_id"], row["seq"])
        for source in sources
        for row in _rows(source, "positions")
    }
    numbers = {(run_id, seq): number for number, run_id, seq in old}
    kept = target.execute("SELECT run_id, seq FROM journal").fetchall()
    is_one_order = len(set(numbers.values())) == len(old)
    if not (is_one_order and all(entry in numbers for entry in kept)):
        first = max(numbers.values(), default=0) + len(kept) + 1
        numbers = {entry: number for number, entry in enumerate(sorted(kept), first)}
    target.execute("DELETE FROM positions")
    rows = ((numbers[entry], *entry) for entry in kept)
    target.executemany("INSERT INTO positions (number, run_id, seq) VALUES (?, ?, ?)", rows)


def _entries(source: sqlite3.Connection) -> _Entries:
    """Return the entries whose hashes match."""
    found: _Entries = defaultdict(dict)
    for row in _rows(source, "journal"):
        entry = chain.JournalRow(**row)
        if entry.hash == entry.digest():
            found[entry.run_id][entry.seq] = entry
    return found


def _valid_prefix(by_seq: dict[int, chain.JournalRow]) -> list[chain.JournalRow]:
    entries: list[chain.JournalRow] = []
    previous = ""
    while (entry := by_seq.get(len(entries) + 1)) and entry.prev_hash == previous:
        entries.append(entry)
        previous = entry.hash
    return entries


def _rows(source: sqlite3.Connection, table: str) -> Iterator[RawRow]:
    return salvage.readable_rows(source, table) if _has_table(source, table) else iter(())


def _has_table(source: sqlite3.Connection, table: str) -> bool:
    return bool(source.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone())


def _is_whole(source: sqlite3.Connection, table: str) -> bool:
    with suppress(sqlite3.DatabaseError):
        source.execute(f'SELECT * FROM "{table}" NOT INDEXED').fetchall()
        return True
    return False


def _other_tables(target: sqlite3.Connection) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    names = (name for (name,) in target.execute(query))
    return [name for name in names if name not in (*_FROM_THE_JOURNAL, "alembic_version")]
