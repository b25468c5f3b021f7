"""Flushes files to disk, in the way that each system needs to survive a power cut."""

import ctypes
import fcntl
import os
import sys
from contextlib import suppress


def sync_descriptor(descriptor: int) -> None:
    """Flush an open file. On macOS, `fsync` alone leaves the data in the drive's cache."""
    os.fsync(descriptor)
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # network filesystems refuse it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def sync_filesystem(path: str) -> None:
    """Flush the filesystem that has this path. Only Linux can flush one and spare the others."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).syncfs(descriptor)
        else:
            os.sync()
            sync_descriptor(descriptor)
    finally:
        os.close(descriptor)
