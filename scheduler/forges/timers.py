"""Decides which pull requests to read in full, so that idle ones cost almost no requests.

The list of open pull requests shows comments and pushes, and git shows a moved base. Checks show in
neither, so they are asked for on a timer.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from loopd.runner.forge.session import ForgeSession
from loopd.runner.operations.pull_sync import SyncResult
from loopd.storage import clock
from loopd.storage.outage_queries import seconds_between
from loopd.storage.rows import RunRow
from loopd.workspace.forges import PullRequest
from loopd.workspace.forges.model import ForgeCheck

# A timer runs for half of the time since the last change, within these bounds.
MIN_SECONDS = 3
MAX_SECONDS = 2 * 3600
# It runs longer if nothing waits for a check, which leaves the requests to those where it does.
_SLOWER = 8
# A forge's times are in whole seconds, and its clock may differ from ours.
_RECENT_SECONDS = 60
# What timers may spend, in reads of one commit's checks. A full read is three times the requests.
READS_AN_HOUR = 240
_BURST = 30
_FULL_READ = 3


@dataclass
class _Seen:
    """A pull request as it was at its last full read."""

    listed: tuple[object, ...]
    seq: int
    result: SyncResult
    checks: list[ForgeCheck] | None
    base_tip: str | None
    changed_at: str
    read_at: str
    checked_at: str
    may_have_missed: bool
    """It was read just after a change, and so may have had another that the list does not show."""


class PullTimers:
    def __init__(self) -> None:
        self._seen: dict[str, _Seen] = {}
        self._open: Collection[str] = ()
        self._allowance = float(_BURST)
        self._refilled_at = clock.stamp()

    def begin(self, rows: Collection[RunRow]) -> list[RunRow]:
        """Start a pass, and return the rows with the most overdue first."""
        self._open = {row.id for row in rows}
        self._seen = {id: seen for id, seen in self._seen.items() if id in self._open}
        earned = max(seconds_between(self._refilled_at), 0) * READS_AN_HOUR / 3600
        self._allowance, self._refilled_at = min(self._allowance + earned, _BURST), clock.stamp()
        return sorted(rows, key=lambda row: (-self._overdue(row), row.created_at))

    def idle_seconds(self) -> float:
        """Return the time since any of the pull requests has changed."""
        times = (seconds_between(seen.changed_at) for seen in self._seen.values())
        return min(times, default=MAX_SECONDS)

    def wants_full_read(self, row: RunRow, pull: PullRequest | None, session: ForgeSession) -> bool:
        """Look for a change in the cheapest ways first. `pull` is None if the list lacks it."""
        seen = self._seen.get(row.id)
        if seen is None or (seen.listed, seen.seq) != (self._listed(row, pull), row.seq):
            return True
        if pull and seen.base_tip and session.tip(pull.base) != seen.base_tip:
            may_matter = row.pr_checks == "failed" or row.pr_note
            if may_matter or session.is_member(row.id) or session.has_conflict(pull):
                return True
            seen.base_tip = session.tip(pull.base)
        if self._overdue(row) < 1 or self._allowance < 1:
            return False
        is_old = seconds_between(seen.read_at) > MAX_SECONDS
        if pull is None or is_old or seen.may_have_missed or not seen.result.is_settled:
            self._allowance -= _FULL_READ
            return True
        self._allowance -= 1
        seen.checked_at = clock.stamp()
        return seen.checks is not None and session.checks(pull, pull.head) != seen.checks

    def note_read(
        self, row: RunRow, pull: PullRequest | None, result: SyncResult, session: ForgeSession
    ) -> None:
        """Remember a full read. `pull` is as the list had it, which was before that read."""
        before, now, listed = self._seen.get(row.id), clock.stamp(), self._listed(row, pull)
        checks = session.known_checks(pull.head) if pull else None
        if before is None:
            changed_at = row.updated_at if result.seq == row.seq else now
        elif (before.listed, before.seq, before.checks) == (listed, result.seq, checks):
            changed_at = before.changed_at
        else:
            changed_at = now
        is_new = pull is not None and (before is None or before.listed != listed)
        self._seen[row.id] = _Seen(
            listed=listed,
            seq=result.seq,
            result=result,
            checks=checks,
            base_tip=session.tip(pull.base) if pull and result.follows else None,
            changed_at=changed_at,
            read_at=now,
            checked_at=now,
            may_have_missed=is_new and _is_recent(pull),
        )

    def _listed(self, row: RunRow, pull: PullRequest | None) -> tuple[object, ...]:
        open_parents = [parent for parent in row.parents if parent in self._open]
        if pull is None:
            return ()
        return (pull.updated_at, pull.head, pull.base, pull.is_draft, *open_parents)

    def _overdue(self, row: RunRow) -> float:
        """Return the share of its timer that has run. From 1 on, the pull request is due."""
        seen = self._seen.get(row.id)
        waited = seconds_between(seen.checked_at) if seen else -1
        if seen is None or waited < 0:  # the clock has gone back
            return float("inf")
        idle = seconds_between(seen.changed_at, seen.checked_at)
        seconds = max(idle / 2, MIN_SECONDS)
        if row.pr_checks == "passed" or not seen.result.follows:
            seconds *= _SLOWER
        return waited / min(seconds, MAX_SECONDS)


def _is_recent(pull: PullRequest | None) -> bool:
    if not (pull and pull.updated_at):
        return False
    return (clock.now() - datetime.fromisoformat(pull.updated_at)).total_seconds() < _RECENT_SECONDS
