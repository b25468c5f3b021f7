"""Reads the change between two commits, file by file.

No attribute, textconv or external diff applies, so nothing that a coder commits can hide code.
"""

import os
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from loopd.common.errors import InputError
from loopd.common.redaction import Secrets
from loopd.config import repos
from loopd.statemachine.run import Run
from loopd.storage.home import Home
from loopd.workspace.git import Git, file_in_memory
from loopd.workspace.repository import Repository

MAX_FILE_BYTES = 20_000_000
SYMLINK, SUBMODULE, EXECUTABLE = "120000", "160000", "100755"
_GIT_SECONDS = 60
_SMALL_BYTES = 200_000
_SIGN = re.compile(rb"^(?:@@ -(\d+)(,0)?\S* \+(\d+)(,0)?|[-+ ])", re.MULTILINE)


class FileVersion(NamedTuple):
    """A file on one side of a change."""

    mode: str
    id: str
    size: int


@dataclass(frozen=True)
class FileChange:
    path: str
    old_path: str
    status: str
    """Git's letter: A, D, M, R or T."""
    old: FileVersion | None
    new: FileVersion | None
    added: int
    removed: int
    is_binary: bool

    @property
    def versions(self) -> list[FileVersion]:
        return [version for version in (self.old, self.new) if version]

    @property
    def size(self) -> int:
        return max(version.size for version in self.versions)


class Edit(NamedTuple):
    """Lines that replace other lines. `old` and `new` are where they start, counted from 0."""

    old: int
    removed: int
    new: int
    added: int


@dataclass(frozen=True)
class Changes:
    """Reads from one repository. Answers are cached, so give it object ids and never refs."""

    root: Path
    git: Git = field(compare=False)
    secrets: Secrets = field(compare=False)

    @classmethod
    def of(cls, home: Home, run: Run, secrets: Secrets) -> Self:
        repository = repository_of(home, run)
        return cls(repository.root, replace(repository.git, timeout=_GIT_SECONDS), secrets)

    def files(self, old: str, new: str) -> tuple[FileChange, ...]:
        return () if old == new else _files(self, old, new)

    def edits(self, file: FileChange) -> tuple[Edit, ...]:
        old, new = file.old, file.new
        if old and new and SUBMODULE not in (old.mode, new.mode):
            return () if old.id == new.id else _edits(self, old.id, new.id)
        return (Edit(0, len(self.lines(old)), 0, len(self.lines(new))),)

    def lines(self, version: FileVersion | None) -> list[str]:
        """Return a file's lines with their endings. They are not masked."""
        if not version:
            return []
        if version.mode == SUBMODULE:
            return [f"Subproject commit {version.id}\n"]
        read = _small_file if version.size < _SMALL_BYTES else _large_file
        return read(self, version.id)

    def code(self, commit: str, path: str, first: int, last: int) -> list[str]:
        """Return the masked lines from `first` to `last`, or none if there is no such file."""
        if not path or "\0" in path:
            return []
        listed = self.git.ask("--literal-pathspecs", "ls-tree", "-lz", commit, "--", path) or ""
        facts, _, name = listed.partition("\0")[0].partition("\t")
        if name != path:
            return []
        mode, kind, id, size = facts.split()
        if kind != "blob" or int(size) > MAX_FILE_BYTES:
            return []
        lines = self.lines(FileVersion(mode, id, int(size)))[max(first, 1) - 1 : max(last, 0)]
        return [self.secrets.mask(without_ending(line)) for line in lines]


def repository_of(home: Home, run: Run) -> Repository:
    """Return a repository with the run's commits, or raise an error that says where they are."""
    repository = repos.with_commits(home, run)
    if not repository:
        where = f"only on {run.host}" if run.host else f"not in {run.created.repo}"
        raise InputError(
            f"the commits of run {run.id} are {where}. Run `loopd diff` where they are."
        )
    repository.require_present()
    return repository


