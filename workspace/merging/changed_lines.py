"""Lists the lines that commits add and remove, to find one change inside another."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from loopd.workspace import patches
from loopd.workspace.git import Git

_COMMIT = re.compile(r"^([0-9a-f]{40,64})\n(?=diff --git )", re.MULTILINE)
_FILE = re.compile(r"^diff --git (.*)\n", re.MULTILINE)
_BLOBS = re.compile(r"^index (\w+)\.\.(\w+)", re.MULTILINE)
_MODES = re.compile(r"^old mode (\d+)\nnew mode (\d+)", re.MULTILINE)

Lines = Counter[tuple[str, str]]
"""How often each line occurs, by its file and its text."""


@dataclass(frozen=True)
class ChangedLines:
    added: Lines = field(default_factory=Counter)
    removed: Lines = field(default_factory=Counter)

    def inverse(self) -> Self:
        return type(self)(self.removed, self.added)

    def includes(self, other: Self) -> bool:
        """Return whether this makes all of the other change. A line that only moves is ignored."""
        added, removed = other.added - other.removed, other.removed - other.added
        return bool(added or removed) and added <= self.added and removed <= self.removed


@dataclass(frozen=True)
class Commit:
    id: str
    parents: list[str]
    message: str
    lines: ChangedLines
    """Its difference from its first parent."""


def between(git: Git, base: str, head: str, paths: Sequence[str] = ()) -> ChangedLines:
    return _read(git, {head: base}, paths).get(head, ChangedLines())


def of_commits(git: Git, revisions: Sequence[str], paths: Sequence[str]) -> list[Commit]:
    """Return the commits that change these paths, oldest first, with their changes to those."""
    options = ("--full-history", "--topo-order", "--reverse", "--min-parents=1")
    listed = git.with_env(GIT_LITERAL_PATHSPECS="1")(
        "rev-list", *options, "--format=%P%n%B%x00", *revisions, "--", *paths
    )
    records = (record.lstrip("\n").split("\n", 2) for record in listed.split("\0") if record)
    commits = [(title.split()[1], parents.split(), text) for title, parents, text in records]
    lines = _read(git, {id: parents[0] for id, parents, _ in commits}, paths) if commits else {}
    return [Commit(id, parents, text, lines[id]) for id, parents, text in commits if id in lines]


def _read(git: Git, bases: dict[str, str], paths: Sequence[str]) -> dict[str, ChangedLines]:
    pairs = "".join(f"{head} {base}\n" for head, base in bases.items())
    output = git.with_env(GIT_LITERAL_PATHSPECS="1")(
        "diff-tree", "--stdin", "-r", *patches.OPTIONS, "--", *paths, stdin=pairs
    )
    _, *parts = _COMMIT.split(output)
    return {commit: _parse(patch) for commit, patch in zip(parts[::2], parts[1::2], strict=True)}


def _parse(patch: str) -> ChangedLines:
    change = ChangedLines()
    _, *parts = _FILE.split(patch)
    for file, text in zip(parts[::2], parts[1::2], strict=True):
        header, _, hunks = text.partition("\n@@")
        # A mode counts as a line, and so does the id of a binary or an empty file.
        for old, new in [*_MODES.findall(header), *([] if hunks else _BLOBS.findall(header))]:
            change.removed[file, old] += 1
            change.added[file, new] += 1
        for line in hunks.split("\n"):
            if line.startswith(("+", "-")) and line[1:].strip():
                (change.added if line[0] == "+" else change.removed)[file, line[1:]] += 1
    return change
