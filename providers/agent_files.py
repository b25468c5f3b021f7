"""Reads and writes files in the folders that an agent can write, where it may have left links."""

import os
import shutil
from pathlib import Path


def write(path: Path, data: bytes) -> Path:
    """Write a private file in place of whatever is there. Its folder must be one of loopd's."""
    remove(path)
    path.touch(0o600, exist_ok=False)
    path.write_bytes(data)
    return path


def read_own(path: Path) -> str:
    """Return the text of a file of the user's settings, or nothing if it cannot be read."""
    readable = os.access(path, os.R_OK) and path.is_file()
    return path.read_text("utf-8-sig", errors="replace") if readable else ""


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def is_inside(path: Path, folder: Path) -> bool:
    """Return whether it is a regular file, and no link leads out of the folder on the way."""
    real = Path(os.path.realpath(path))
    return real.is_relative_to(os.path.realpath(folder)) and os.path.isfile(real)
