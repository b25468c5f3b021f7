"""Frees the disk of finished runs. Their journals stay, and the refs that keep their commits."""

import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from loopd.common.errors import LoopdError, OwnedError
from loopd.common.redaction import Secrets
from loopd.config import repos
from loopd.queries import branch_status, history
from loopd.runner.base.context import Context
from loopd.runner.driver import handoff
from loopd.statemachine import states
from loopd.statemachine.events import RunCleaned
from loopd.statemachine.table import next_state
from loopd.storage import locks, log_tails, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal, user
from loopd.storage.rows import RunRow
from loopd.workspace import files
from loopd.workspace.repository import Repository

# Small, and a run that is reopened or forked needs them: they have what the journal masks.
# The report is all that `loopd review` makes.
_KEPT = ("brief-*.json", "plan*.md", "steps/*/plan.md", "steps/*/review.md")
_UNSAVED = "git status --porcelain -unormal; git rev-list -1 HEAD --branches --not --remotes --tags"


@dataclass(frozen=True)
class CleanDecision:
    """What becomes of one run."""

    row: RunRow
    kept: str | None = None
    """Why it is left alone."""
    paths: list[Path] = field(default_factory=list)
    size: int = 0
    merged_tip: str | None = None
    """Where its branch is, if that is to go too."""
    is_merged: bool = False


def find_cleanable(home: Home, *, merged: bool, before: str | None) -> Iterator[CleanDecision]:
    rows = run_queries.newest(home)
    repos.refresh_clones(home, (row.repo for row in rows if not row.cleaned))
    unfinished = [row for row in rows if row.state not in states.ENDED]
    for row in reversed(rows):
        if row.state in states.ENDED and (before is None or row.updated_at < before):
            found = _judge(home, row, unfinished)
            if (found.paths or found.merged_tip) and (found.is_merged or not merged):
                yield found


def clean_run(database: Database, seen: CleanDecision) -> CleanDecision:
    """It is looked at again under its lock, since the user may have gone back to it."""
    home, run_id = database.home, seen.row.id
    if seen.row.elsewhere:
        return _clean_what_was_left(database, seen)
    try:
        journal = Journal.claim(database, run_id)
    except OwnedError:
        return CleanDecision(seen.row, kept="another process is at work on it")
    with journal:
        unfinished = [
            r for r in run_queries.newest(home, repo=seen.row.repo) if r.state not in states.ENDED
        ]
        found = _judge(home, run_queries.find(home, run_id), unfinished)
        if found.kept:
            return found
        event = RunCleaned(branch_deleted=found.merged_tip is not None)
        journal.append(event, next_state(journal.run, event), user(), Secrets())
        _remove(home, found)
        if home.shared:
            log_tails.drop(database, run_id)
    return found


def _clean_what_was_left(database: Database, seen: CleanDecision) -> CleanDecision:
    """The run has moved on, and its journal is the other host's to append to."""
    home, run_id = database.home, seen.row.id
    with locks.acquire(home.owner_lock(run_id)) or nullcontext() as lock:
        context = Context(home, history.last_valid_state(database, run_id))
        if not (lock and context.is_elsewhere):
            return CleanDecision(seen.row, kept="another process is at work on it")
        if context.repository.root.is_dir():
            handoff.remove_stale_workspace(context)
        for path in seen.paths:
            files.remove(path)
    return seen


def _judge(home: Home, row: RunRow, unfinished: list[RunRow]) -> CleanDecision:
    if row.state not in states.ENDED:
        return CleanDecision(row, kept="it is not finished")
    worktree, folder = Path(row.worktree), home.run(row.id)
    if row.elsewhere:
        left = list(filter(Path.exists, (home.worktree(row.id), folder)))
        is_merged = bool(left) and _is_merged(home, row)
        return CleanDecision(row, None, left, sum(map(_size, left)), is_merged=is_merged)
    keep = {path for pattern in _KEPT for path in folder.glob(pattern)}
    paths = [*filter(os.path.lexists, (worktree, _trash(worktree))), *_all_but(folder, keep)]
    repository = repos.at(home, row.repo)
    has_branch = repository.root.is_dir() and repository.git.commit_of(f"refs/heads/{row.branch}")
    if not (paths or has_branch):
        return CleanDecision(row)
    is_merged, tip = _is_merged(home, row), None
    try:
        kept = _unsaved(home, row, repository)
        if has_branch and is_merged and _may_lose_its_branch(row, repository, unfinished):
            tip = has_branch
    except LoopdError as error:
        kept = str(error)
    return CleanDecision(row, kept, paths, sum(map(_size, paths)), tip, is_merged)


