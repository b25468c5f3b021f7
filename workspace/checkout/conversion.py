"""Detaches a run's checkout from the user's repository. Release 0.1.0 made linked worktrees."""

import os
from dataclasses import replace
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.checkout import submodules
from loopd.workspace.git import Git, GitError


def is_linked(folder: Path) -> bool:
    return (folder / ".git").is_file()


def checked_out_commit(git: Git, entry: Path) -> str | None:
    """Return the commit that a linked worktree's files come from, if git can still tell.

    That is not HEAD if its branch was moved from outside.
    """
    if any(entry.glob("rebase-*")):
        raise GitError(f"a rebase is under way in {git.cwd}. Finish or abort it, then resume.")
    head = git.commit_of("HEAD")
    last = git.ask("log", "--walk-reflogs", "-1", "--format=%H", "HEAD")
    return last if head and last and not git.is_ancestor(head, last) else head


def embed_submodules(git: Git) -> None:
    """Move each submodule's repository out of the worktree's entry, into its own folder."""
    for submodule in submodules.of(git, git.cwd, "HEAD"):
        inner = replace(git, cwd=git.cwd / submodule.path)
        link = inner.cwd / ".git"
        moving = link.with_name(".git-moving")
        if link.is_file():
            embed_submodules(inner)
            stored = inner.cwd / os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").strip()
            git.attempt("config", f"--file={stored / 'config'}", "--unset", "core.worktree")
            files.copy(stored, moving)
            link.unlink()
        if moving.exists():
            moving.rename(link)


def entry_of(common_dir: Path, folder: Path) -> Path:
    """Return the folder in which the user's repository keeps a linked worktree's state."""
    return common_dir / "worktrees" / folder.name
