"""Finds out whether a run's branch is edited, behind, in conflict or merged, with no fetch."""

import tempfile
from contextlib import suppress
from pathlib import Path

from loopd.common.errors import LoopdError
from loopd.config import repos
from loopd.queries import edits, run_view
from loopd.queries.run_view import BranchStatus, RunView
from loopd.statemachine import states
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace import merging, patches, remotes
from loopd.workspace.git import Git, GitError
from loopd.workspace.repository import Repository
from loopd.workspace.workspace import Workspace


def detailed_view(home: Home, row: RunRow) -> RunView:
    """Return a run's view with `edited` and `standing`, if git can determine them."""
    repository = repos.at(home, row.repo)
    reachable = repository.root.is_dir() and (repository.url or not row.elsewhere)
    edited, standing = False, None
    if row.has_branch and row.phase and reachable:
        with suppress(LoopdError):
            local = None if row.elsewhere else repository.git.commit_of(f"refs/heads/{row.branch}")
            tip = local or row.head
            edited = edits.can_be_edited(row) and _is_edited(home, row, repository, tip)
            standing = _compare_with_trunk(repository, row.base, tip, trunk(home, row))
    return run_view.view(row, edited=edited, standing=standing)


def trunk(home: Home, row: RunRow) -> str:
    """Return the branch that the work is meant for. A stacked run has its first ancestor's."""
    while row.after_run:
        parent = run_queries.find(home, row.after_run)
        if parent.repo != row.repo:
            break
        row = parent
    return row.base_branch


def is_merged(git: Git, base: str, head: str, target: str) -> bool:
    """Return whether the change from `base` to `head` is in `target`.

    A merge, a squash merge or a rebase counts, even if those lines have changed again since.
    """
    paths = git.changed_paths(base, head)
    if not paths:
        return False
    if git.is_ancestor(head, target):
        return True
    merge_base = git.ask("merge-base", head, target)
    if merge_base and git.is_ancestor(
        base, merge_base
    ):  # commits merged in from the target do not count
        base, paths = merge_base, git.changed_paths(merge_base, head)
    landed = set(patches.of_commits(git, [target, f"^{head}"], paths).values())
    if not landed:
        return False
    squashed_patch = patches.of_ranges(git, [(base, head)]).get(head)
    commit_patches = set(patches.of_commits(git, [head, f"^{base}", f"^{target}"], []).values())
    if squashed_patch in landed or (commit_patches and commit_patches <= landed):
        return True
    merged = _trial_merge(git, target, head, base)
    return merged is not None and not merged.conflicts and merged.tree == git.tree_of(target)


def workspace_of(home: Home, row: RunRow, repository: Repository) -> Workspace:
    return Workspace(repository, Path(row.worktree), row.id, home.run(row.id), home.mark(row.id))


def _is_edited(home: Home, row: RunRow, repository: Repository, tip: str) -> bool:
    """Return whether the user has changed the branch or the workspace.

    Uncommitted changes count only in a done run, because otherwise they may be the coder's.
    """
    workspace = workspace_of(home, row, repository)
    if tip != row.head or not workspace.exists or row.reason == "unsafe_commit":
        return tip != row.head
    status = workspace.status()
    return bool(status.head != tip or (status.dirty and row.status == states.DONE))


def _compare_with_trunk(
    repository: Repository, base: str, tip: str, name: str
) -> BranchStatus | None:
    git = repository.git
    tips = _local_and_fetched(git, name)
    if not tips:
        tips = _local_and_fetched(git, remotes.default_branch(repository, "origin") or "")
    if not tips:
        return None
    if set(tips.values()) == {base}:
        return BranchStatus(next(iter(tips)), merged=False, behind=0, conflicts=[])
    for label, commit in tips.items():
        if is_merged(git, base, tip, commit):
            return BranchStatus(label, merged=True, behind=0, conflicts=[])
    behind = {
        label: int(git("rev-list", "--count", commit, f"^{tip}")) for label, commit in tips.items()
    }
    label = max(behind, key=lambda label: behind[label])
    if not behind[label]:
        return BranchStatus(label, merged=False, behind=0, conflicts=[])
    merged = _trial_merge(git, tips[label], tip)
    conflicts = merged.conflicts if merged else None
    return BranchStatus(label, merged=False, behind=behind[label], conflicts=conflicts)


def _local_and_fetched(git: Git, branch: str) -> dict[str, str]:
    """Return the commits of a local branch and of its remote-tracking branch, by name."""
    if not branch:
        return {}
    upstream = git.ask("rev-parse", "-q", "--verify", "--abbrev-ref", f"{branch}@{{upstream}}")
    local = git.commit_of(f"refs/heads/{branch}") or git.commit_of(f"refs/remotes/{branch}")
    other = upstream or f"origin/{branch}"
    fetched = git.commit_of(f"refs/remotes/{other}") if other != branch else None
    return {label: commit for label, commit in ((branch, local), (other, fetched)) if commit}


def _trial_merge(git: Git, ours: str, theirs: str, base: str | None = None) -> merging.Merge | None:
    """Merge without leaving objects in the user's repository. Return None if git is too old."""
    objects = git("rev-parse", "--path-format=absolute", "--git-path", "objects")
    with suppress(GitError), tempfile.TemporaryDirectory(prefix="loopd-") as scratch:
        Path(scratch, "info").mkdir()
        Path(scratch, "info/alternates").write_text(f"{objects}\n", errors="surrogateescape")
        return merging.merge(git.with_env(GIT_OBJECT_DIRECTORY=scratch), ours, theirs, base)
    return None
