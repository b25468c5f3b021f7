"""Finds the syntax colours of a file."""

import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from loopd.queries.changes import Changes, FileVersion, without_ending

# Only the start of a larger file is coloured.
MAX_CHARACTERS = 500_000

# A start, an end and a CSS class.
Span = tuple[int, int, str]


class Lexer:
    """Talks to lexing.py, which it starts when needed. That ends when its input is closed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None

    def spans(self, name: str, text: str) -> list[list[Span]]:
        """Return the spans of each line, or none at all if the lexer hangs or fails."""
        with self._lock:
            try:
                process = self._started()
                assert process.stdin and process.stdout
                print(json.dumps([name, text]), file=process.stdin, flush=True)
                lines = json.loads(process.stdout.readline())
            except (OSError, ValueError):
                self.close()
                return []
        return [[(start, end, sys.intern(css)) for start, end, css in line] for line in lines]

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()

    def _started(self) -> subprocess.Popen[str]:
        if self._process and self._process.poll() is not None:
            self.close()
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("lexing.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            text=True,
        )
        return self._process


_lexer = Lexer()


@lru_cache(maxsize=64)
def colours(changes: Changes, path: str, version: FileVersion) -> Sequence[Sequence[Span]]:
    """Return the spans of each line. The last lines may be missing.

    The whole file is read, since a hunk may start inside a string or a comment.
    """
    lines, length = [], 0
    for line in changes.lines(version):
        lines.append(without_ending(line) + "\n")
        length += len(line)
        if length > MAX_CHARACTERS:
            break
    return _lexer.spans(path.rpartition("/")[2], "".join(lines)[:MAX_CHARACTERS])
