"""A run's branch, which exists twice: in the run's own repository, and in the user's.

The user may commit on either. Neither commit is ever undone.
"""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from loopd.common.text import listing
from loopd.workspace import checkout, files, imports
from loopd.workspace.git import GitError
from loopd.workspace.workspace import NO_COMMIT, Status, Workspace

# In a larger file, git finds a ref sooner than a search of the text does.
_MAX_PACKED_BYTES = 1 << 20


@dataclass(frozen=True)
class _UsersBranch:
    tip: str | None
    held_at: str | None
    """Where loopd has had to leave the branch, if it could not move it to the run's last commit."""
    is_checked_out: bool
    is_ours: bool
    """Whether the run has its `start` ref, which tells its branch from someone else's."""


class Branch:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self.workspace, self.name, self.ref = workspace, name, f"refs/heads/{name}"
        self._held_ref, self._start_ref = workspace.ref("held"), workspace.ref("start")

    def tip(self) -> str | None:
        """Return the branch's commit in the user's repository."""
        return self.workspace.repository_git.commit_of(self.ref)

    def is_at(self, commit: str) -> bool:
        """Return whether the user's copy of the branch is at the commit."""
        return self._is_surely_at(commit) or self.tip() == commit

    def create(self, commit: str) -> str:
        """Make the branch in the user's repository if it is missing, and return its tip."""
        workspace, theirs = self.workspace, self._read()
        if theirs.tip and not theirs.is_ours:
            raise GitError(f"someone else has made the branch {self.name}. Rename it, then resume.")
        if not theirs.is_ours:
            workspace.save_ref("start", commit)
        if not theirs.tip:
            imports.update_refs(workspace.source, self._move(theirs, commit))
        return theirs.tip or commit

    def advance(self, known: str, commit: str, *also: str) -> None:
        """Move the user's branch from `known` to the commit, in one transaction with `also`.

        It stays where it is while they have it checked out, or if they have just moved it.
        """
        if not also and self._is_surely_at(commit):
            return
        theirs, git = self._read(), self.workspace.repository_git
        expected = theirs.held_at or known
        untouched = theirs.tip in (None, expected, commit) or git.is_ancestor(
            f"{theirs.tip}", commit
        )
        in_use = theirs.is_checked_out or self.workspace.source.is_being_rebased(self.name)
        if theirs.tip == commit or (untouched and not in_use):
            commands = self._move(theirs, commit)
        else:
            commands = [f"update {self._held_ref} {(untouched and theirs.tip) or expected}"]
        if commands or also:
            imports.update_refs(self.workspace.source, [*commands, *also])

    def has_other_commit(self, known: str, next: str) -> bool:
        """Return whether the user has moved their copy to neither of two commits of the run's."""
        theirs = self._read()
        return theirs.tip not in (None, theirs.held_at or known, next)

    def check_out(self, commit: str, tree: str) -> None:
        """Put the workspace's branch at a commit, and replace all its files with the tree's."""
        workspace = self.workspace
        workspace.git("add", "--all")
        workspace.git("read-tree", "--reset", "-u", tree)
        if (workspace.path / ".gitmodules").exists():  # or they would look changed
            checkout.fill_submodules(workspace.source, workspace.path, tree)
            workspace.git.online().attempt("submodule", "--quiet", "update", "--recursive")
        files.sync_filesystem(workspace.path)
        workspace.git("update-ref", "-m", "loopd: move the branch", self.ref, commit)

    def refuse_if_checked_out_elsewhere(self) -> None:
        for path in self.workspace.repository.checkouts_of(self.name):
            if path.resolve() != self.workspace.path.resolve():
                raise GitError(
                    f"the branch {self.name} is checked out in {path}. Leave it there with "
                    f"`git -C {shlex.quote(str(path))} switch --detach`, then resume."
                )

    def take(self, known: str, status: Status, check: Callable[[str], None]) -> Status:
        """Put the workspace on the branch, with all that was committed there since `known`.

        `check` gets the tip of the user's copy if they have moved that, and may raise.
        """
        status = self.attach(known, status)
        if self._is_surely_at(known):
            return status
        theirs = self._read()
        here, tip, expected = status.head, theirs.tip, theirs.held_at or known
        git = self.workspace.git
        if tip is None or tip == expected:
            if here == known and tip is None:
                self.create(known)
            elif here == known and theirs.held_at:
                self.advance(known, known)
            return status
        check(tip)
        if here == tip:
            if theirs.held_at:
                self.advance(known, tip)
            return status
        if here == expected or git.is_ancestor(here, tip):
            self._catch_up(here, tip)
            return self.workspace.status()
        if git.is_ancestor(tip, here):
            return status
        raise GitError(
            f"both the branch {self.name} and the workspace have new commits. Join them with "
            f"`git -C {shlex.quote(str(self.workspace.path))} rebase --autostash {tip[:12]}`, "
            "then resume."
        )

    def attach(self, known: str, status: Status) -> Status:
        """Put the workspace's HEAD back on the branch, which moves to wherever HEAD was."""
        if status.branch == self.name and status.head != NO_COMMIT:
            return status
        if self.is_rebasing():
            raise GitError(f"a rebase is under way in {self.workspace.path}. Finish or abort it.")
        git = self.workspace.git
        git("update-ref", self.ref, known if status.head == NO_COMMIT else status.head)
        git("symbolic-ref", "-m", "loopd: back to the branch", "HEAD", self.ref)
        if status.head == NO_COMMIT:
            return self.workspace.status()
        return replace(status, branch=self.name)

    def abort_rebase(self, keep_as: str) -> None:
        """Go back to before a rebase that was left half done. A ref keeps the state it was in."""
        workspace = self.workspace
        commit = workspace.commit_snapshot("HEAD", "An unfinished rebase")
        workspace.git("update-ref", workspace.ref(keep_as), commit)
        is_am = (workspace.git_dir.path / "rebase-apply/applying").exists()
        workspace.git("am" if is_am else "rebase", "--abort")

    def is_rebasing(self) -> bool:
        return any(self.workspace.git_dir.path.glob("rebase-*"))

    def undo_commits(self, known: str, before_ns: float, keep_as: str) -> bool:
        """Move commits made in the workspace before a time into a ref. Return whether any were."""
        workspace = self.workspace
        head, log = workspace.status().head, workspace.git_dir.path / "logs/HEAD"
        if head in (known, NO_COMMIT) or not log.exists() or log.stat().st_mtime_ns > before_ns:
            return False
        workspace.git("update-ref", workspace.ref(keep_as), head)
        workspace.git("update-ref", "-m", "loopd: restore", "HEAD", known)
        return True

    def _is_surely_at(self, commit: str) -> bool:
        """Return whether git's files show the user's copy at the commit, and not held.

        That is so around nearly every step, and takes no process. In any other case, ask git.
        """
        folder = self.workspace.source.common_dir
        if files.read_left_by_agent(folder / self.ref, 100) != f"{commit}\n".encode():
            return False
        if (folder / self._held_ref).exists():  # first, since `git gc` packs it and then deletes it
            return False
        path = folder / "packed-refs"
        packed = files.read_left_by_agent(path, _MAX_PACKED_BYTES)
        if packed is None:
            return not path.exists()
        return len(packed) < _MAX_PACKED_BYTES and self._held_ref.encode() not in packed

    def _read(self) -> _UsersBranch:
        fields = "--format=%(refname) %(objectname) %(worktreepath)%00"
        names = (self.ref, self._held_ref, self._start_ref)
        listed = self.workspace.repository_git("for-each-ref", fields, *names)
        rows = (line.lstrip("\n").split(" ", 2) for line in listed.split("\0") if line)
        refs = {name: (commit, place) for name, commit, place in rows}
        tip, place = refs.get(self.ref, (None, ""))
        held_at = refs.get(self._held_ref, [None])[0]
        return _UsersBranch(tip, held_at, bool(place), self._start_ref in refs)

    def _move(self, theirs: _UsersBranch, commit: str) -> list[str]:
        """Return the commands that move the user's branch, and fail if it has moved meanwhile."""
        commands = [f"delete {self._held_ref}"] if theirs.held_at else []
        if theirs.tip is None:
            commands.append(f"create {self.ref} {commit}")
        elif theirs.tip != commit:
            commands.append(f"update {self.ref} {commit} {theirs.tip}")
        return commands

    def _catch_up(self, old: str, new: str) -> None:
        """Bring the workspace from one commit to another, and keep what is uncommitted."""
        workspace, edited = self.workspace, self.workspace.snapshot()
        workspace.source.fetch_missing_blobs(new)
        with workspace.scratch_index() as scratch:
            scratch("read-tree", edited)
            scratch("read-tree", "-i", "-m", "--aggressive", old, edited, new)
            clashes = sorted({e.partition("\t")[2] for e in scratch.paths("ls-files", "-u")})
            if clashes:
                take = ["git", "-C", str(workspace.path), "restore", f"--source={new[:12]}"]
                raise GitError(
                    f"new commits on {self.name} and uncommitted work in the workspace both change "
                    f"{listing(clashes)}. Save what you need from the workspace, take the branch's "
                    f"version with `{shlex.join([*take, '--', *clashes])}`, then resume."
                )
            merged = scratch("write-tree")
        self.check_out(new, merged)
