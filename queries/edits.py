"""Finds the runs with commits made by hand. It imports little, because `status` loads it."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from loopd.statemachine import states
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace import refs


def can_be_edited(row: RunRow) -> bool:
    """Return whether the run has stopped here, so that the user may commit to its branch."""
    stopped = row.status in (states.DONE, *states.SUSPENDED) and not row.elsewhere
    return stopped and row.has_branch and row.phase not in (None, states.PREPARE)


def with_new_commits(home: Home, rows: Iterable[RunRow]) -> set[str]:
    """Return the runs whose branch or workspace has moved, with one git command per repo."""
    by_repo = defaultdict(list)
    for row in rows:
        if can_be_edited(row) and not row.cleaned:
            by_repo[row.repo].append(row)
    moved = set()
    for repo, runs in by_repo.items():
        tips = refs.resolve(home.checkout(repo), [f"refs/heads/{run.branch}" for run in runs])
        for run in runs:
            commits = {tips.get(f"refs/heads/{run.branch}"), _workspace_head(run)}
            if commits - {None, run.head}:
                moved.add(run.id)
    return moved


def _workspace_head(row: RunRow) -> str | None:
    """Return the workspace's commit, unless it may be the coder's own, which was withheld."""
    return None if row.reason == "unsafe_commit" else refs.head_of(Path(row.worktree))
