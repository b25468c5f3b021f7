"""Commits everything in a workspace, with the repository's hooks and signing."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from loopd.common.text import listing
from loopd.workspace import files, links
from loopd.workspace.git import GitError, GitTimeout
from loopd.workspace.workspace import Status, Workspace

_CONFLICT_MARKER = re.compile(rb"^(?:<{7,}|>{7,}) [0-9a-f]{40}", re.MULTILINE)
# An entry of `git status --porcelain=v2` for a submodule in which tracked files have changed.
_EDITED_SUBMODULE = re.compile(r"1 .. S.M")


@dataclass(frozen=True)
class Attempt:
    status: Status
    """The status of the workspace after the attempt."""
    refusal: str | None = None
    """Why the files cannot be committed as they are, for a coder to fix."""


def commit(workspace: Workspace, message: str, timeout: float) -> Attempt:
    """Commit all changes, or return why they cannot be committed.

    It tries twice, since a hook that reformats files fails once, or leaves changes behind.
    """
    git = workspace.git
    entries = git.paths("ls-files", "-v", "--cached", "--others", "--exclude-standard")
    unusual = [(entry[0], entry[2:]) for entry in entries if entry[0] != "H"]
    refusal = _index_problem(unusual)
    if refusal is None:
        _unhide_changes(workspace, unusual)
        refusal = _submodule_problem(workspace)
    if refusal:
        return Attempt(workspace.status(), refusal)
    # If all files are plainly tracked, git need not search every folder for new ones again.
    for which in ("--all" if unusual else "--update", "--all"):
        added = git("add", "--verbose", which)
        is_wanted = added or workspace.is_merging  # a merge may keep every file as it is
        if not is_wanted and git.ask("diff-index", "--cached", "--quiet", "HEAD") is not None:
            return Attempt(workspace.status())
        refusal = _commit_once(workspace, message, timeout)
        status = workspace.status()
        if not (refusal or status.dirty):
            break
    return Attempt(status, refusal)


def with_conflict_marks(workspace: Workspace, paths: Iterable[str]) -> list[str]:
    """Return the paths that contain conflict markers.

    Only markers that name a commit count, as those of loopd's own rebase do.
    """
    inside = (path for path in paths if links.inside(workspace.path, path))
    texts = {path: files.read_left_by_agent(workspace.path / path, 1 << 26) for path in inside}
    return [path for path, text in texts.items() if text and _CONFLICT_MARKER.search(text)]


def _index_problem(tagged: list[tuple[str, str]]) -> str | None:
    """Describe any files that the gate would see, but a commit would omit or get wrong.

    `tagged` has each path with its tag from `git ls-files -v`.
    """
    conflicts = sorted({path for tag, path in tagged if tag in "Mm"})
    if conflicts:
        return f"A merge has left conflicts in {listing(conflicts)}. Resolve them, or abort it."
    nested = [path for tag, path in tagged if tag == "?" and path.endswith("/")]
    if nested:
        return (
            f"{listing(nested)} contains a git repository of its own, so its files cannot be "
            "committed. Delete its .git, or add it with `git submodule add`."
        )
    return None


def _unhide_changes(workspace: Workspace, tagged: list[tuple[str, str]]) -> None:
    """Clear the index flags with which a commit would silently leave out a changed file."""
    hidden = "\0".join(path for tag, path in tagged if tag in "Ssh")
    if hidden:
        for flag in ("--no-assume-unchanged", "--no-skip-worktree"):
            workspace.git("update-index", flag, "-z", "--stdin", stdin=hidden)
    # A sparse checkout has removed these, which is not the same as deleting them.
    absent = [
        path for tag, path in tagged if tag in "Ss" and not os.path.lexists(workspace.path / path)
    ]
    if absent:
        workspace.git("checkout-index", "--index", "-z", "--stdin", stdin="\0".join(absent))


def _submodule_problem(workspace: Workspace) -> str | None:
    """Describe any changes inside submodules, which the gate would see and a commit would omit."""
    if not os.path.lexists(workspace.path / ".gitmodules"):
        return None
    entries = workspace.git.paths(
        "status", "--porcelain=v2", "--no-renames", "--ignore-submodules=untracked"
    )
    edited = [entry.split(" ", 8)[8] for entry in entries if _EDITED_SUBMODULE.match(entry)]
    if not edited:
        return None
    return (
        f"Files in the submodule {listing(edited)} were changed, and a commit here cannot "
        "include that. Undo those changes."
    )


def _commit_once(workspace: Workspace, message: str, timeout: float) -> str | None:
    git = replace(workspace.git.online(), timeout=timeout, give_up=workspace.give_up)
    try:
        result = git.attempt("commit", "-q", "--cleanup=whitespace", "-F-", stdin=message)
    except GitTimeout as error:
        signs = git.ask("config", "--type=bool", "commit.gpgSign") == "true"
        cause = (
            "Commit signing is on, and may be waiting for a passphrase: unlock the key"
            if signs
            else "A commit hook may hang: fix it or raise `commit_timeout`"
        )
        raise GitError(f"{error}. {cause}, then resume. The work is kept.") from None
    # Git exits with 1 when a hook refuses, and with 128 when it fails by itself.
    if result.code not in (0, 1):
        raise GitError(f"`git commit` failed, and the work is kept: {result.err}")
    return None if result.code == 0 else f"A git hook said:\n{result.err or '(nothing)'}"
