"""Remembers why each pending run waits, so that a dispatcher need not read a long queue again.

Runs that wait for the same cause under the same limits form a group. While the first few of a
group still wait for that cause, so do the others, and none of those could be the next to start.
"""

import time
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from loopd.statemachine import states
from loopd.storage import clock, run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

# When a run will make progress. `busy`: now, or very soon. `later`: at a known time, or
# after an outage. `other_hosts`: if another host takes it.
# `login` and `stuck`: not without a person.
Outlook = Literal["busy", "later", "other_hosts", "login", "stuck"]

# A shorter queue is always read whole.
MIN_RUNS = 50
# A longer one is read whole this often, for what no row shows, such as a wait that has expired.
FULL_READ_SECONDS_PER_RUN = 0.05
MAX_FULL_READ_SECONDS = 60
# Other dispatchers may take some of a group's first runs.
_SPARE_RUNS = 4
# An entry is stamped before it is committed, and maybe by another host's clock.
_LOCAL_MARGIN = timedelta(seconds=5)
_SHARED_MARGIN = timedelta(minutes=1)


class _Waiting(NamedTuple):
    seq: int
    order: tuple[object, ...]
    batch: str | None
    outlook: Outlook | None
    """None if the run is another dispatcher's."""
    group: Hashable
    awaited: str | None
    """A run that has to change before this one can start."""


class PendingIndex:
    def __init__(self, home: Home, jobs: int) -> None:
        self._home = home
        self._group_size = jobs + _SPARE_RUNS
        self._runs: dict[str, _Waiting] = {}
        self._recent: dict[str, int] = {}
        self._asked: set[str] = set()
        self._first_of_groups: set[str] = set()
        self._circumstances: object = None
        self._read_at = clock.now()
        self._next_full_read = 0.0
        self._is_current = False
        """False while what was read is not noted, so that a failed tick hides no change."""

    def runs_to_read(self, circumstances: object) -> set[str] | None:
        """Return the runs that may have news or may start next, or None if all must be read.

        `circumstances` are what all waits depend on. If they have changed, nothing is known.
        """
        before, self._circumstances = self._circumstances, circumstances
        margin = _SHARED_MARGIN if self._home.shared else _LOCAL_MARGIN
        since, self._read_at = self._read_at, clock.now()
        is_due = time.monotonic() >= self._next_full_read or self._read_at < since
        was_current, self._is_current = self._is_current, False
        if len(self._runs) < MIN_RUNS or circumstances != before or is_due or not was_current:
            return None
        asked = self._changed(clock.stamp(since - margin)) | run_queries.with_owner(self._home)
        asked |= {id for id, run in self._runs.items() if not (run.group or run.awaited)}
        self._first_of_groups = self._first_of_each_group(asked)
        asked |= self._first_of_groups
        self._asked = asked | {id for id, run in self._runs.items() if run.awaited in asked}
        return self._asked if len(self._asked) < len(self._runs) else None

    def update(
        self, rows: Sequence[RunRow], outlooks: Mapping[str, Outlook], causes: Mapping[str, str]
    ) -> bool:
        """Note what is true of the runs to read. Return False if the others must be read too."""
        fresh = _describe(rows, outlooks, causes)
        first = self._first_of_groups
        if any(id not in fresh or fresh[id].group != self._runs[id].group for id in first):
            return False
        before = {id: self._runs.pop(id) for id in self._asked if id in self._runs}
        self._runs |= fresh
        # If a batch or the whole queue has come to a stop, only all runs show whether it is over.
        changed = _outlooks_of(before) ^ _outlooks_of(fresh)
        going = {run.batch for run in fresh.values() if run.outlook in ("busy", None)}
        self._is_current = all(batch in going if batch else going for _, batch, _ in changed)
        return self._is_current

    def replace(
        self, rows: Sequence[RunRow], outlooks: Mapping[str, Outlook], causes: Mapping[str, str]
    ) -> None:
        """Note what is true of all pending runs."""
        self._runs = _describe(rows, outlooks, causes)
        seconds = min(len(rows) * FULL_READ_SECONDS_PER_RUN, MAX_FULL_READ_SECONDS)
        self._next_full_read = time.monotonic() + seconds
        self._is_current = True

    def outlooks(self) -> set[Outlook]:
        return {run.outlook for run in self._runs.values() if run.outlook}

    def _changed(self, since: str) -> set[str]:
        before, self._recent = self._recent, run_queries.stopped_or_queued_since(self._home, since)
        return {
            id
            for id, seq in self._recent.items()
            if seq != (self._runs[id].seq if id in self._runs else before.get(id))
        }

    def _first_of_each_group(self, without: set[str]) -> set[str]:
        first = set()
        sizes: Counter[Hashable] = Counter()
        for id, run in sorted(self._runs.items(), key=lambda item: item[1].order):
            if run.group and id not in without and sizes[run.group] < self._group_size:
                sizes[run.group] += 1
                first.add(id)
        return first


def start_order(row: RunRow) -> tuple[object, ...]:
    """Sort interrupted runs first, then by priority, and among equals those that have begun."""
    return (row.status != states.INTERRUPTED, -row.priority, not row.phase, row.created_at)


def _describe(
    rows: Sequence[RunRow], outlooks: Mapping[str, Outlook], causes: Mapping[str, str]
) -> dict[str, _Waiting]:
    found = {}
    for row in rows:
        group, awaited = None, None
        if not (row.owner or row.step_alive):
            awaited = _awaited(row)
            if row.id in causes and not awaited:
                group = (causes[row.id], row.batch, row.repo, row.max_jobs, row.host, row.portable)
        outlook = outlooks.get(row.id)
        found[row.id] = _Waiting(row.seq, start_order(row), row.batch, outlook, group, awaited)
    return found


def _awaited(row: RunRow) -> str | None:
    """Return the last of the runs that it waits for, which is likely to end last."""
    for each in reversed(row.prerequisites):
        is_needed = not row.phase and each.id in row.parents and each.state != states.DONE
        if is_needed or each.continues:
            return each.id
    return None


def _outlooks_of(runs: Mapping[str, _Waiting]) -> set[tuple[str, str | None, Outlook | None]]:
    return {(id, run.batch, run.outlook) for id, run in runs.items()}
