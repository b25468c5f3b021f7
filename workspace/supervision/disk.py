"""Watches a disk, and tells a step that is filling it from one that only shares it."""

import os
import time
from contextlib import suppress

from . import file_usage
from .process_tree import ProcessTree

# A disk with less than this counts as full.
FULL_BYTES = 256 * 1024
FULL_INODES = 8
# A step that takes this share of what the disk is losing is filling it. Two or three may be.
_OWN_SHARE = 0.3
_LOOK_SECONDS = 2
# The kernel stamps files with a clock that lags by some milliseconds.
_STAMP_LAG_SECONDS = 0.02
_MAX_BALLAST = 2 * 1024 * 1024

Breach = dict[str, object]
"""The fields of `steps.LimitBreach`."""


class _Supply:
    """A disk's bytes or its inodes, and how much of their loss the step's files explain.

    Measuring those files is slow, so it is due only when an eighth of what was free has gone.
    """

    def __init__(self, total: int, free: int, *, max_reserve: int, max_trifle: int) -> None:
        self._reserve = min(total // 20, max_reserve)
        self.trifle = min(total // 100, max_trifle)
        """A step that has added less is never blamed."""
        self._free_before_last = free
        self._is_used_up_by_others = False
        # What was free, and what the step had added: at the last measurement, and at the last one
        # before which something else was taking the room.
        self._last = self._start = (free, 0)

    def is_due(self, free: int) -> bool:
        change = abs(free - self._free_before_last)
        return change > max(self._free_before_last // 8, self.trifle // 8)

    def record(self, free: int, added: int, free_after: int) -> bool:
        """Take a measurement, and return whether the step is about to use up the supply.

        `free` was read before the files were measured, and `free_after` afterwards.
        """
        is_own = free <= self._free_before_last and all(
            added - added_then >= _OWN_SHARE * (free_then - free)
            for free_then, added_then in (self._last, self._start)
        )
        self._free_before_last, self._last = free, (free_after, added)
        if not is_own:
            self._start = self._last
            # Until the reserve is back, what the step writes is not why the disk is full.
            threshold = self._reserve if self._is_used_up_by_others else self.trifle
            self._is_used_up_by_others = free < threshold
        if not is_own or self._is_used_up_by_others:
            return False
        free_then, added_then = self._start
        # On a disk that was nearly full already, the step may use most of what it found.
        return free < min(self._reserve, free_then // 4) and added - added_then >= self.trifle


class DiskWatch:
    def __init__(self, path: str, folders: list[str]) -> None:
        """Watch the disk that has `path`. The step's own files are in `folders`."""
        self.was_full = False
        self.bytes_lost = 0
        """The sum of all the falls in the free room, whatever has been freed in between."""
        self._fell_at = 0.0
        self._path, self._folders, self._device = path, folders, os.stat(path).st_dev
        self._started = self._looked_at = time.time() - _STAMP_LAG_SECONDS
        self._outside = file_usage.OutsideFiles(folders, self._device)
        self._state = state = os.statvfs(path)
        free, inodes = _free(state)
        self._lost_at_last_look = 0
        self._bytes = _Supply(
            state.f_blocks * state.f_frsize, free, max_reserve=10**9, max_trifle=16 * 10**6
        )
        self._inodes = _Supply(state.f_files, inodes, max_reserve=50_000, max_trifle=2000)

    @property
    def is_filling_fast(self) -> bool:
        return time.monotonic() - self._fell_at < 0.5

    def poll(self, processes: ProcessTree) -> Breach | None:
        """Look at the disk, and return a breach if the step is about to fill it."""
        free, inodes = self._read()
        lost = self.bytes_lost - self._lost_at_last_look
        if lost > self._bytes.trifle or time.time() - self._looked_at > _LOOK_SECONDS:
            self._look_at_open_files(processes)
        if not (self._bytes.is_due(free) or self._inodes.is_due(inodes)):
            return None
        added = file_usage.measure(self._folders, device=self._device, since=self._started)
        self._outside.add_to(added)
        free_after, inodes_after = self._read()
        for resource, supply, left, used, left_after in (
            ("room", self._bytes, free, added.bytes, free_after),
            ("inodes", self._inodes, inodes, added.files, inodes_after),
        ):
            is_using_it_up = supply.is_due(left) and supply.record(left, used, left_after)
            if is_using_it_up:
                where = {"disk": _mount_point(self._path), "largest": added.largest}
                return {"resource": resource, "reached": used, "limit": used + left, **where}
        return None

    def _read(self) -> tuple[int, int]:
        """Return the free bytes and inodes."""
        previous, _ = _free(self._state)
        with suppress(OSError):  # the step has removed the folder
            self._state = os.statvfs(self._path)
        free, inodes = _free(self._state)
        self.bytes_lost += max(previous - free, 0)
        if previous - free > free // 50:
            self._fell_at = time.monotonic()
        # Some filesystems have no fixed size, or no fixed number of inodes.
        has_no_room = self._state.f_blocks > 0 and free < FULL_BYTES
        if has_no_room or (self._state.f_files > 0 and inodes < FULL_INODES):
            self.was_full = True
        return free, inodes

    def _look_at_open_files(self, processes: ProcessTree) -> None:
        since, self._looked_at = self._looked_at, time.time() - _STAMP_LAG_SECONDS
        if processes.is_subreaper:
            processes.refresh()
            self._read()
            lost = self.bytes_lost - self._lost_at_last_look
            self._outside.look(processes.pids, since=since, room_lost=lost)
        self._lost_at_last_look = self.bytes_lost


def watch_each_disk(paths: list[str], folders: list[str]) -> list[DiskWatch]:
    by_device = {os.stat(path).st_dev: path for path in paths if os.path.isdir(path)}
    return [DiskWatch(path, folders) for path in by_device.values()]


class Ballast:
    """Takes some room during the step, so that its end can be recorded even on a full disk.

    A step can fill a small disk between two polls. The file has no name, so a kill frees it too.
    """

    def __init__(self, folder: str) -> None:
        self._file: int | None = None
        with suppress(OSError):
            state = os.statvfs(folder)
            size = min(_MAX_BALLAST, state.f_blocks * state.f_frsize // 50, _free(state)[0] // 8)
            self._file = os.open(f"{folder}/ballast", os.O_WRONLY | os.O_CREAT, 0o600)
            os.unlink(f"{folder}/ballast")
            try:
                os.posix_fallocate(self._file, 0, size)  # it leaves no data for a sync to flush
            except (AttributeError, OSError):
                os.write(self._file, bytes(size))

    def release(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            with suppress(OSError):
                os.close(file)


def _free(state: os.statvfs_result) -> tuple[int, int]:
    return state.f_bavail * state.f_frsize, state.f_favail


def _mount_point(path: str) -> str:
    path = os.path.realpath(path)
    while not os.path.ismount(path):
        path = os.path.dirname(path)
    return path
