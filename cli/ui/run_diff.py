"""Parses a run's diff for the dashboard."""

import re
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from loopd.cli.terminal import screen
from loopd.common.errors import LoopdError
from loopd.common.text import plain
from loopd.queries import history
from loopd.storage.database import Database

MAX_LINES = 5000
MAX_LINE_LENGTH = 1000

# These are CSS classes too. "about" is a header line, such as that of a rename.
DiffLineKind = Literal["added", "removed", "hunk", "same", "about"]
_LINE_KINDS: dict[str, DiffLineKind] = {"+": "added", "-": "removed", "@": "hunk"}
# A path may itself contain " b/", so the first alternative matches the same path twice.
_FILE_HEADER = re.compile(r'diff --git "?a/(?:(.*)"? "?b/\1|.*? "?b/(.*?))"?$')


@dataclass(frozen=True)
class FileDiff:
    path: str
    lines: list[tuple[DiffLineKind, str]]

    def count_of(self, kind: DiffLineKind) -> int:
        return sum(line_kind == kind for line_kind, _ in self.lines)


def read_diff(database: Database, run_id: str) -> tuple[list[FileDiff], list[str]]:
    """Return the changed files, and notes about anything that is masked or missing."""
    files: list[FileDiff] = []
    notes: list[str] = []
    diff = history.diff(database, run_id, git_option="--patch", warn=notes.append)
    try:
        with closing(diff) as lines:
            for number, line in enumerate(lines):
                if number == MAX_LINES:
                    notes.append(f"The diff is truncated. For all of it: loopd diff {run_id}")
                    break
                _add_line(files, line.rstrip("\r\n"))
    except LoopdError as error:
        notes.append(str(error))
    return files, notes


def _add_line(files: list[FileDiff], line: str) -> None:
    header = _FILE_HEADER.match(line)
    if header:
        files.append(FileDiff(_printable(header[1] or header[2]), []))
    elif files:
        lines = files[-1].lines
        if line.startswith("@@") or (lines and lines[-1][0] != "about"):
            lines.append((_LINE_KINDS.get(line[:1], "same"), _printable(line)))
        elif not line.startswith(("index ", "--- ", "+++ ")):
            lines.append(("about", _printable(line)))


def _printable(line: str) -> str:
    """Return a line with control characters spelled out, and with a mark if it is truncated.

    Silently dropping an escape sequence or the end of a line would hide code.
    """
    masked = screen.safe(line)
    if masked != plain(line):  # a colour code next to a secret kept it from being masked
        line = masked
    text = line[:MAX_LINE_LENGTH]
    if plain(text) != text:
        text = "".join(plain(char) or f"<U+{ord(char):04X}>" for char in text)
    if len(line) > MAX_LINE_LENGTH:
        text += f" [… {len(line) - MAX_LINE_LENGTH:,} more]"
    return text
