"""Finds out whether a change has landed on a branch, and whether it was reverted there since."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from loopd.workspace import patches
from loopd.workspace.git import Git, GitError
from loopd.workspace.merging import Merge, UnionPaths, changed_lines, merge, scratch_objects
from loopd.workspace.merging.changed_lines import ChangedLines, Commit

# As `git revert` and GitLab write it.
_REVERTS = re.compile(r"This reverts commit ([0-9a-f]{7,})")
_SAYS_REVERT = re.compile(r"\W*revert", re.IGNORECASE)


def trial_merge(
    git: Git, ours: str, theirs: str, base: str | None = None, *, union: UnionPaths | None = None
) -> Merge | None:
    """Merge without leaving objects in the user's repository. Return None if git is too old."""
    with suppress(GitError), scratch_objects(git) as scratch:
        return merge(scratch, ours, theirs, base, union=union)
    return None


class Landing:
    """What has become of the change from `base` to `head` in the history of `target`."""

    def __init__(self, git: Git, base: str, head: str, target: str) -> None:
        self._git, self._target = git, target
        self._head = git.commit_of(head) or head
        merge_base = git.ask("merge-base", head, target)
        self._is_ancestor = merge_base == self._head
        # Commits that the branch has merged from the target are not its change.
        if merge_base and not self._is_ancestor and git.is_ancestor(base, merge_base):
            base = merge_base
        self._base = base
        self._paths = git.changed_paths(base, head)[: patches.MAX_PATHS]

    def is_merged(self) -> bool:
        arrivals = self.arrivals()
        return bool(arrivals) and not self.is_reverted(arrivals)

    def arrivals(self) -> set[str]:
        """Return the commits with which the change has arrived, if it ever has."""
        if not self._paths:
            return set()
        if self._is_ancestor:
            return {self._head}
        if not self._later:
            return set()
        return self._with_same_patch() or self._with_same_lines()

    def is_reverted(self, arrivals: Iterable[str]) -> bool:
        """Return whether a later commit has undone the change, and none has brought it back."""
        arrived = set(arrivals)
        # What brought all of the change, alone or with others, and what brought a part of it.
        carriers, parts = [self._lines], {commit.id for commit in self._own}
        reverts: list[Commit] = []
        for commit in self._later:
            is_merge = len(commit.parents) > 1
            is_copy = any(commit.lines == own.lines for own in self._own)
            restores = commit.id in arrived or commit.lines.includes(self._lines)
            cancelled = [
                revert
                for revert in reverts
                if (restores or self._undoes(commit, [revert.lines], {revert.id}))
                and self._git.is_ancestor(revert.id, commit.parents[0])
            ]
            if restores or cancelled or (is_merge and self._brings_head(commit)):
                reverts = [revert for revert in reverts if revert not in cancelled]
                carriers.append(commit.lines)
                parts.add(commit.id)
            elif is_copy and not _names(commit, parts):
                parts.add(commit.id)
            elif not is_merge and self._undoes(commit, carriers, parts):
                reverts.append(commit)
            elif any(commit.message == own.message for own in self._own):  # rebased with conflicts
                parts.add(commit.id)
        return bool(reverts) and not self._has_change(self._target)

    @cached_property
    def _lines(self) -> ChangedLines:
        return changed_lines.between(self._git, self._base, self._head, self._paths)

    @cached_property
    def _own(self) -> list[Commit]:
        revisions = ["--first-parent", self._head, f"^{self._base}"]
        return changed_lines.of_commits(self._git, revisions, self._paths)

    @cached_property
    def _later(self) -> list[Commit]:
        return changed_lines.of_commits(self._git, [self._target, f"^{self._head}"], self._paths)

    @cached_property
    def _with_head(self) -> set[str]:
        later = self._git("rev-list", "--ancestry-path", self._target, f"^{self._head}")
        return {self._head, *later.split()}

    def _brings_head(self, commit: Commit) -> bool:
        return commit.id in self._with_head and commit.parents[0] not in self._with_head

    def _with_same_patch(self) -> set[str]:
        """Return the squashed commit, or else the last of the rebased ones."""
        git, head, target = self._git, self._head, self._target
        landed = patches.of_commits(git, [target, f"^{head}"], self._paths)
        whole = patches.of_ranges(git, [(self._base, head)]).get(head)
        squashed = {commit for commit, patch in landed.items() if patch == whole}
        if squashed:
            return squashed
        own = set(patches.of_commits(git, [head, f"^{self._base}", f"^{target}"], []).values())
        if not own or not own <= set(landed.values()):
            return set()
        return {next(commit for commit, patch in landed.items() if patch in own)}

    def _with_same_lines(self) -> set[str]:
        """Return the commit by which all of the lines have arrived, as among other changes."""
        seen = ChangedLines()
        for commit in self._later:
            seen.added.update(commit.lines.added)
            seen.removed.update(commit.lines.removed)
            if seen.includes(self._lines):
                if self._has_change(commit.id):
                    return {commit.id}
                break
        return {self._target} if self._has_change(self._target) else set()

    def _has_change(self, commit: str) -> bool:
        """Return whether merging the change would add nothing, not even beside others' lines."""
        merged = trial_merge(self._git, commit, self._head, self._base, union=list)
        return bool(merged and not merged.conflicts and merged.tree == self._git.tree_of(commit))

    def _undoes(self, commit: Commit, changes: list[ChangedLines], ids: set[str]) -> bool:
        """Return whether the commit reverts one of these changes or commits.

        An edit or a move also removes the lines that a change added, but it writes new ones.
        """
        if _names(commit, ids):
            return True
        if not any(commit.lines.includes(change.inverse()) for change in changes):
            return False
        return bool(_SAYS_REVERT.match(commit.message)) or self._only_brings_back(commit)

    def _only_brings_back(self, commit: Commit) -> bool:
        git, parent = self._git, commit.parents[0]
        new = set(changed_lines.between(git, parent, commit.id).added)
        paths = git.changed_paths(parent, commit.id)
        earlier = changed_lines.of_commits(
            git, [parent, f"^{self._base}"], paths if len(paths) <= patches.MAX_PATHS else []
        )
        return not new.difference(*(each.lines.removed for each in earlier))


def _names(commit: Commit, ids: set[str]) -> bool:
    """Return whether the commit's message says that it reverts one of these commits."""
    return any(id.startswith(named) for named in _REVERTS.findall(commit.message) for id in ids)