def without_ending(line: str) -> str:
    return line[:-1].removesuffix("\r") if line.endswith("\n") else line


@lru_cache(maxsize=32)
def _files(changes: Changes, old: str, new: str) -> tuple[FileChange, ...]:
    options = ("-r", "--raw", "--numstat", "--find-renames", "--ignore-submodules=none")
    fields = iter(_without_attributes(changes.git).paths("diff-tree", *options, old, new))
    entries, counts = [], []
    for text in fields:
        if text.startswith(":"):
            *ends, status = text[1:].split()
            old_path = next(fields)
            entries.append((next(fields) if status[0] == "R" else old_path, old_path, status, ends))
        else:
            added, removed, path = text.split("\t", 2)
            counts.append((added, removed))
            if not path:  # the two paths of a rename follow
                next(fields), next(fields)
    sizes = _sizes(changes.git, [id for *_, ends in entries for id in ends[2:] if id.strip("0")])
    files = []
    for (path, old_path, status, ends), (added, removed) in zip(entries, counts, strict=True):
        before, after = (
            FileVersion(mode, id, sizes.get(id, 0)) if id.strip("0") else None
            for mode, id in zip(ends[:2], ends[2:], strict=True)
        )
        is_binary = added == "-"
        lines = (0, 0) if is_binary else (int(added), int(removed))
        files.append(FileChange(path, old_path, status[0], before, after, *lines, is_binary))
    return tuple(files)


def _without_attributes(git: Git) -> Git:
    """Return git with no checkout and no index, which are where it reads .gitattributes.

    The user may have checked out the coder's branch.
    """
    folder = git("rev-parse", "--absolute-git-dir")
    outside = replace(git, cwd=Path(folder)).with_settings(f"core.attributesFile={os.devnull}")
    return outside.with_env(GIT_DIR=folder, GIT_INDEX_FILE=f"{folder}/loopd-no-index")


def _sizes(git: Git, ids: list[str]) -> dict[str, int]:
    asked = "".join(f"{id}\n" for id in ids)
    listed = git("cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize)", stdin=asked)
    pairs = (line.split() for line in listed.splitlines())
    return {id: int(size) for id, size in pairs if size.isdecimal()}  # a submodule's is "missing"


@lru_cache(maxsize=1024)
def _edits(changes: Changes, old: str, new: str) -> tuple[Edit, ...]:
    options = "--text --no-ext-diff --no-textconv --no-color --diff-algorithm=myers --unified=3"
    git = changes.git.with_settings("diff.suppressBlankEmpty=false")
    patch = _output(git, "diff", *options.split(), old, new, "--")
    edits: list[Edit] = []
    at_old = at_new = 0
    is_open = False
    for sign in _SIGN.finditer(patch, len(patch.partition(b"\n@@")[0])):
        if sign[1]:
            # For a side without lines, git gives the line before the hunk.
            at_old = int(sign[1]) if sign[2] else int(sign[1]) - 1
            at_new = int(sign[3]) if sign[4] else int(sign[3]) - 1
            is_open = False
        elif sign[0] == b" ":
            at_old, at_new, is_open = at_old + 1, at_new + 1, False
        else:
            start = edits.pop() if is_open else Edit(at_old, 0, at_new, 0)
            if sign[0] == b"-":
                at_old += 1
            else:
                at_new += 1
            edits.append(Edit(start.old, at_old - start.old, start.new, at_new - start.new))
            is_open = True
    return tuple(edits)


def _lines(changes: Changes, id: str) -> list[str]:
    text = _output(changes.git, "cat-file", "blob", id).decode(errors="surrogateescape")
    return re.findall(r"[^\n]*\n|[^\n]+", text)


_small_file = lru_cache(maxsize=256)(_lines)
_large_file = lru_cache(maxsize=4)(_lines)


def _output(git: Git, *args: str) -> bytes:
    with file_in_memory() as file:
        git(*args, into=file)
        file.seek(0)
        return file.read()
