"""A file in the home that is shortened when the disk is full, to make room for the database."""

import os
import shutil
from contextlib import suppress

from loopd.storage.home import Home

_MAX_BYTES = 2 * 1024 * 1024
_MAX_SHARE_OF_DISK = 0.02
# Enough to open the database, and for a few entries of the journal.
_ROOM_BYTES = 256 * 1024


def shortfall(home: Home) -> int:
    """Return how many bytes the reserve lacks."""
    with suppress(FileNotFoundError):
        return max(_full_size(home) - home.reserve.stat().st_size, 0)
    return _full_size(home)


def refill(home: Home) -> None:
    """Bring the reserve to its full size, if the disk has plenty of room for that."""
    with suppress(OSError):
        missing = shortfall(home)
        if missing and shutil.disk_usage(home.root).free > missing + 4 * _ROOM_BYTES:
            with home.reserve.open("ab") as file:
                file.write(os.urandom(missing))  # zeros take no room on a compressing filesystem


def is_needed(home: Home) -> bool:
    """Return whether the home's disk has next to no room."""
    try:
        return shutil.disk_usage(home.root).free < _ROOM_BYTES / 2
    except OSError:
        return False


def make_room(home: Home, *, to_stop: bool = False) -> None:
    """Release a part of the reserve if the disk is full. Half of it is only `to_stop` a run."""
    if is_needed(home):
        with suppress(OSError):
            size = home.reserve.stat().st_size
            kept = 0 if to_stop else min(size, _full_size(home) // 2)
            os.truncate(home.reserve, max(size - _ROOM_BYTES, kept))


def _full_size(home: Home) -> int:
    return min(_MAX_BYTES, int(shutil.disk_usage(home.root).total * _MAX_SHARE_OF_DISK))
