"""Puts runs into the overview's groups, and reads no more of them as the database grows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from loopd.queries import sections
from loopd.queries.done_runs import DoneRuns, SortedDoneRuns
from loopd.statemachine import states
from loopd.storage import dashboard_queries, forge_queries, run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

DONE_PER_PAGE = 100

# The server has one home, and this keeps its comparisons between requests.
_done_runs = cache(DoneRuns)


@dataclass(frozen=True)
class RunGroups:
    done: SortedDoneRuns
    has_older_done: bool
    needs_you: list[RunRow]
    """Newest first. Of the blocked and the paused runs, only as many as were asked for."""
    needs_you_count: int
    running: list[RunRow]
    queue: list[RunRow]
    """In the order in which they start."""


def gather(home: Home, max_stopped: int | None = None) -> RunGroups:
    stopped = [
        row
        for state in (states.BLOCKED, states.PAUSED)
        for row in dashboard_queries.last_changed(home, state, max_stopped)
    ]
    stuck, running, queue = [], [], []
    for row in sorted(run_queries.active(home), key=lambda row: (-row.priority, row.created_at)):
        if row.status == states.RUNNING:
            running.append(row)
        elif sections.of_row(row) != "needs_you":
            queue.append(row)
        elif not row.is_evaluated:  # an evaluation's runs are its results
            stuck.append(row)
    pulls = forge_queries.with_pull_that_needs_user(home)
    done, has_older = done_page(home, 1, also=pulls)
    stuck += [run.row for run in done.needs_you]
    stuck += [row for row in done.not_compared if row.pull_needs_user]
    # A batch that has run out of time leaves many that never began, all for one reason.
    needs_you = sorted(
        stopped + stuck, key=lambda row: (bool(row.phase), row.updated_at), reverse=True
    )
    count = len(stuck) + dashboard_queries.count_stopped(home)
    return RunGroups(done, has_older, needs_you, count, running, queue)


def done_page(home: Home, number: int, also: Iterable[RunRow] = ()) -> tuple[SortedDoneRuns, bool]:
    """Sort one page of the done runs that may be unmerged. Also return whether older ones exist."""
    rows, has_older = dashboard_queries.maybe_unmerged(
        home, DONE_PER_PAGE, (number - 1) * DONE_PER_PAGE
    )
    unique = {row.id: row for row in (*rows, *also)}
    return _done_runs(home).sort(list(unique.values())), has_older


def finished(home: Home, groups: RunGroups, limit: int) -> list[RunRow]:
    """Return the runs that have ended last, and that the page shows nowhere else."""
    done = groups.done
    shown = {run.row.id for run in done.to_merge}
    for rows in (done.not_compared, groups.needs_you, groups.running, groups.queue):
        shown |= {row.id for row in rows}
    shown |= {id for id, place in done.carried_by.items() if place.id in shown}
    ended = [
        *dashboard_queries.last_changed(home, states.DONE, limit, without=shown),
        *dashboard_queries.last_changed(home, states.CANCELLED, limit),
    ]
    return sorted(ended, key=lambda row: row.updated_at, reverse=True)[:limit]
