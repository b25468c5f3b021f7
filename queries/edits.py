"""Finds the runs with commits made by hand. It imports little, because `status` loads it."""

from collections import defaultdict
from collections.abc import Iterable

from loopd.statemachine import states
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace import refs


def can_be_edited(row: RunRow) -> bool:
    """Return whether the run has released its branch here, so that the user may commit to it."""
    released = row.status in (states.DONE, *states.SUSPENDED) and not row.elsewhere
    return released and row.product == "branch" and row.phase not in (None, states.PREPARE)


def with_new_commits(home: Home, rows: Iterable[RunRow]) -> set[str]:
    """Return the runs whose branch or worktree has moved, with one git command per repo."""
    by_repo = defaultdict(list)
    for row in rows:
        if can_be_edited(row) and not row.cleaned:
            by_repo[row.repo].append(row)
    moved = set()
    for repo, runs in by_repo.items():
        owners = {ref: run for run in runs for ref in _refs_of(run)}
        commits = refs.resolve(home.checkout(repo), list(owners))
        moved |= {owners[ref].id for ref, commit in commits.items() if commit != owners[ref].head}
    return moved


def _refs_of(row: RunRow) -> tuple[str, str]:
    """Return the branch and the worktree's HEAD, which is detached while the run is stopped."""
    return f"refs/heads/{row.branch}", f"worktrees/{row.id}/HEAD"
