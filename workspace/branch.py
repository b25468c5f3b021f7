"""A run's branch. The worktree has it checked out, except while the run is stopped.

Then the user may commit on the branch, or in the worktree. Neither is ever undone.
"""

import shlex
from dataclasses import replace

from loopd.common.text import listing
from loopd.workspace.git import GitError
from loopd.workspace.worktree import Status, Worktree


class Branch:
    def __init__(self, worktree: Worktree, name: str) -> None:
        self.worktree, self.name, self.ref = worktree, name, f"refs/heads/{name}"

    def tip(self) -> str | None:
        return self.worktree.repository_git.commit_of(self.ref)

    def create(self, commit: str) -> str:
        """Make the branch if it is missing, and return its tip.

        The run's `start` ref tells our branch from someone else's of the same name.
        """
        git, tip = self.worktree.repository_git, self.tip()
        ours = git.commit_of(f"refs/loopd/{self.worktree.run_id}/start")
        if tip and not ours:
            raise GitError(f"someone else has made the branch {self.name}. Rename it, then resume.")
        if not ours:
            self.worktree.save_ref("start", commit)
        if not tip:
            git("update-ref", "-m", "loopd: create", self.ref, commit, "")
        return tip or commit

    def refuse_if_checked_out_elsewhere(self) -> None:
        for path in self.worktree.repository.checkouts_of(self.name):
            if path.resolve() != self.worktree.path.resolve():
                raise GitError(
                    f"the branch {self.name} is checked out in {path}. Leave it there with "
                    f"`git -C {shlex.quote(str(path))} switch --detach`, then resume."
                )

    def take(self, known: str) -> Status:
        """Put the worktree on the branch, with all that was committed since `known`."""
        git, status = self.worktree.git, self.worktree.status()
        if status.branch == self.name and status.head == known:
            return status
        if self.is_rebasing():
            raise GitError(f"a rebase is under way in {self.worktree.path}. Finish or abort it.")
        if status.branch != self.name:
            self.refuse_if_checked_out_elsewhere()
        here, tip = self._checked_out(status, known), self.tip()
        if status.branch == self.name and here == tip:
            return status
        if here != tip:
            self._reconcile(here, tip, known)
        git("symbolic-ref", "-m", "loopd: take the branch", "HEAD", self.ref)
        return replace(status, branch=self.name) if status.head == tip else self.worktree.status()

    def release(self, known: str) -> None:
        """Detach the worktree's HEAD, so that the user can check the branch out."""
        status = self.worktree.status()
        if status.branch == self.name:
            here = self._checked_out(status, known)
            self.worktree.git(
                "update-ref", "--no-deref", "-m", "loopd: release the branch", "HEAD", here
            )

    def abort_rebase(self, keep_as: str) -> None:
        """Go back to before a rebase that was left half done. A ref keeps the state it was in."""
        worktree = self.worktree
        worktree.save_tree(keep_as, worktree.snapshot(), "HEAD", "An unfinished rebase")
        worktree.git(
            "am" if (worktree.git_dir / "rebase-apply/applying").exists() else "rebase", "--abort"
        )

    def is_rebasing(self) -> bool:
        return any(
            (self.worktree.git_dir / f"rebase-{kind}").is_dir() for kind in ("merge", "apply")
        )

    def moved_after(self, time_ns: int) -> bool:
        """Return whether the branch or HEAD may have moved after that time, by their reflogs."""
        logs = (self.worktree.git_dir / "logs/HEAD", self.worktree.common_dir / "logs" / self.ref)
        times = [log.stat().st_mtime_ns for log in logs if log.exists()]
        return not times or max(times) > time_ns

    def undo_commits(self, known: str, before_ns: int, keep_as: str) -> bool:
        """Move commits made in the worktree before a time into a ref. Return whether any were."""
        status = self.worktree.status()
        if self._checked_out(status, known) == known or self.moved_after(before_ns):
            return False
        self.worktree.save_ref(keep_as, status.head)
        # HEAD may be on one of the user's branches by now, which must not move.
        moving = ("HEAD",) if status.branch == self.name else ("--no-deref", "HEAD")
        self.worktree.git("update-ref", "-m", "loopd: restore", *moving, known)
        return True

    def _checked_out(self, status: Status, known: str) -> str:
        """Return the commit that the files come from.

        That is not HEAD if the branch was moved from outside the worktree.
        """
        if status.head == "(initial)":  # the branch was deleted
            return known
        if status.head == known or status.branch != self.name:
            return status.head
        git = self.worktree.git
        last = git.ask("log", "--walk-reflogs", "-1", "--format=%H", "HEAD")
        return last if last and not git.is_ancestor(status.head, last) else status.head

    def _reconcile(self, here: str, tip: str | None, known: str) -> None:
        """Bring the worktree's commit and the branch's tip together, whichever is ahead."""
        git = self.worktree.git
        if tip and (here == known or git.is_ancestor(here, tip)):
            self._catch_up(here, tip)
        elif tip in (None, known) or git.is_ancestor(tip, here):
            git("update-ref", "-m", "loopd: adopt", self.ref, here, tip or "")
        else:
            raise GitError(
                f"both the branch {self.name} and the worktree have new commits. Join them with "
                f"`git -C {shlex.quote(str(self.worktree.path))} rebase {self.name}`, then resume."
            )

    def _catch_up(self, old: str, new: str) -> None:
        """Bring the files from one commit to another, and keep what is uncommitted."""
        edited = self.worktree.snapshot()
        with self.worktree.scratch_index() as scratch:
            scratch("read-tree", edited)
            scratch("read-tree", "-i", "-m", "--aggressive", old, edited, new)
            clashes = sorted({e.partition("\t")[2] for e in scratch.paths("ls-files", "-u")})
            if clashes:
                take = ["git", "-C", str(self.worktree.path), "restore", f"--source={self.name}"]
                raise GitError(
                    f"new commits on {self.name} and uncommitted work in the worktree both change "
                    f"{listing(clashes)}. Save what you need from the worktree, take the branch's "
                    f"version with `{shlex.join([*take, '--', *clashes])}`, then resume."
                )
            merged = scratch("write-tree")
        self.worktree.git("add", "--all")
        self.worktree.git("read-tree", "--reset", "-u", merged)
