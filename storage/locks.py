"""File locks. The kernel frees one when its holder dies, so a held lock proves a living process."""

import fcntl
import itertools
import os
import time
from pathlib import Path
from typing import BinaryIO

from loopd.storage.home import Home

# `is_held` takes the lock for an instant, so one refusal does not yet prove a holder.
CLAIM_SECONDS = 1.0


def acquire(path: Path, seconds: float = CLAIM_SECONDS) -> BinaryIO | None:
    """Take the lock, or give up after `seconds`. Closing every copy of the file frees it."""
    path.parent.mkdir(exist_ok=True)
    file = path.open("ab")
    deadline = time.monotonic() + seconds
    while True:
        locked = _try_lock(file, fcntl.LOCK_EX)
        if locked:
            return file
        if time.monotonic() >= deadline:
            file.close()
            return None
        time.sleep(0.01)


def is_held(path: Path) -> bool:
    # A daemon asks this for each waiting run, and `os.open` is the quickest to find no file.
    try:
        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def wait_for(path: Path, *, shared: bool = False) -> BinaryIO:
    path.parent.mkdir(exist_ok=True)
    file = path.open("ab")
    fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
    return file


def is_shared(path: Path) -> bool:
    """Return whether any process holds a shared lock on the file.

    It tries twice, since the first refusal may come from another process that is asking the same.
    """
    try:
        with path.open("rb") as file:
            for pause in (0.002, 0):
                locked = _try_lock(file, fcntl.LOCK_EX)
                if locked:
                    return False
                time.sleep(pause)
    except FileNotFoundError:
        return False
    return True


def take_slot(home: Home, preferred: int | None = None) -> tuple[int, BinaryIO]:
    """Lock a number that no other running run has: the preferred one, or else the smallest."""
    for slot in itertools.chain([] if preferred is None else [preferred], itertools.count()):
        lock = acquire(home.slots / f"slot-{slot}", 0)
        if lock:
            return slot, lock
    raise AssertionError("the numbers do not end")


def _try_lock(file: BinaryIO, mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
