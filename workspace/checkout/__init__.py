"""Makes a checkout with a repository of its own.

This is the only way in which loopd makes one: for a run, for the base's check, for the clean check
and for `doctor`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loopd.workspace import files, remotes
from loopd.workspace.checkout import lfs, submodules
from loopd.workspace.checkout.git_dir import GitDir
from loopd.workspace.checkout.source import Setting, Source
from loopd.workspace.git import Git, GitTimeout


def make(
    source: Source,
    folder: Path,
    commit: str,
    *,
    branch: str | None = None,
    remote: str = "origin",
    settings: Sequence[Setting] = (),
) -> list[str]:
    """Check the commit out in an empty folder, and return the submodules that stay empty."""
    folder.mkdir(parents=True, exist_ok=True)
    source.fetch_missing_blobs(commit)
    lfs.fetch(source, remote, commit)
    GitDir(source, folder / ".git", settings).create(commit, branch)
    # Unlike `git checkout`, this runs no post-checkout hook, which may need what setup makes.
    git_in(source, folder)("read-tree", "--reset", "-u", "HEAD")
    return fill_submodules(source, folder, commit)


def git_in(source: Source, folder: Path) -> Git:
    """Return git in a checkout. Should that lose its .git, git finds no repository further up."""
    return replace(source.git, cwd=folder).with_env(GIT_CEILING_DIRECTORIES=str(folder.parent))


def fill_submodules(source: Source, folder: Path, commit: str) -> list[str]:
    """Fill each empty submodule of which the user has a copy, and return the others."""
    git, empty = git_in(source, folder), []
    for submodule in submodules.of(git, folder, commit):
        place = folder / submodule.path
        if (place / ".git").exists():
            continue
        copy = submodules.users_copy(source, submodule)
        if copy and copy.git.commit_of(submodule.commit):
            make(copy, place, submodule.commit)
            git.attempt("submodule", "--quiet", "init", "--", submodule.path)
        elif copy:
            _clone_submodule(git, submodule.path)
        if not (place / ".git").exists():
            empty.append(submodule.path)
    return empty


def _clone_submodule(git: Git, path: str) -> None:
    """Get a submodule from its URL, since the user's copy is too old. It stays empty on failure."""
    git = replace(git, timeout=5 * remotes.NETWORK_TIMEOUT_SECONDS)
    with suppress(GitTimeout):
        result = git.attempt("submodule", "--quiet", "update", "--init", "--recursive", "--", path)
        if result.code == 0:
            return
    files.empty_folder(git.cwd / path)
