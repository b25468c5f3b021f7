"""Merges and rewrites commits in git's object store alone, so a crash leaves nothing half done."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from loopd.workspace.git import Git, GitError

TOO_OLD = "this needs git 2.38 or later, for `git merge-tree --write-tree`. Upgrade git"
# For commits that only carry a tree into a merge, in a repository that may have no identity.
_PLACEHOLDER_IDENTITY = {
    f"GIT_{who}_{what}": "loopd" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


UnionPaths = Callable[[list[str]], list[str]]
"""Returns those of the paths in which two additions at one place are both kept."""


class TreeEntry(NamedTuple):
    mode: str
    id: str


@dataclass(frozen=True)
class Merge:
    tree: str
    """The merged tree. Its files have conflict markers if there are conflicts."""
    conflicts: list[str]
    messages: str


def can_merge(git: Git) -> bool:
    return "--write-tree" in git.attempt("merge-tree", "-h").out + git.attempt("merge-tree").err


def merge(
    git: Git, ours: str, theirs: str, base: str | None = None, *, union: UnionPaths | None = None
) -> Merge:
    """Merge two commits. With `base`, only the changes from there to `theirs` are brought in."""
    if base:
        anonymous = git.with_env(**_PLACEHOLDER_IDENTITY)
        root = anonymous("commit-tree", "--no-gpg-sign", f"{base}^{{tree}}")
        ours, theirs = (
            anonymous("commit-tree", "--no-gpg-sign", "-p", root, f"{side}^{{tree}}")
            for side in (ours, theirs)
        )
    result = git.attempt("merge-tree", "--write-tree", "--name-only", "-z", ours, theirs)
    if result.code not in (0, 1) or not result.out:
        raise GitError(TOO_OLD if result.code == 129 else f"`git merge-tree` failed: {result.err}")
    listed, _, messages = result.out.partition("\0\0")
    tree, *paths = filter(None, listed.split("\0"))
    conflict_messages = [
        part.strip() for part in messages.split("\0") if part.startswith("CONFLICT")
    ]
    conflict_messages = [line for line in conflict_messages if ": " in line]
    if result.code == 1 and not paths:
        paths = ["(see git's message)"]
    return Merge(tree, paths, "\n".join(conflict_messages))


def commit(git: Git, tree: str, parents: Sequence[str], message: str) -> str:
    """Create a commit, which is signed if the user's commits are. As in a rebase, no hook runs."""
    signs = git.ask("config", "--type=bool", "commit.gpgSign") == "true"
    options = ["-S"] if signs else []
    options += [word for parent in parents for word in ("-p", parent)]
    return git("commit-tree", *options, tree, stdin=message)


def copy_commit(
    git: Git, original: str, tree: str, parents: Sequence[str], message: str | None = None
) -> str:
    """Create a commit with the author of another, and by default with its message too."""
    shown = git("log", "-1", "--date=raw", "--format=%an%x00%ae%x00%ad%x00%B", original)
    name, email, date, old_message = shown.split("\0", 3)
    author = git.with_env(GIT_AUTHOR_NAME=name, GIT_AUTHOR_EMAIL=email, GIT_AUTHOR_DATE=date)
    return commit(author, tree, parents, message or old_message)


def entries(git: Git, commit: str) -> dict[str, TreeEntry]:
    """Return each file of the commit, by its path."""
    listed = (entry.partition("\t") for entry in git.paths("ls-tree", "-r", "--full-tree", commit))
    return {path: TreeEntry(fields.split()[0], fields.split()[2]) for fields, _, path in listed}


def with_entries(git: Git, tree: str, changes: Mapping[str, TreeEntry | None]) -> str:
    """Return the tree with these files replaced. None removes a file."""
    removed = ("0", "0" * len(tree))
    lines = "".join(f"{' '.join(entry or removed)}\t{path}\0" for path, entry in changes.items())
    with tempfile.TemporaryDirectory(prefix="loopd-") as folder:
        scratch = git.with_env(GIT_INDEX_FILE=str(Path(folder, "index")))
        scratch = scratch.with_settings("core.splitIndex=false", "index.sparse=false")
        scratch("read-tree", tree)
        scratch("update-index", "-z", "--index-info", stdin=lines)
        return scratch("write-tree")
