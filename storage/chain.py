"""The stored form of the journal: its rows, their hash chain, and the replay that checks it."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, exc, select

from loopd.common.errors import LoopdError
from loopd.statemachine.events import Entry, parse_event
from loopd.statemachine.fold import fold
from loopd.statemachine.run import Run
from loopd.storage import damage, tables
from loopd.storage.home import Home
from loopd.storage.projection import wrong_fact
from loopd.storage.revision import is_damage

# How much of a hash a commit's trailer has. With all 64 digits, linters find the line too long.
ANCHOR_DIGITS = 48
_as_json = json.JSONEncoder(separators=(",", ":"), default=repr).encode


class JournalRow(NamedTuple):
    """A row of the table `journal`."""

    run_id: str
    seq: int
    at: str
    event: str
    from_state: str
    to_state: str
    actor: str
    data: str
    prev_hash: str
    hash: str = ""

    def digest(self) -> str:
        return hashlib.sha256(_as_json(self[:9]).encode()).hexdigest()

    def entry(self) -> Entry:
        event = parse_event(self.event, self.data)
        return Entry(
            self.seq, self.at, event, self.from_state, self.to_state, self.actor, self.hash
        )


class DamagedJournal(LoopdError):
    """The stored history is not what loopd wrote."""

    def __init__(self, run_id: str, seq: int, problem: str) -> None:
        super().__init__(
            f"run {run_id} is damaged at entry {seq}: {problem}. "
            f"`loopd fork {run_id} --at SEQ` continues from an entry before it."
        )
        self.seq, self.problem = seq, problem


def read_rows(connection: Connection, run_id: str, after: int = 0) -> list[JournalRow]:
    """Return a run's rows. In a damaged database, they end before the first that is unreadable."""
    try:
        return _all_rows(connection, run_id, after)
    except exc.DatabaseError as error:
        if not is_damage(error.orig):
            raise
    damage.note(_home_of(connection))
    source = connection.connection.driver_connection
    assert source is not None
    return readable_prefix(source, run_id)[after:]


def readable_prefix(source: sqlite3.Connection, run_id: str) -> list[JournalRow]:
    """Read a run's rows one by one, until one is missing or damaged."""
    rows: list[JournalRow] = []
    query = "SELECT * FROM journal WHERE run_id = ? AND seq = ?"
    with suppress(sqlite3.DatabaseError):
        while found := source.execute(query, (run_id, len(rows) + 1)).fetchone():
            rows.append(JournalRow(*found))
    return rows


def _all_rows(connection: Connection, run_id: str, after: int = 0) -> list[JournalRow]:
    journal = tables.journal
    query = select(journal).where(journal.c.run_id == run_id, journal.c.seq > after)
    return [JournalRow(*row) for row in connection.execute(query.order_by(journal.c.seq))]


def replay(rows: Sequence[JournalRow]) -> Iterator[tuple[Entry, Run]]:
    """Yield each entry with the run after it. Raise `DamagedJournal` at the first invalid one."""
    run, previous = None, None
    for seq, row in enumerate(rows, start=1):
        _check_link(row, seq, previous)
        try:
            entry = row.entry()
            run = fold(run, entry)
        except (KeyError, ValueError) as error:
            problem = f"this loopd cannot read the event {row.event!r}; a newer one may"
            raise DamagedJournal(row.run_id, seq, problem) from error
        yield entry, run
        previous = row


def _check_link(row: JournalRow, seq: int, previous: JournalRow | None) -> None:
    """Raise `DamagedJournal` unless the row is entry number `seq` and follows `previous`."""
    if row.seq != seq:
        problem = "the entry was removed"
    elif row.hash != row.digest():
        problem = "the entry was edited or moved: its hash does not match"
    elif row.prev_hash != (previous.hash if previous else ""):
        problem = "the entry does not follow from the one before it"
    elif previous and row.from_state != previous.to_state:
        problem = f"it starts in {row.from_state}, not in {previous.to_state}"
    else:
        return
    raise DamagedJournal(row.run_id, seq, problem)


def valid_prefix(connection: Connection, run_id: str) -> list[tuple[Entry, Run]]:
    """Return the replay up to any damage, so that a damaged run can still be looked at."""
    history: list[tuple[Entry, Run]] = []
    with suppress(DamagedJournal):
        history.extend(replay(read_rows(connection, run_id)))
    return [(entry, _in_this_home(connection, run)) for entry, run in history]


def load(connection: Connection, run_id: str) -> Run:
    """Replay the journal, and check that it ends with the facts that the row in `runs` has."""
    run = None
    for _, folded in replay(_all_rows(connection, run_id)):
        run = folded
    query = select(tables.runs).where(tables.runs.c.id == run_id)
    row = connection.execute(query).mappings().first()
    if run is None or (row and run.seq < row["seq"]):
        raise DamagedJournal(run_id, run.seq + 1 if run else 1, "the journal is cut off here")
    if row is None:
        raise DamagedJournal(run_id, run.seq, "the run's row in `runs` is missing")
    problem = wrong_fact(row, run)
    if problem:
        raise DamagedJournal(run_id, run.seq, problem)
    return _in_this_home(connection, run)


def _in_this_home(connection: Connection, run: Run) -> Run:
    """Return the run with its workspace in this home, which may have been restored or moved."""
    home = _home_of(connection)
    workspace = str(home.workspace(run.id))
    if run.created.worktree == workspace or run.host != home.host:
        return run
    return run.replace(created=run.created.replace(worktree=workspace))


def _home_of(connection: Connection) -> Home:
    home: Home = connection.get_execution_options()["home"]
    return home
