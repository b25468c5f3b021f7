"""A plain copy of a commit for a reviewer: no .git, and no ignored files."""

import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.git import Git


class Export:
    """It has an index of its own, so a further round writes only the files that changed.

    `git archive` would not do: `export-ignore` would let a coder hide files from the review.
    """

    def __init__(self, git: Git, worktree: Path, folder: Path) -> None:
        self.path, self._git, self._worktree = folder / "code", git, worktree
        self._index, self._intact = folder / "index", folder / "intact"

    def update(self, commit: str) -> None:
        if not (self._intact.exists() and self.path.is_dir()):
            files.empty_folder(self.path)
            self._index.unlink(missing_ok=True)
            self._index.with_suffix(".lock").unlink(missing_ok=True)
        self._intact.unlink(missing_ok=True)
        git = self._git.with_env(GIT_INDEX_FILE=str(self._index), GIT_WORK_TREE=str(self.path))
        git("read-tree", "--reset", "-u", "--no-sparse-checkout", commit)

    def mark_intact(self) -> None:
        """Say that the reviewer left it as it was, so that the next round may build on it."""
        self._intact.touch()

    def fingerprint(self) -> str:
        """Changes with the name, mode, size or time of any file, here or in the worktree."""
        digest, roots = hashlib.sha256(), (self.path, self._worktree)
        for folder, names in _listing(os.fsencode(self.path)):
            here, there = (_states(bytes(root) + folder, names) for root in roots)
            entries = zip(names, here, there, strict=True)
            digest.update(b"".join([b"%s/%s%s%s" % (folder, *entry) for entry in entries]))
        return digest.hexdigest()


def _listing(root: bytes) -> Iterator[tuple[bytes, list[bytes]]]:
    """Each folder and its names, the first of which is empty and stands for the folder itself."""
    for folder, folders, names in os.walk(root):
        folders.sort()
        yield folder[len(root) :], [b"", *sorted(names), *folders]


def _states(folder: bytes, names: list[bytes]) -> list[bytes]:
    """By a descriptor, the kernel need not follow the folder's path again for each file."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return [_state(b"%s/%s" % (folder, name)) for name in names]
    try:
        return [_state(name or folder + b"/", descriptor) for name in names]
    finally:
        os.close(descriptor)


def _state(path: bytes, folder: int | None = None) -> bytes:
    try:
        info = os.lstat(path, dir_fd=folder)
    except OSError:
        return b"\0missing"
    if stat.S_ISDIR(info.st_mode):  # a folder's time moves with its ignored files
        return b"\0%d" % info.st_mode
    return b"\0%d %d %d" % (info.st_mode, info.st_size, info.st_mtime_ns)
