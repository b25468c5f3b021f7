"""The one account of a run's time and money, which all views read."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from loopd.queries.intervals import incidents, timing
from loopd.queries.intervals.incidents import summary
from loopd.queries.intervals.model import Incident, Interval, RunAccount, StepTotal, UnreadSpending
from loopd.queries.intervals.timing import Present
from loopd.statemachine import states
from loopd.statemachine.events import Entry
from loopd.storage import batch_members, chain, clock, outage_queries, run_queries, step_records
from loopd.storage.batch_members import BatchMembership
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.outage_queries import Outage
from loopd.storage.rows import RunRow
from loopd.storage.step_records import RawEntry
from loopd.workspace import steps

__all__ = [
    "Incident",
    "Interval",
    "Present",
    "RunAccount",
    "StepTotal",
    "derive",
    "of_batch",
    "of_run",
    "summary",
]


def of_run(home: Home, row: RunRow, entries: Sequence[Entry]) -> RunAccount:
    """Return a run's account up to now, given its journal as far as that is valid."""
    raw = [RawEntry.of_entry(entry) for entry in entries]
    batches = batch_members.of_run(home, row.id) if row.batch else []
    return _account(home, row, raw, batches)


def of_batch(database: Database, batch: str) -> dict[str, RunAccount]:
    """Return the part of each run's account that falls in a batch. This replays no journal."""
    home, accounts = database.home, {}
    batches = batch_members.of_batch(home, batch)
    rows = run_queries.newest(home, batch=batch)
    with database.reading() as connection:
        for row in rows:
            raw = step_records.parse(chain.read_rows(connection, row.id))
            try:
                account = _account(home, row, raw, batches.get(row.id, []))
            except step_records.MALFORMED:  # `verify` reports it
                account = _account(home, row, [], batches.get(row.id, []))
            accounts[row.id] = account.in_batch(batch)
    return accounts


def derive(
    entries: Sequence[RawEntry], batches: Sequence[BatchMembership], present: Present
) -> RunAccount:
    """Return the account of a journal. This reads nothing else."""
    if not entries:
        return RunAccount([], [])
    intervals = timing.divide(entries, step_records.read(entries, batches), batches, present)
    return RunAccount(intervals, list(incidents.find(entries, intervals, batches)))


def _account(
    home: Home, row: RunRow, entries: Sequence[RawEntry], batches: Sequence[BatchMembership]
) -> RunAccount:
    if len(entries) >= row.seq:
        return derive(entries, batches, _present(home, row, entries))
    # The journal is damaged. Nothing is known of the time after that, but the money is.
    read = derive(entries, batches, Present(entries[-1].at if entries else ""))
    intervals = [replace(interval, is_open=False) for interval in read.intervals]
    return RunAccount(intervals, read.incidents, list(_unread(row, batches, read)))


def _unread(
    row: RunRow, batches: Sequence[BatchMembership], read: RunAccount
) -> Iterator[UnreadSpending]:
    """Yield what each batch has paid beyond the readable steps. Tokens are not kept by batch."""
    tokens = max((row.tokens or 0) - (read.total.tokens or 0), 0)
    if not batches:
        yield UnreadSpending(None, tokens, row.cost.without(read.total.cost))
    for each in batches:
        cost = each.cost.without(read.in_batch(each.batch).total.cost)
        yield UnreadSpending(each.batch, tokens if each is batches[-1] else 0, cost)


def _present(home: Home, row: RunRow, entries: Sequence[RawEntry]) -> Present:
    is_interrupted = row.status == states.INTERRUPTED
    step_seconds = _unjournaled_seconds(home, row, entries)
    return Present(clock.stamp(), is_interrupted, step_seconds, _outages(home, row, entries))


def _outages(home: Home, row: RunRow, entries: Sequence[RawEntry]) -> list[Outage]:
    """Return the outages since the run first had to wait for one."""
    first = next((entry.at for entry in entries if entry.data.get("resource")), None)
    found = outage_queries.since(home, first) if first else []
    return [outage for outage in found if outage.host == row.host]


def _unjournaled_seconds(home: Home, row: RunRow, entries: Sequence[RawEntry]) -> dict[int, float]:
    """Return how long each open step has run, if they have ended and nobody has collected them."""
    seconds: dict[int, float] = {}
    if row.state in states.ENDED or row.owned or row.step_alive or row.elsewhere:
        return seconds
    for record in step_records.read(entries):
        if record.end_seq is None:
            with suppress(OSError, ValueError, KeyError):
                seconds[record.number] = steps.read_exit(home.step(row.id, record.number)).seconds
    return seconds
