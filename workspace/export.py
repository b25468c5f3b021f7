"""Exports a commit for a reviewer, with no .git and no ignored files."""

import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from loopd.workspace import checkout, files, links
from loopd.workspace.checkout import submodules
from loopd.workspace.checkout.git_dir import GitDir
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import Git
from loopd.workspace.workspace import EXPORTS_GIT


class Export:
    """A plain copy of a commit, with its own index so that a later round writes only changes.

    `git archive` is not used, because `export-ignore` would let a coder hide files from the review.
    """

    def __init__(self, source: Source, git: Git, workspace: Path, folder: Path) -> None:
        self.path, self._git, self._workspace = folder / "code", git, workspace
        self._source, self._intact = source, folder / "intact"
        # Git may write this folder, so nothing else is in it.
        self._scratch = folder.parent / EXPORTS_GIT

    def update(self, commit: str) -> None:
        if not (self._intact.exists() and self.path.is_dir() and self._scratch.is_dir()):
            files.empty_folder(self.path)
            files.empty_folder(self._scratch)
        self._intact.unlink(missing_ok=True)
        self._write(self._source, self._git, commit, self.path, self._scratch / "index")

    def _write(self, source: Source, git: Git, commit: str, folder: Path, index: Path) -> None:
        """Write a commit's files, and those of each submodule that is filled somewhere."""
        with self._in_sandbox(source, git, commit) as writer:
            writer = writer.writing(self.path, self._scratch)
            writer = writer.with_env(GIT_INDEX_FILE=str(index), GIT_WORK_TREE=str(folder))
            writer("read-tree", "--reset", "-u", "--no-sparse-checkout", commit)
        for submodule in submodules.of(git, folder, commit):
            place = links.folder(self.path, folder / submodule.path)
            if not place:
                continue
            files.empty_folder(place)
            copy = submodules.users_copy(source, submodule)
            filled = replace(git, cwd=git.cwd / submodule.path)
            inner = filled if (filled.cwd / ".git").exists() else copy and copy.git
            if inner and inner.commit_of(submodule.commit):
                own_index = self._scratch / f"index-{uuid.uuid4().hex}"
                self._write(copy or source, inner, submodule.commit, place, own_index)
                files.remove(own_index)

    @contextmanager
    def _in_sandbox(self, source: Source, git: Git, commit: str) -> Iterator[Git]:
        """Yield git in the sandbox, if the run has one. A filter may run the commit's code."""
        if git.sandbox or not source.sandbox:
            yield git
            return
        folder = files.empty_folder(self._scratch / "repository")
        checkout.fetch(source, "origin", commit)
        GitDir(source, folder / ".git").create(commit, None)
        yield checkout.git_in(source, folder)
        files.remove(folder)

    def mark_intact(self) -> None:
        """Record that the reviewer changed nothing, so that the next round may reuse the copy."""
        self._intact.touch()

    def fingerprint(self) -> str:
        """Return a hash of each file's name, mode, size and time, here and in the workspace."""
        digest, roots = hashlib.sha256(), (self.path, self._workspace)
        for folder, names in _walk(os.fsencode(self.path)):
            in_export, in_workspace = (_stat_all(bytes(root) + folder, names) for root in roots)
            entries = zip(names, in_export, in_workspace, strict=True)
            digest.update(b"".join([b"%s/%s%s%s" % (folder, *entry) for entry in entries]))
        return digest.hexdigest()


def _walk(root: bytes) -> Iterator[tuple[bytes, list[bytes]]]:
    """Yield each folder with its names. The first name is empty, and means the folder itself."""
    for folder, folders, names in os.walk(root):
        folders.sort()
        yield folder[len(root) :], [b"", *sorted(names), *folders]


def _stat_all(folder: bytes, names: list[bytes]) -> list[bytes]:
    """Return the metadata of each name. A descriptor saves resolving the folder for each."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return [_stat(b"%s/%s" % (folder, name)) for name in names]
    try:
        return [_stat(name or folder + b"/", descriptor) for name in names]
    finally:
        os.close(descriptor)


def _stat(path: bytes, folder: int | None = None) -> bytes:
    try:
        info = os.lstat(path, dir_fd=folder)
    except OSError:
        return b"\0missing"
    if stat.S_ISDIR(info.st_mode):  # a folder's time changes with its ignored files
        return b"\0%d" % info.st_mode
    return b"\0%d %d %d" % (info.st_mode, info.st_size, info.st_mtime_ns)
