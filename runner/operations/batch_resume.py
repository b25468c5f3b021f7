"""Chooses which of several runs a resume takes, and in which order."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from loopd.common.errors import LoopdError
from loopd.common.text import count, one_line
from loopd.queries import branch_status
from loopd.runner.operations.overrides import Overrides
from loopd.runner.operations.resume import next_block
from loopd.statemachine.states import BLOCKED, DONE, INTERRUPTED, PAUSED, QUEUED, WAITING
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.rows import RunRow

_RESUMABLE = (QUEUED, INTERRUPTED, WAITING, PAUSED)


class BatchRuns(NamedTuple):
    runs: list[str]
    integrations: list[str]
    """They are resumed last, so that they see which of their members are at work again."""


def to_resume(database: Database, batch: str, changes: Overrides, *, blocked: bool) -> BatchRuns:
    """Return the batch's runs that can continue, and warn of those that stay blocked."""
    rows = run_queries.newest(database.home, batch=batch)[::-1]
    tasks = [row for row in rows if row.product != "integration"]
    stuck = sum(row.status == BLOCKED for row in tasks)
    if stuck and not blocked:
        changes.warn(
            f"this leaves out {count(stuck, 'blocked run')}. To retry blocked runs too: "
            f"loopd resume --batch {batch} --blocked"
        )
    chosen = [row for row in tasks if _can_continue(database, row, changes, blocked=blocked)]
    wanted = [*_RESUMABLE]
    if chosen or blocked or changes.update:
        wanted += [BLOCKED, DONE]
    return BatchRuns(
        [id for wave in parents_first(chosen) for id in wave],
        [row.id for row in rows if row.product == "integration" and row.status in wanted],
    )


def parents_first(rows: Sequence[RunRow]) -> list[list[str]]:
    """Return the runs' ids in groups, so that each run comes in a later one than its parents."""
    left, waves = {row.id: row for row in rows}, []
    while left:
        wave = [id for id, row in left.items() if not left.keys() & set(row.parents)]
        waves.append(wave)
        left = {id: row for id, row in left.items() if id not in wave}
    return waves


def _can_continue(database: Database, row: RunRow, changes: Overrides, *, blocked: bool) -> bool:
    if row.status == DONE:
        return bool(changes.update or changes.onto) and _is_unmerged(database, row, changes)
    if row.status != BLOCKED or not blocked:
        return row.status in _RESUMABLE
    stop = None
    with suppress(LoopdError):  # queueing the run reports that error
        stop = next_block(database, row.id, changes)
    if stop:
        changes.warn(
            f"{row.name} stays blocked as {stop.reason}: {one_line(stop.detail, 200)}\n"
            f"  next: loopd resume {row.id} {stop.remedy}".rstrip()
        )
    return stop is None


def _is_unmerged(database: Database, row: RunRow, changes: Overrides) -> bool:
    """Return whether a done run still has work for the branch that it is to catch up with."""
    standing = branch_status.detailed_view(database.home, row).standing
    if not (standing and standing.merged):
        return row.has_branch
    target = (changes.onto or standing.trunk).rpartition("/")[2]
    if target != standing.trunk.rpartition("/")[2]:
        return True
    changes.warn(f"{standing.trunk} has all of {row.name} already.")
    return False
