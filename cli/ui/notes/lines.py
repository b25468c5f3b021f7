"""Reads files at earlier commits, and follows their lines through later edits and renames."""

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopd.queries.changes import MAX_FILE_BYTES
from loopd.workspace.git import Git

_BLOBS = re.compile(rb"index (\w+)\.\.(\w+)")
_HUNK = re.compile(rb"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")


class LineEdit(NamedTuple):
    """A hunk without context. One that removes nothing adds its lines after `start`."""

    start: int
    removed: int
    added: int


@dataclass(frozen=True)
class FileEdits:
    path: str | None
    """The file's later name, or None if it is deleted."""
    edits: Sequence[LineEdit] = ()

    def follow(self, line: int) -> int | None:
        """Return the line's later number, or None if it is changed or removed."""
        shift = 0
        for start, removed, added in self.edits:
            if start <= line < start + removed:
                return None
            if start < line:
                shift += added - removed
        return line + shift if self.path else None


def edits(git: Git, old: str, new: str, paths: Collection[str]) -> dict[str, FileEdits]:
    """Return what has become of each of these files, with at most two git calls.

    A line whose whitespace alone has changed is still the same line.
    """
    found = {path: FileEdits(path) for path in paths}
    if old == new or not paths:
        return found
    changed = {}
    fields = iter(git.paths("diff-tree", "-r", "--raw", "--find-renames", old, new))
    for info in fields:
        *_, old_blob, new_blob, status = info.split()
        path = next(fields)
        later = next(fields) if status.startswith("R") else path
        if path in found and status == "D":
            found[path] = FileEdits(None)
        elif path in found:
            changed[path] = (later, (old_blob, new_blob))
    names = {*changed, *(later for later, _ in changed.values())}
    hunks = _hunks(git, old, new, names) if names else {}
    for path, (later, blobs) in changed.items():
        found[path] = FileEdits(later, hunks.get(blobs, ()))
    return found


def _hunks(
    git: Git, old: str, new: str, paths: Iterable[str]
) -> dict[tuple[str, str], list[LineEdit]]:
    """Return the hunks by the ids of the two contents, which saves parsing quoted paths."""
    options = ("-r", "--unified=0", "--find-renames", "--full-index", "--text", "-w")
    found: dict[tuple[str, str], list[LineEdit]] = {}
    current: list[LineEdit] = []
    with tempfile.TemporaryFile() as file:
        literal = git.with_env(GIT_LITERAL_PATHSPECS="1", GIT_DIFF_OPTS="")
        literal("diff-tree", *options, old, new, "--", *paths, into=file)
        file.seek(0)
        for line in file:
            blobs, hunk = _BLOBS.match(line), _HUNK.match(line)
            if blobs:
                current = found[blobs[1].decode(), blobs[2].decode()] = []
            elif hunk:
                current.append(LineEdit(*(int(number or 1) for number in hunk.groups())))
    return found


def read(git: Git, files: Iterable[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
    """Return the lines of each (commit, path) that is a file, from one git call.

    A binary or very large file has none.
    """
    asked = [each for each in dict.fromkeys(files) if _is_askable(*each)]
    if not asked:
        return {}
    found = {}
    with tempfile.TemporaryFile() as file:
        names = "".join(f"{commit}:{path}\n" for commit, path in asked)
        git("cat-file", "--batch=%(objecttype) %(objectsize)", stdin=names, into=file)
        file.seek(0)
        for each in asked:
            header = re.fullmatch(rb"([a-z]+) (\d+)\n", file.readline())
            if not header:  # "NAME missing"
                continue
            size = int(header[2])
            content = file.read(size) if size <= MAX_FILE_BYTES else b""
            file.seek(size - len(content) + 1, os.SEEK_CUR)
            if header[1] == b"blob":
                found[each] = _split(content)
    return found


def _is_askable(commit: str, path: str) -> bool:
    """Return whether git takes the name as it is. It dies of `../a`, and may of `a@{u}`."""
    return bool(commit) and not re.search(r"[\n\r\0]|^\.\.?/|[@^]\{", path)


def _split(content: bytes) -> list[str]:
    if not content or b"\0" in content:
        return []
    text = content.decode(errors="replace").removesuffix("\n")
    return [line.removesuffix("\r") for line in text.split("\n")]