def _is_merged(home: Home, row: RunRow) -> bool:
    standing = branch_status.detailed_view(home, row).standing
    return standing is not None and standing.merged


def _unsaved(home: Home, row: RunRow, repository: Repository) -> str | None:
    worktree = branch_status.worktree_of(home, row, repository)
    if not worktree.path.exists():
        return None
    if not (repository.root.is_dir() and worktree.exists):
        return f"git cannot tell whether all in {worktree.path} is saved. Delete it yourself"
    if (worktree.git_dir / "locked").exists():
        return "its worktree is locked"
    status = worktree.status()
    if status.dirty:
        return f"it has uncommitted work in {worktree.path}"
    if not repository.git("for-each-ref", "--count=1", "--contains", status.head):
        return f"it has commits that are on no branch, in {worktree.path}"
    # A submodule's repository goes with the worktree.
    in_each = ("submodule", "--quiet", "foreach", "--recursive")
    if (worktree.git_dir / "modules").exists() and worktree.git(*in_each, _UNSAVED):
        return f"a submodule in {worktree.path} has work that is not pushed"
    return None


def _may_lose_its_branch(row: RunRow, repository: Repository, unfinished: list[RunRow]) -> bool:
    """A later run may have taken the name, and an unfinished one may build on the branch."""
    branch, git = row.branch, repository.git
    needed = any(
        other.after_run == row.id or branch in (other.branch, other.base_branch)
        for other in unfinished
        if other.repo == row.repo
    )
    held = [path for path in repository.checkouts_of(branch) if path != Path(row.worktree)]
    own = git.is_ancestor(row.head, f"refs/heads/{branch}")
    return own and not (needed or held or _is_being_rebased(repository, branch))


def _is_being_rebased(repository: Repository, branch: str) -> bool:
    """Git then lists the checkout as detached, but needs the branch to finish."""
    common = repository.common_dir()
    notes = (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name"))
    return any(os.fsdecode(note.read_bytes()).strip() == f"refs/heads/{branch}" for note in notes)


def _remove(home: Home, found: CleanDecision) -> None:
    """The worktree goes at one stroke, or a crash would leave what looks like uncommitted work."""
    row, worktree = found.row, Path(found.row.worktree)
    repository, trash = repos.at(home, row.repo), _trash(worktree)
    if worktree.exists():
        files.remove(trash)
        worktree.rename(trash)
    if repository.root.is_dir():
        with suppress(LoopdError):
            branch_status.worktree_of(home, row, repository).remove()
    if found.merged_tip:
        git, ref = repository.git, f"refs/heads/{row.branch}"
        git("update-ref", f"refs/loopd/{row.id}/merged", found.merged_tip)
        git("update-ref", "-d", ref, found.merged_tip)
    for path in (*found.paths, trash):
        files.remove(path)


def _trash(worktree: Path) -> Path:
    return worktree.with_name(f"{worktree.name}.removed")


def _all_but(folder: Path, keep: set[Path]) -> Iterator[Path]:
    for path in folder.iterdir() if folder.is_dir() else ():
        if any(path in kept.parents for kept in keep):
            yield from _all_but(path, keep)
        elif path not in keep:
            yield path


def _size(path: Path) -> int:
    size = 0
    with suppress(OSError):
        size = path.lstat().st_blocks * 512
        if path.is_dir() and not path.is_symlink():
            size += sum(map(_size, path.iterdir()))
    return size
