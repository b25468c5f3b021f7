"""Writes a change as a diff, and finds in it the tests that were deleted or skipped."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from loopd.workspace.git import Git

MAX_REPORTED = 200
_MAX_LINE_LENGTH = 4096
_HEADER = re.compile(r'diff --git "?a/(.*?)"? "?b/(.*?)"?$')
_TEST_FILE = re.compile(
    r"(^|/)(tests?|specs?|__tests__)/|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py)$"
    r"|([_.](test|spec)|Tests?)\.\w+$"
)
_TEST_CASE = re.compile(
    r"\s*(?:(?:async |pub |public |void )*(?:def|func|fn|function|void) ([tT]est\w*)"
    r"|(?:it|test)[ (]\s*['\"`](.+?)['\"`])"
)
_SKIP = re.compile(
    r"\bmark\.(skip|skipif|xfail)\b|\bpytest\.(skip|xfail|importorskip)\(|\bcollect_ignore"
    r"|@(unittest\.)?(skip|skipIf|skipUnless|expectedFailure)\b|\b[sS]kipTest\b"
    r"|\b(it|test|describe)\.(skip|only|todo)\b|\bx(it|test|describe)\(|\bt\.Skip(f|Now)?\("
    r"|#\[ignore\b|@(Disabled|Ignore)\b|--deselect\b"
)
_BLOBS = re.compile(r"index (\w+)\.\.(\w+)")


def save(git: Git, old: str, new: str, path: Path) -> Path:
    """Write the diff between two commits to `path`.

    `git` must be that of the user's repository, where a coder's .gitattributes can hide nothing.
    """
    with path.open("wb") as file:
        write(git, old, new, file)
    return path


def write(git: Git, old: str, new: str, file: IO[bytes]) -> None:
    git("diff-tree", "--patch", "--find-renames", old, new, into=file)


@dataclass
class ChangedFile:
    path: str
    old_path: str
    line: int
    """The line of the diff at which this file starts."""
    blobs: tuple[str, str] | None = None
    """The ids of its old and new content, if they differ. That of a missing side is all zeros."""
    deleted: bool = False
    is_new: bool = False
    is_binary: bool = False
    in_hunks: bool = False
    added: int = 0
    removed: int = 0
    tests_added: set[str] = field(default_factory=set)
    tests_removed: set[str] = field(default_factory=set)
    skips: list[str] = field(default_factory=list)

    def add_line(self, line: str) -> None:
        if self.in_hunks:
            self._add_code(line)
            return
        if line.startswith("deleted file mode"):
            self.deleted = True
        blobs = _BLOBS.match(line)
        if blobs:
            self.blobs = (blobs[1], blobs[2])
        self.is_new |= line.startswith("new file mode")
        self.is_binary |= line.startswith("Binary files ")
        self.in_hunks |= line.startswith("@@")

    def _add_code(self, line: str) -> None:
        if line[0] not in "+-":
            return
        adding, code = line[0] == "+", line[1:]
        if adding:
            self.added += 1
        else:
            self.removed += 1
        test_case = _TEST_CASE.match(code)
        if test_case:
            names = self.tests_added if adding else self.tests_removed
            names.add(test_case[1] or test_case[2])
        if adding and len(self.skips) < MAX_REPORTED and _SKIP.search(code):
            self.skips.append(code.strip()[:120])


def read(path: Path) -> list[ChangedFile]:
    changed: list[ChangedFile] = []
    for number, line in enumerate(_lines(path), start=1):
        header = _HEADER.match(line)
        if header:
            changed.append(ChangedFile(header[2], header[1], number))
        elif changed and line:
            changed[-1].add_line(line)
    return changed


def paths(git: Git, old: str, new: str) -> list[str]:
    """Return the paths that `read` would find in the diff, without comparing any lines."""
    listed = git("diff-tree", "-r", "--name-only", "--find-renames", old, new)
    text = os.fsencode(listed).decode(errors="replace")
    return [line.removeprefix('"').removesuffix('"') for line in text.split("\n") if line]


def index(changed: list[ChangedFile]) -> str:
    """Return a table of contents for the diff."""
    return "".join(
        f"line {file.line}: {file.path} (+{file.added} -{file.removed})\n" for file in changed
    )


def new_binaries(changed: list[ChangedFile]) -> tuple[str, ...]:
    """Return the binary files that the change adds. A diff shows nothing of them."""
    return tuple(file.path for file in changed if file.is_new and file.is_binary)[:MAX_REPORTED]


def weakened_tests(changed: list[ChangedFile]) -> list[str]:
    """Return the signs that tests were weakened, for a reviewer to judge.

    They are found by patterns. A test that has only moved is not reported.
    """
    found: list[str] = []
    moved = {name for file in changed for name in file.tests_added}
    for file in changed:
        was_test = _TEST_FILE.search(file.old_path)
        if file.deleted and was_test:
            found.append(f"{file.path}: the test file is deleted")
        elif was_test and not _TEST_FILE.search(file.path):
            found.append(f"{file.old_path}: the test file is renamed to {file.path}")
        else:
            found += [
                f"{file.path}: the test {name} is deleted"
                for name in sorted(file.tests_removed - moved)
            ]
        if not file.path.endswith((".md", ".rst", ".txt")):
            found += [f"{file.path}: tests are skipped by `{line}`" for line in file.skips]
    return found


def _lines(path: Path) -> Iterator[str]:
    """Yield the start of each line, since a minified file may have a line of many megabytes."""
    with path.open("rb") as file:
        at_start = True
        while piece := file.readline(_MAX_LINE_LENGTH):
            if at_start:
                yield piece.decode(errors="replace").rstrip("\r\n")
            at_start = piece.endswith(b"\n")
