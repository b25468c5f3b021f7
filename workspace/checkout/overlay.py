"""Puts some of a change's files on its base, as a commit that only one checkout has."""

from collections.abc import Sequence
from typing import NamedTuple

from loopd.workspace.git import Git

_SETTINGS = ("user.name=loopd", "user.email=loopd@localhost", "core.hooksPath=/dev/null")


class TreeChange(NamedTuple):
    """A path with its new mode and object. Both are all zeros if it is deleted."""

    path: str
    mode: str
    id: str

    @property
    def is_deletion(self) -> bool:
        return int(self.mode) == 0


def changes(git: Git, old: str, new: str) -> list[TreeChange]:
    """Return what differs between two commits. A rename is a deletion and an addition."""
    fields = git.paths("diff-tree", "-r", "--raw", "--no-renames", old, new)
    pairs = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
    return [TreeChange(path, mode, id) for (_, mode, _, id, _), path in pairs]


def commit(git: Git, overlay: Sequence[TreeChange]) -> str:
    """Commit the changes on HEAD, in a checkout that has no files yet. Return the new commit.

    They are committed since a gate may insist that `git status` shows nothing.
    """
    git = git.with_settings(*_SETTINGS)
    git("read-tree", "HEAD")
    entries = "".join(f"{each.mode} {each.id}\t{each.path}\0" for each in overlay)
    git("update-index", "-z", "--index-info", stdin=entries)
    made = git("commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "Add tests", git("write-tree"))
    git("update-ref", "HEAD", made)
    return made
