"""Finds the runs whose branch has commits that were made by hand. It stays light, for `status`."""

from collections import defaultdict
from collections.abc import Iterable

from loopd.statemachine import states
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace.refs import branch_tips


def can_be_edited(row: RunRow) -> bool:
    """Whether the run has released its branch on this host, so that the user may commit there."""
    released = row.status in (states.DONE, *states.SUSPENDED) and not row.elsewhere
    return released and row.product == "branch" and row.phase not in (None, states.PREPARE)


def with_new_commits(home: Home, rows: Iterable[RunRow]) -> set[str]:
    """Return the ids of the runs whose branch has moved, with one git command a repository."""
    by_repo = defaultdict(list)
    for row in rows:
        if can_be_edited(row) and not row.cleaned:
            by_repo[row.repo].append(row)
    moved = set()
    for repo, runs in by_repo.items():
        tips = branch_tips(home.checkout(repo))
        moved |= {run.id for run in runs if tips.get(run.branch, run.head) != run.head}
    return moved
