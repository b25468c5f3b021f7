"""Finds what can be merged among the done runs, with few enough git commands for a live page."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from loopd.common.errors import LoopdError
from loopd.common.urls import is_url
from loopd.config import repos
from loopd.queries import branch_status, memberships, sections
from loopd.queries.memberships import Membership
from loopd.queries.run_view import RunView
from loopd.statemachine import states
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace import refs

# Each comparison takes up to about twenty git commands. The next call goes on with the rest.
MAX_COMPARISONS = 25
# No commit shows an uncommitted edit in a workspace.
RECHECK_SECONDS = 120
_MAX_REMEMBERED = 2000
_TRUNK_REFS = ("refs/heads/", "refs/remotes/", "refs/remotes/origin/", "refs/remotes/upstream/")


class ChangeSize(NamedTuple):
    files: int
    added: int
    removed: int


class DoneRun(NamedTuple):
    row: RunRow
    view: RunView
    size: ChangeSize | None
    left_out_of: Membership | None = None


@dataclass
class SortedDoneRuns:
    to_merge: list[DoneRun] = field(default_factory=list)
    """The integrations come first."""
    needs_you: list[DoneRun] = field(default_factory=list)
    carried_by: dict[str, Membership] = field(default_factory=dict)
    not_compared: list[RunRow] = field(default_factory=list)


class _Commits(NamedTuple):
    """What the comparison of a run's branch with its trunk depends on."""

    has_branch: bool
    tips: tuple[str | None, ...]


class _Comparison(NamedTuple):
    run: DoneRun
    commits: _Commits
    workspace_head: str | None
    at: float


class DoneRuns:
    """Sorts done runs as the report does, and remembers git's answers until a branch moves."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._trunk = lru_cache(_MAX_REMEMBERED)(partial(branch_status.trunk, home))
        self._compared: dict[str, _Comparison] = {}
        self._lock = threading.Lock()

    def sort(self, rows: Sequence[RunRow]) -> SortedDoneRuns:
        integrations = memberships.integrations_of(self._home, rows)
        commits = self._commits({row.id: row for row in (*rows, *integrations)}.values())
        # One whose branch was deleted lands nothing more, so its members speak for themselves.
        landing = [
            row for row in integrations if row.status != states.DONE or commits[row.id].has_branch
        ]
        places = memberships.of_runs(rows, landing)
        found = SortedDoneRuns(carried_by={id: at for id, at in places.items() if at.is_carried})
        candidates = [
            row
            for row in sorted(rows, key=lambda row: row.product != "integration")
            if commits[row.id].has_branch
            and (row.id not in found.carried_by or row.pull_needs_user)
        ]
        compared = self._compare(candidates, commits)
        for row in candidates:
            run = compared.get(row.id)
            if run is None:
                found.not_compared.append(row)
            elif sections.of_view(row, run.view) == "needs_you":
                found.needs_you.append(run)
            elif sections.awaits_merge(run.view) and row.id not in found.carried_by:
                found.to_merge.append(run._replace(left_out_of=places.get(row.id)))
        return found

    def has_branch(self, row: RunRow) -> bool:
        """Return whether the run's work can still be merged from somewhere."""
        return self._commits([row])[row.id].has_branch

    def _compare(self, rows: list[RunRow], commits: dict[str, _Commits]) -> dict[str, DoneRun]:
        """Return each run's latest comparison, after renewing those that need it most."""
        with self._lock:
            known = self._compared
            for row in rows:
                if row.id in known and _version(known[row.id].run.row) != _version(row):
                    del known[row.id]
            due = [row for row in rows if _is_outdated(known.get(row.id), commits[row.id])]
            due.sort(key=lambda row: _urgency(known.get(row.id), commits[row.id]))
            for row in due[:MAX_COMPARISONS]:
                known.pop(row.id, None)
                known[row.id] = self._ask_git(row, commits[row.id])
            for oldest in list(known)[:-_MAX_REMEMBERED]:
                del known[oldest]
            return {row.id: known[row.id].run for row in rows if row.id in known}

    def _ask_git(self, row: RunRow, commits: _Commits) -> _Comparison:
        workspace_head = refs.head_of(Path(row.worktree))
        view = branch_status.detailed_view(self._home, row)
        size = _size(self._home, row) if sections.awaits_merge(view) else None
        return _Comparison(DoneRun(row, view, size), commits, workspace_head, time.monotonic())

    def _commits(self, rows: Iterable[RunRow]) -> dict[str, _Commits]:
        """Return where each run's branch and trunk are, with one git command per repository."""
        by_repo = defaultdict(list)
        for row in rows:
            by_repo[row.repo].append(row)
        commits = {}
        for repo, runs in by_repo.items():
            names = {row.id: self._refs(row) for row in runs}
            wanted = {name for each in names.values() for name in each}
            tips = refs.resolve(self._home.checkout(repo), list(wanted))
            for row in runs:
                tip, *trunks = (tips.get(name) for name in names[row.id])
                commits[row.id] = _Commits(_has_branch(row, tip), (tip, *trunks))
        return commits

    def _refs(self, row: RunRow) -> list[str]:
        trunk = row.base_branch
        if row.parents:
            with suppress(LoopdError):  # a parent was lost with a damaged part of the database
                trunk = self._trunk(row)
        branch = (
            f"refs/remotes/origin/{row.branch}" if is_url(row.repo) else f"refs/heads/{row.branch}"
        )
        return [branch, *(prefix + trunk for prefix in _TRUNK_REFS)]


def _has_branch(row: RunRow, tip: str | None) -> bool:
    if row.pr_state == "open":
        return True
    if row.cleaned:  # a later run may have taken the name
        return tip == row.head
    return bool(tip) or row.elsewhere or is_url(row.repo)


def _version(row: RunRow) -> tuple[object, ...]:
    return row.hash, row.pending_messages, row.attached, row.issue_state


def _is_outdated(last: _Comparison | None, commits: _Commits) -> bool:
    if last is None or last.commits != commits:
        return True
    if last.run.view.is_merged:
        return False
    has_moved = refs.head_of(Path(last.run.row.worktree)) != last.workspace_head
    return has_moved or time.monotonic() - last.at > RECHECK_SECONDS


def _urgency(last: _Comparison | None, commits: _Commits) -> int:
    """Lower comes first. A merged run seldom changes, but there are many of them."""
    if last is None:
        return 1
    if last.run.view.is_merged:
        return 3
    return 0 if last.commits != commits else 2


def _size(home: Home, row: RunRow) -> ChangeSize | None:
    with suppress(LoopdError, ValueError, KeyError, TypeError):  # an older run has no summary
        delivery = json.loads(run_queries.last_event_in(home, row.id, states.GIT) or "")
        change = delivery["result"]["change"]
        return ChangeSize(change["files"], change["added"], change["removed"])
    with suppress(LoopdError):  # its commits are on another host
        git = repos.at(home, row.repo).git
        lines = git("diff-tree", "-r", "--numstat", "--find-renames", row.base, row.head)
        counts = [line.split("\t")[:2] for line in lines.split("\n") if line]
        added, removed = (sum(int(each[i]) for each in counts if each[i] != "-") for i in (0, 1))
        return ChangeSize(len(counts), added, removed)
    return None
