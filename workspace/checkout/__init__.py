"""Makes a checkout with a repository of its own.

This is the only way in which loopd makes one: for a run, for the base's check, for `prove_tests`,
for the clean check and for `doctor`.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loopd.workspace import files, links, remotes
from loopd.workspace.checkout import git_config, lfs, overlay, submodules
from loopd.workspace.checkout.git_dir import GitDir
from loopd.workspace.checkout.overlay import TreeChange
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
    empty_submodules: Collection[str] = (),
    changes: Sequence[TreeChange] = (),
) -> None:
    """Check the commit out in an empty folder, with its submodules, and with `changes` on top."""
    fetch(source, remote, commit)
    folder.mkdir(parents=True, exist_ok=True)
    GitDir(source, folder / ".git", settings).create(commit, branch)
    if changes:
        commit = overlay.commit(git_in(source, folder), changes)
    # Unlike `git checkout`, this runs no post-checkout hook, which may need what setup makes.
    git_in(source, folder)("read-tree", "--reset", "-u", "HEAD")
    fill_submodules(source, folder, commit, empty_submodules)


def fetch(source: Source, remote: str, commit: str) -> None:
    """Get those of the commit's files that the user's repository lacks."""
    source.fetch_missing_blobs(commit)
    lfs.fetch(source, remote, commit)


def git_in(source: Source, folder: Path) -> Git:
    """Return git in a checkout. Should that lose its .git, git finds no repository further up."""
    git = replace(source.git, cwd=folder, sandbox=source.sandbox, withheld=source.withheld)
    return git.with_env(GIT_CEILING_DIRECTORIES=str(folder.parent))


def submodule_folder(git: Git, path: str) -> Path | None:
    """Return the folder of a submodule of git's checkout, unless a link leads it elsewhere."""
    top = git.sandbox.checkout_of(git.cwd) if git.sandbox else git.cwd
    return links.folder(top, git.cwd / path)


def fill_submodules(
    source: Source, folder: Path, commit: str, empty_submodules: Collection[str] = ()
) -> None:
    """Fill each submodule of which the user has a copy, except those that are to stay empty."""
    git = git_in(source, folder)
    for submodule in submodules.of(git, folder, commit):
        place = submodule_folder(git, submodule.path)
        if not place or submodule.path in empty_submodules or os.path.lexists(place / ".git"):
            continue
        copy = submodules.users_copy(source, submodule)
        if copy and copy.git.commit_of(submodule.commit):
            make(copy, place, submodule.commit)
            git.attempt("submodule", "--quiet", "init", "--", submodule.path)
        elif copy:
            _clone_submodule(git, submodule.path)


def replace_broken_submodules(source: Source, folder: Path, commit: str, aside: Path) -> None:
    """Make each submodule again whose objects have gone with the user's copy.

    The old one is moved into `aside`.
    """
    git = git_in(source, folder)
    broken = [
        each.path
        for each in submodules.of(source.git, folder, commit)
        if (folder / each.path / ".git").exists()
        and git_in(source, folder / each.path).ask("status", "--porcelain") is None
    ]
    for path in filter(lambda path: submodule_folder(git, path), broken):
        old = tempfile.mkdtemp(prefix="old-submodule-", dir=aside)
        # The folder itself stays, or a crash would look like the submodule's deletion.
        for child in sorted((folder / path).iterdir(), key=lambda child: child.name == ".git"):
            shutil.move(child, old)
        fill_submodules(source, folder, commit)
        if not (folder / path / ".git").exists():
            _clone_submodule(git, path)


def disable_submodule_pushes(git: Git) -> None:
    """Make a push fail in every submodule, also in one that setup has cloned."""
    if (git.cwd / ".gitmodules").exists():
        script = 'for name in $(git remote); do git config "remote.$name.pushurl" "$NO_PUSH"; done'
        git.with_env(NO_PUSH=git_config.NO_PUSH).attempt(
            "submodule", "foreach", "--recursive", script
        )


def _clone_submodule(git: Git, path: str) -> None:
    """Get a submodule from its URL, in place of the user's copy. It stays empty on failure."""
    git = replace(git.online(), timeout=5 * remotes.NETWORK_TIMEOUT_SECONDS)
    with suppress(GitTimeout):
        result = git.attempt("submodule", "--quiet", "update", "--init", "--recursive", "--", path)
        if result.code == 0:
            return
    if submodule_folder(git, path):
        files.empty_folder(git.cwd / path)
