"""Commits all that is in a worktree, with the repository's hooks and signing."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from loopd.common.text import listing
from loopd.workspace import files
from loopd.workspace.git import GitError, GitTimeout
from loopd.workspace.worktree import Status, Worktree

_MARK = re.compile(rb"^(?:<{7,}|>{7,}) [0-9a-f]{40}", re.MULTILINE)


@dataclass(frozen=True)
class Attempt:
    status: Status
    """Of the worktree afterwards."""
    refusal: str | None = None
    """Why the files cannot be committed as they are, for a coder to mend."""


def commit(worktree: Worktree, message: str, timeout: float) -> Attempt:
    """It tries twice, since a hook that reformats files fails once, or leaves changes behind."""
    git = worktree.git
    entries = git.paths("ls-files", "-v", "--cached", "--others", "--exclude-standard")
    unusual = [(entry[0], entry[2:]) for entry in entries if entry[0] != "H"]
    if refusal := _obstacle(worktree, unusual):
        return Attempt(worktree.status(), refusal)
    # If all files are plainly tracked, git need not search every folder for new ones again.
    for which in ("--all" if unusual else "--update", "--all"):
        added = git("add", "--verbose", which)
        if not added and git.ask("diff-index", "--cached", "--quiet", "HEAD") is not None:
            return Attempt(worktree.status())
        refusal = _commit_once(worktree, message, timeout)
        status = worktree.status()
        if not (refusal or status.dirty):
            break
    return Attempt(status, refusal)


def with_conflict_marks(worktree: Worktree, paths: Iterable[str]) -> list[str]:
    """Only the marks that name a commit, as those of a replay do."""
    texts = {path: files.read_left_by_agent(worktree.path / path, 1 << 26) for path in paths}
    return [path for path, text in texts.items() if text and _MARK.search(text)]


def _obstacle(worktree: Worktree, tagged: list[tuple[str, str]]) -> str | None:
    """What the gate would see, and a commit would silently leave out or get wrong."""
    git = worktree.git
    if conflicts := sorted({path for tag, path in tagged if tag in "Mm"}):
        return f"A merge has left conflicts in {listing(conflicts)}. Resolve them, or abort it."
    if nested := [path for tag, path in tagged if tag == "?" and path.endswith("/")]:
        return (
            f"{listing(nested)} holds a git repository of its own, so its files cannot be "
            "committed. Delete its .git, or add it with `git submodule add`."
        )
    if hidden := "\0".join(path for tag, path in tagged if tag in "Ssh"):
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            git("update-index", flag, "-z", "--stdin", stdin=hidden)
    if os.path.lexists(worktree.path / ".gitmodules"):
        entries = git.paths(
            "status", "--porcelain=v2", "--no-renames", "--ignore-submodules=untracked"
        )
        if edited := [e.split(" ", 8)[8] for e in entries if e[0] == "1" and e[5] + e[7] == "SM"]:
            return (
                f"Files in the submodule {listing(edited)} were changed, and a commit here cannot "
                "hold that. Undo those changes."
            )
    return None


def _commit_once(worktree: Worktree, message: str, timeout: float) -> str | None:
    git = replace(worktree.git, timeout=timeout, give_up=worktree.give_up)
    try:
        result = git.attempt("commit", "-q", "--cleanup=whitespace", "-F-", stdin=message)
    except GitTimeout as error:
        signs = git.ask("config", "--type=bool", "commit.gpgSign") == "true"
        cause = (
            "Commit signing is on, and may be waiting for a passphrase: unlock the key"
            if signs
            else "A commit hook may hang: mend it or raise `commit_timeout`"
        )
        raise GitError(f"{error}. {cause}, then resume. The work is kept.") from None
    # Git exits with 1 when a hook says no, and with 128 when it fails by itself.
    if result.code not in (0, 1):
        raise GitError(f"`git commit` failed, and the work is kept: {result.err}")
    return None if result.code == 0 else f"A git hook said:\n{result.err or '(nothing)'}"
