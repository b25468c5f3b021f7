"""A file in the home that is shortened when the disk is full, to make room for the database."""

import io
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from loopd.storage.home import Home
from loopd.storage.revision import connect

_MAX_BYTES = 2 * 1024 * 1024
_MAX_SHARE_OF_DISK = 0.02
# Enough for a few entries of the journal.
_ROOM_BYTES = 256 * 1024
# So much is released at a time. It is the size of the index beside an open database.
_PIECE_BYTES = 32 * 1024


def shortfall(home: Home) -> int:
    """Return how many bytes the reserve lacks."""
    return max(_full_size(home) - _size(home.reserve), 0)


def refill(home: Home) -> None:
    """Bring the reserve to its full size, if the disk has plenty of room for that."""
    with suppress(OSError):
        missing = shortfall(home)
        if missing and _free_bytes(home) > missing + 4 * _ROOM_BYTES:
            with home.reserve.open("ab") as file:
                file.write(os.urandom(missing))  # zeros take no room on a compressing filesystem


def is_needed(home: Home) -> bool:
    """Return whether the home's disk has next to no room."""
    try:
        return _free_bytes(home) < _ROOM_BYTES / 2
    except OSError:
        return False


def make_room(home: Home, *, to_stop: bool = False) -> None:
    """Make room for a few writes if the disk is full. Half of the reserve is only `to_stop` a run.

    Whatever has filled the disk may take all that is released. So the room goes to SQLite's log,
    which is written from its start again after each checkpoint.
    """
    if not is_needed(home):
        return
    kept = 0 if to_stop else _full_size(home) // 2
    log = _sqlite_file(home, "wal")
    if not log.exists():
        _release(home, _ROOM_BYTES, kept)
        return
    _give(home, log, _ROOM_BYTES, kept)
    growth = _pages_bytes(home) - _size(home.database)
    if growth > max(_size(home.reserve) - kept, 0):  # with no room for a checkpoint, the log grows
        _give(home, log, _size(log) + 2 * _PIECE_BYTES, kept)
        return
    _release(home, max(growth, 0), kept)
    with suppress(sqlite3.Error), closing(connect(home.database)) as connection:
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


@contextmanager
def opening_database(home: Home) -> Iterator[None]:
    """Lend the room that SQLite needs even to read, if the disk is full."""
    if home.shared or not is_needed(home):
        yield
        return
    size = _size(home.reserve)
    if _size(_sqlite_file(home, "shm")) < _PIECE_BYTES:
        _release(home, _PIECE_BYTES, kept=0)
    try:
        with ExitStack() as stack:
            with suppress(sqlite3.Error):  # the block meets that too, and explains it
                # An open connection keeps SQLite's files, and with them the room.
                stack.enter_context(closing(connect(home.database))).execute("PRAGMA user_version")
            yield
    finally:
        _lengthen(home.reserve, size)


def _give(home: Home, log: Path, size: int, kept: int) -> None:
    """Bring the log to a size, piece by piece, so that little is lost if others take the room."""
    for part in range(_size(log) + _PIECE_BYTES, size + _PIECE_BYTES, _PIECE_BYTES):
        _release(home, _PIECE_BYTES, kept)
        _lengthen(log, part)


def _release(home: Home, size: int, kept: int) -> None:
    before = _size(home.reserve)
    with suppress(OSError):
        os.truncate(home.reserve, max(before - size, min(before, kept)))


def _lengthen(path: Path, size: int) -> None:
    """Append to a file that exists, as far as there is room. SQLite ignores this in its log."""
    filler = os.urandom(max(size - _size(path), 0))
    with suppress(OSError), io.FileIO(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as file:
        file.write(filler)


def _pages_bytes(home: Home) -> int:
    """Return the size that SQLite's file has after a checkpoint."""
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    with suppress(sqlite3.Error), closing(connect(home.database)) as connection:
        return int(connection.execute(query).fetchone()[0])
    return 0


def _sqlite_file(home: Home, suffix: str) -> Path:
    return Path(f"{home.database}-{suffix}")


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _free_bytes(home: Home) -> int:
    disk = os.statvfs(home.root)  # importing `shutil` would slow the start of `status`
    return disk.f_bavail * disk.f_frsize


def _full_size(home: Home) -> int:
    disk = os.statvfs(home.root)
    return min(_MAX_BYTES, int(disk.f_blocks * disk.f_frsize * _MAX_SHARE_OF_DISK))
