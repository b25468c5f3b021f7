"""The stored form of the journal: its rows, their hash chain, and the replay that checks it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from sqlalchemy import Connection, select

from loopd.common.errors import LoopdError
from loopd.statemachine.events import Entry, parse_event
from loopd.statemachine.fold import fold
from loopd.statemachine.run import Run
from loopd.storage import tables
from loopd.storage.projection import summary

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
            f"`loopd fork {run_id} --at SEQ` carries on from an entry before it."
        )
        self.seq, self.problem = seq, problem


def read_rows(connection: Connection, run_id: str, after: int = 0) -> list[JournalRow]:
    journal = tables.journal
    query = select(journal).where(journal.c.run_id == run_id, journal.c.seq > after)
    return [JournalRow(*row) for row in connection.execute(query.order_by(journal.c.seq))]


def replay(links: Sequence[JournalRow]) -> Iterator[tuple[Entry, Run]]:
    """Each entry with the run after it. Raises `DamagedJournal` at the first invalid one."""
    return _folded(None, _checked(links))


def _checked(links: Sequence[JournalRow]) -> Iterator[JournalRow]:
    last: JournalRow | None = None
    for seq, link in enumerate(links, start=1):
        if link.seq != seq:
            raise DamagedJournal(link.run_id, seq, "the entry was removed")
        if link.hash != link.digest():
            raise DamagedJournal(
                link.run_id, seq, "the entry was edited or moved: its hash does not match"
            )
        if link.prev_hash != (last.hash if last else ""):
            raise DamagedJournal(
                link.run_id, seq, "the entry does not follow from the one before it"
            )
        if last and link.from_state != last.to_state:
            problem = f"it starts in {link.from_state}, not in {last.to_state}"
            raise DamagedJournal(link.run_id, seq, problem)
        yield (last := link)


def _folded(run: Run | None, links: Iterable[JournalRow]) -> Iterator[tuple[Entry, Run]]:
    for link in links:
        try:
            entry = link.entry()
            run = fold(run, entry)
        except (KeyError, ValueError) as error:
            problem = f"this loopd cannot read the event {link.event!r}; a newer one may"
            raise DamagedJournal(link.run_id, link.seq, problem) from error
        yield entry, run


def valid_prefix(connection: Connection, run_id: str) -> list[tuple[Entry, Run]]:
    """The replay up to any damage, so that a damaged run can still be looked at."""
    history: list[tuple[Entry, Run]] = []
    with suppress(DamagedJournal):
        history.extend(replay(read_rows(connection, run_id)))
    return history


def load(connection: Connection, run_id: str, saved: Run | None = None) -> Run:
    """Replay the journal, and check that it ends where the row in `runs` says.

    A `saved` fold of one of its entries spares the folding up to there, and none of the checks.
    """
    links = read_rows(connection, run_id)
    fits = saved and saved.seq <= len(links) and links[saved.seq - 1].hash == saved.hash
    start = run = saved if fits else None
    for _, run in _folded(start, islice(_checked(links), start.seq if start else 0, None)):  # noqa: B007
        pass
    query = select(tables.runs).where(tables.runs.c.id == run_id)
    row = connection.execute(query).mappings().first()
    if run is None or (row and run.seq < row["seq"]):
        raise DamagedJournal(run_id, run.seq + 1 if run else 1, "the journal is cut off here")
    if row is None:
        raise DamagedJournal(run_id, run.seq, "the run's row in `runs` is missing")
    for column, value in summary(run).items():
        if row[column] != value:
            problem = f"`runs.{column}` is {row[column]!r}, but the journal gives {value!r}"
            raise DamagedJournal(run_id, run.seq, problem)
    return run
