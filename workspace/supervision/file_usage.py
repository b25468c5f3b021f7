"""Measures the room that a step's files take."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from .process_table import names

_SMALLEST_TRACKED = 256 * 1024


class FileUsage:
    """A sum of files, and where most of it is."""

    def __init__(self) -> None:
        self.bytes = 0
        self.files = 0
        self._largest_file = (0, "")
        self._by_place: dict[str, int] = {}

    def add(self, size: int, path: str, place: str) -> None:
        self.bytes += size
        self.files += 1
        self._largest_file = max(self._largest_file, (size, path))
        # An empty file weighs something too, for a disk that has run out of inodes.
        self._by_place[place] = self._by_place.get(place, 0) + max(size, 4096)

    @property
    def largest(self) -> str:
        """The file that takes the most room, or else the folder, if many files add up to it."""
        most, place = max(
            ((size, place) for place, size in self._by_place.items()), default=(0, "")
        )
        size, file = self._largest_file
        return file if 2 * size >= most else place


def measure(folders: list[str], *, device: int | None = None, since: float = 0) -> FileUsage:
    """Add up what is in the folders: all of it, or what was changed on one disk since a time."""
    usage, linked = FileUsage(), set()
    for folder in folders:
        for place in (f"{folder}/{name}" for name in names(folder)):
            for path, info in _walk(place):
                if info.st_ctime < since or device not in (None, info.st_dev):
                    continue
                size = info.st_blocks * 512
                if info.st_nlink > 1 and not stat.S_ISDIR(info.st_mode):
                    # A new link to an old file, as into a package cache, takes no room.
                    if info.st_mtime < since or (info.st_dev, info.st_ino) in linked:
                        continue
                    linked.add((info.st_dev, info.st_ino))
                usage.add(size, path, place)
    return usage


def _walk(top: str) -> Iterator[tuple[str, os.stat_result]]:
    paths = [top]
    while paths:
        path = paths.pop()
        try:
            info = os.lstat(path)
        except OSError:
            continue
        yield path, info
        if stat.S_ISDIR(info.st_mode):
            paths += [f"{path}/{name}" for name in names(path)]


class OutsideFiles:
    """Files elsewhere on a disk that the step was seen writing, such as in `/tmp`. Linux only."""

    def __init__(self, folders: list[str], device: int) -> None:
        self._inside, self._device = tuple(f"{folder}/" for folder in folders), device
        # By inode: a path that reaches the file, and the bytes that were there before the step.
        self._files: dict[int, tuple[str, int]] = {}

    def look(self, pids: list[int], *, since: float, room_lost: int) -> None:
        """Note the open files. `since` is the time of the last look, and the disk has lost so much.

        That caps what a file that is seen for the first time can have grown by.
        """
        for link in (f"/proc/{pid}/fd/{name}" for pid in pids for name in names(f"/proc/{pid}/fd")):
            with suppress(OSError):
                if not os.lstat(link).st_mode & stat.S_IWUSR:
                    continue
                info, path = os.stat(link), os.readlink(link)
                size = info.st_blocks * 512
                if info.st_dev != self._device or size < _SMALLEST_TRACKED:
                    continue
                if not info.st_nlink:  # it is deleted, and takes its room until it is closed
                    path = link
                before = max(size - room_lost, 0) if info.st_ctime >= since else size
                if not path.startswith(self._inside):
                    self._files[info.st_ino] = path, self._files.get(info.st_ino, ("", before))[1]

    def add_to(self, usage: FileUsage) -> None:
        """Add what the files have grown by, and forget those that are gone."""
        files, self._files = self._files, {}
        for inode, (path, before) in files.items():
            with suppress(OSError):
                info = os.stat(path)
                if info.st_ino == inode:
                    self._files[inode] = path, before
                    usage.add(max(info.st_blocks * 512 - before, 0), path, path)
