"""Copies the commands' output to files, and keeps it in memory while the disk is full."""

import errno
import os
from contextlib import suppress

from .lines import MAX_LINE_LENGTH, LineWatcher
from .syncing import sync_descriptor

# Output is kept in segments: the first, and the last two. That caps a stream at three of them.
SEGMENT_BYTES = 8 * 1024 * 1024
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_MAX_UNWRITTEN = 2 * MAX_LINE_LENGTH
# An agent's first lines name its conversation.
_KEPT_START = 256 * 1024
_GAP = "\n[… output left out, since the disk was full …]\n".encode()


class Stream:
    """A pipe from the commands, and the files that it is copied to."""

    def __init__(self, path: str, lines: LineWatcher) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.lines = lines
        self.found_no_room = False
        self._path = path
        self._segment = 0
        self._size = 0
        self._file: int | None = None
        self._unwritten = bytearray()

    def read(self) -> bool:
        """Take one chunk from the pipe, and return whether there was any."""
        try:
            data = os.read(self.reader, 65536)
        except BlockingIOError:
            return False
        self.add(data)
        return True

    def add(self, data: bytes) -> None:
        if len(self._unwritten) > _MAX_UNWRITTEN:
            if self.lines.has_result:
                return
            self._drop_the_middle()
        self._unwritten += data
        self.lines.feed(data)

    def write_what_fits(self) -> None:
        try:
            self._write()
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            self.found_no_room = True

    def finish(self) -> None:
        """Write and sync all the output. If that raises, it can be called again."""
        sync_descriptor(self._write())

    def _write(self) -> int:
        """Write all that is unwritten, and return the open segment."""
        while True:
            if self._file is None:
                path = f"{self._path}.{self._segment}.log"
                self._file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            if not self._unwritten:
                return self._file
            if self._size == SEGMENT_BYTES:
                self._close_segment(self._file)
                continue
            written = os.write(
                self._file, self._unwritten[: min(SEGMENT_BYTES - self._size, 65536)]
            )
            self._size += written
            del self._unwritten[:written]

    def _close_segment(self, file: int) -> None:
        sync_descriptor(file)
        os.close(file)
        self._file, self._size = None, 0
        self._segment += 1
        if self._segment > 2:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._path}.{self._segment - 2}.log")

    def _drop_the_middle(self) -> None:
        """Drop whole lines, and keep enough of the end for a result line that has begun."""
        data = self._unwritten
        start = max(data.rfind(b"\n", 0, _KEPT_START), 0)
        end = data.find(b"\n", len(data) - MAX_LINE_LENGTH - 1) + 1 or len(data)
        data[start:end] = _GAP
