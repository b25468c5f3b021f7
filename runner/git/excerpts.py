"""Reads the lines that a comment is about from git, as they were when it was written."""

import re
import sys
from dataclasses import dataclass

from loopd.common.errors import InputError
from loopd.common.markdown import ITEM
from loopd.common.text import count, shorten
from loopd.queries.changes import MAX_FILE_BYTES, Changes, FileChange, without_ending
from loopd.statemachine.kinds import DiffSide
from loopd.statemachine.records import storable

CONTEXT_LINES = 3
_LONGEST_LINE = 1000
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


@dataclass(frozen=True, kw_only=True)
class DiffPlace:
    """Lines of a diff, a file of it, or all of it. The fields are those of `ReviewComment`."""

    path: str | None = None
    line: int | None = None
    start_line: int | None = None
    side: DiffSide = "new"
    base: str = ""
    commit: str = ""


def exists(changes: Changes, object_id: str) -> bool:
    return bool(_OBJECT_ID.fullmatch(object_id) and changes.git.ask("cat-file", "-t", object_id))


def read(changes: Changes, place: DiffPlace) -> str:
    """Return the lines, numbered and masked, or "" for a whole file. Raise if there are none."""
    assert place.path is not None
    for name in (place.base, place.commit):
        if not exists(changes, name):
            raise InputError(
                f"the repository has no commit {name[:10]!r}. Write it again on today's diff."
            )
    file = _changed_file(changes, place)
    if file and place.line is None:
        return ""
    if file:
        version = file.old if place.side == "old" else file.new
        if version is None or version.size > MAX_FILE_BYTES:
            raise InputError("that file is deleted or too large. Comment on it as a whole.")
        lines = changes.lines(version)
    else:
        lines = changes.code(place.commit, place.path, 1, sys.maxsize)
        if not lines:
            raise InputError("there is no such file. Give its path from the repository's top.")
    if place.line is None:
        return ""
    first = place.line if place.start_line is None else place.start_line
    if first > place.line:
        raise InputError("its first line comes after its last. Give the lower number first.")
    if first < 1 or place.line > len(lines):
        raise InputError(f"that file has {count(len(lines), 'line')}, counted from 1.")
    return _numbered(changes, lines, first, place.line)


def _changed_file(changes: Changes, place: DiffPlace) -> FileChange | None:
    """Return the file with that path. The dashboard knows a path only with its secrets masked."""
    files = changes.files(place.base, place.commit)
    found = [file for file in files if file.path == place.path]
    found = found or [file for file in files if changes.secrets.mask(file.path) == place.path]
    if len(found) > 1:
        raise InputError("several files have that name, but for a secret. Comment on the whole.")
    return found[0] if found else None


def _numbered(changes: Changes, lines: list[str], first: int, last: int) -> str:
    start, end = max(first - CONTEXT_LINES, 1), min(last + CONTEXT_LINES, len(lines))
    shown = []
    for number in range(start, end + 1):
        text = changes.secrets.mask(without_ending(lines[number - 1]))
        if len(text) > _LONGEST_LINE:
            text = f"{text[:_LONGEST_LINE]} [… {len(text) - _LONGEST_LINE:,} more]"
        mark = ">" if first <= number <= last else " "
        shown.append(f"{mark} {number:>{len(str(end))}} | {text}".rstrip(" "))
    return shorten(storable("\n".join(shown)).replace("\0", "?"), 2 * ITEM)
