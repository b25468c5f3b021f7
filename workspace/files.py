"""File operations that must survive a crash, or whatever an agent has left behind."""

import errno
import hashlib
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from loopd.workspace.supervision import syncing


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(*paths: Path) -> None:
    """Flush the files and their directory entries to disk."""
    for path in {*paths, *(path.parent for path in paths)}:
        syncing.sync_path(str(path))


def sync_filesystem(path: Path) -> None:
    """Flush all that was written to the filesystem of this path, by any program."""
    syncing.sync_filesystem(str(path))


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(path)  # an agent may have left a link to somewhere else
    path.write_bytes(text.encode(errors="replace"))
    return path


def update(path: Path, data: bytes) -> None:
    """Give one of loopd's files this content, in a way that no reader finds it half written."""
    if read_left_by_agent(path, len(data) + 1) == data:
        return
    draft = path.with_name(f".{path.name}.loopd")
    draft.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    draft.write_bytes(data)
    draft.replace(path)


def copy(source: Path, target: Path, *, follow: bool = False) -> None:
    """Copy a file, a link or a folder over whatever is at `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    remove(target)
    if source.is_dir() and not source.is_symlink():
        target.mkdir()
        for child in source.iterdir():
            copy(child, target / child.name)
        shutil.copystat(source, target)
    elif source.is_symlink() or not (source.is_fifo() or source.is_socket()):
        shutil.copy2(source, target, follow_symlinks=follow)


def replace(path: Path, data: bytes, *, like: Path) -> None:
    """Replace a user's file atomically, and give it the mode of `like`."""
    draft = path.with_name(f".{path.name}.loopd")
    draft.unlink(missing_ok=True)
    draft.touch(0o600 if like.exists() else 0o666)
    draft.write_bytes(data)
    sync(draft)
    with suppress(FileNotFoundError):
        shutil.copymode(like, draft)
    draft.replace(path)
    sync(path)


def read_left_by_agent(path: Path, most: int) -> bytes | None:
    """Return the first `most` bytes of a regular file, or None for anything else.

    A link could lead out of the sandbox, and a pipe could block.
    """
    with suppress(OSError), open_regular(path) as file:
        return file.read(most)
    return None


def open_regular(path: Path) -> BinaryIO:
    """Open a file that an agent may replace at any time. Only a regular one counts as there."""
    if stat.S_ISREG(path.lstat().st_mode):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return os.fdopen(descriptor, "rb")
        os.close(descriptor)
    raise FileNotFoundError(errno.ENOENT, "Not a regular file", str(path))


def remove(path: Path) -> None:
    """Remove whatever is at the path, including folders that a tool has made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for child in path.iterdir():
            remove(child)
        path.rmdir()


def empty_folder(path: Path) -> Path:
    remove(path)
    path.mkdir(parents=True)
    return path
