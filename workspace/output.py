"""Reads a step's output in constant memory, however much it printed."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from loopd.common.text import plain
from loopd.workspace.supervision.lines import MAX_LINE_LENGTH
from loopd.workspace.supervision.stream import SEGMENT_BYTES

_CHUNK = 256 * 1024


class LogReader:
    """Follows one stream across its segments. Each call continues where the last one stopped."""

    def __init__(self, folder: Path, stream: str = "stdout") -> None:
        self._folder, self._stream = folder, stream
        self._position, self._partial = 0, b""

    def lines(self, *, final: bool = True, newest: int | None = None) -> Iterator[str]:
        """Yield the new lines.

        `newest` skips all but that many bytes at the end. `final` also yields an unfinished line.
        """
        spans = self._spans()
        floor = spans[-1][2] - newest if spans and newest else 0
        for path, start, end in spans:
            begin = max(start, floor, self._position)
            if begin >= end:
                continue
            skipped, self._position = begin - self._position, end
            if skipped:
                self._partial = b""
                yield f"[… {skipped:,} bytes left out …]"
            lines = self._read(path, begin - start, end - begin)
            if skipped:
                yield from self._after_first_drawing(next(lines, None))
            yield from lines
        if final and self._partial:
            yield self._partial.decode(errors="replace")
            self._partial = b""

    @property
    def unfinished(self) -> str:
        """The line that has no end yet, after `lines(final=False)`."""
        return self._partial.decode(errors="replace")

    def _after_first_drawing(self, line: str | None) -> Iterator[str]:
        """Drop the start of a line that was entered in the middle, perhaps of a secret."""
        if line is None:
            self._partial = self._partial[max(self._partial.find(b"\r"), 0) :]
        elif "\r" in line.rstrip("\r"):
            yield line.partition("\r")[2]

    def _spans(self) -> list[tuple[Path, int, int]]:
        spans = []
        for path in self._folder.glob(f"{self._stream}.[0-9]*.log"):
            start = int(path.name.split(".")[1]) * SEGMENT_BYTES
            try:
                spans.append((path, start, start + path.stat().st_size))
            except FileNotFoundError:  # the supervisor has just dropped it
                continue
        return sorted(spans, key=lambda span: span[1])

    def _read(self, path: Path, offset: int, size: int) -> Iterator[str]:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return
        with file:
            file.seek(offset)
            while size > 0 and (chunk := file.read(min(size, _CHUNK))):
                size -= len(chunk)
                first, *others = chunk.split(b"\n")
                *whole, self._partial = (self._partial + first)[:MAX_LINE_LENGTH], *others
                yield from (line.decode(errors="replace") for line in whole)


def last_drawing(line: str) -> str:
    """Return what a terminal shows of a line that a progress bar has drawn again and again."""
    return next((part for part in reversed(line.split("\r")) if plain(part).strip()), "")


def excerpt(folder: Path, stream: str = "stdout", *, head: int = 20, tail: int = 120) -> str:
    """Return the first and the last lines, where a failing command says what went wrong."""
    first: list[str] = []
    last: deque[str] = deque(maxlen=tail)
    total = 0
    for total, line in enumerate(LogReader(folder, stream).lines(), start=1):
        (first if total <= head else last).append(line[:4000])
    gap = [f"[… {total - head - tail:,} lines left out …]"] if total > head + tail else []
    # A progress bar redraws its line; only the last drawing counts.
    drawn = (line.rstrip("\r").rpartition("\r")[2] for line in [*first, *gap, *last])
    return plain("\n".join(drawn)).strip("\n")
