"""Turns the end of a CI job's log into the text that the job has printed."""

import os
import re
from typing import IO

from loopd.common.text import plain

MAX_LOG_BYTES = 256 * 1024
# GitLab follows the time with the number and the kind of the stream.
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z (?:[0-9a-f]{2}[OE][ +])?")
_SECTION = re.compile(r"section_(?:start|end):\d+:\S+")
_ACTIONS_ERROR = "##[error]"


def end_of(file: IO[bytes], start: int = 0) -> str:
    """Return the last lines of the log that begins at the offset `start` of a file."""
    offset = max(start, file.seek(0, os.SEEK_END) - MAX_LOG_BYTES)
    file.seek(offset)
    text = file.read().decode(errors="replace")
    if offset > start:
        # What is left of a secret that was cut in two could not be masked.
        text = re.sub(r"^\S*\s?", "", text)
    lines = [_as_shown(line) for line in text.split("\n")]
    # After a failed step, GitHub Actions logs its own cleaning up at length.
    errors = [number for number, line in enumerate(lines) if line.startswith(_ACTIONS_ERROR)]
    return "\n".join(lines[: errors[-1] + 1] if errors else lines).strip("\n")


def _as_shown(line: str) -> str:
    """Return what a terminal would show. A progress bar overwrites itself after each CR."""
    last = _TIMESTAMP.sub("", line).rstrip("\r").rpartition("\r")[2]
    return _SECTION.sub("", plain(last))
