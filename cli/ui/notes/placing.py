"""Finds the line of the shown diff at which each finding and comment stands now.

It calls git a few times for each commit that was reviewed, however many findings that has.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from loopd.cli.ui.diff.model import Annotation, DiffRange
from loopd.cli.ui.diff.text import html, masked, spelled_out
from loopd.cli.ui.notes import lines
from loopd.cli.ui.notes.threads import Place, Thread
from loopd.common.redaction import Secrets
from loopd.statemachine.records import storable
from loopd.workspace.git import Git

_CONTEXT = 2
_MOST_LINES = 20


class CodeLine(NamedTuple):
    number: int | None
    text: str
    is_meant: bool


@dataclass(frozen=True)
class PlacedThread:
    thread: Thread
    where: str = ""
    """The place as it was given, if the thread does not simply stand there."""
    mark: str = ""
    """Why it does not stand at its line."""
    code: tuple[CodeLine, ...] = ()
    """The code as it was."""


@dataclass(frozen=True)
class Placer:
    git: Git
    shown: DiffRange
    old_paths: dict[str, str]
    """The old path of each file in the diff, by its path."""
    secrets: Secrets
    gone: str
    """The mark for a line that the diff's commit does not have."""

    def place(self, threads: Sequence[Thread]) -> list[Annotation]:
        options = [self._options(thread) for thread in threads]
        files = lines.read(self.git, (each[:2] for listed in options for each in listed))
        found = [next((each for each in listed if each[:2] in files), None) for listed in options]
        wanted: dict[tuple[str, str], set[str]] = {}
        for place in filter(None, found):
            wanted.setdefault(self._ends(place), set()).add(place.path)
        edits = {ends: lines.edits(self.git, *ends, paths) for ends, paths in wanted.items()}
        return [
            self._at(thread, place, files[place[:2]], edits[self._ends(place)][place.path])
            if place
            else self._without_code(thread, listed)
            for thread, place, listed in zip(threads, found, options, strict=True)
        ]

    @cached_property
    def _real_paths(self) -> dict[str, str]:
        """The diff's paths by their form in the journal, which is masked and valid UTF-8."""
        paths = [*self.old_paths.values(), *self.old_paths]
        journaled = {storable(self.secrets.mask(path)): path for path in paths}
        return journaled | {path: path for path in paths}

    def _options(self, thread: Thread) -> list[Place]:
        """Return where it was raised: first on the shown commit, and then from the latest back."""
        places = sorted(thread.places, key=lambda place: place.commit == self.shown.new)
        return [each for place in reversed(places) for each in self._spellings(place)]

    def _ends(self, place: Place) -> tuple[str, str]:
        return place.commit, self.shown.old if place.side == "old" else self.shown.new

    def _spellings(self, place: Place) -> list[Place]:
        """Return the places that may be meant, likeliest first. A reviewer words paths loosely."""
        place = place._replace(path=self._real_paths.get(place.path, place.path))
        suffix = re.search(r"(?::|#L)(\d{1,9})[\d:L-]*$", place.path)
        bare = place.path[: suffix.start()] if suffix else place.path
        bare = posixpath.normpath("/" + bare.strip("`'\" ")).lstrip("/")
        names = {*self.old_paths, *self.old_paths.values()}
        longer = [name for name in names if name.endswith(f"/{bare}")]
        shorter = sorted((name for name in names if bare.endswith(f"/{name}")), key=len)
        paths = [bare, re.sub("^[ab]/", "", bare), *shorter[-1:]]
        paths += longer if len(longer) == 1 else []
        paths += [self.old_paths[path] for path in paths if path in self.old_paths]
        line = place.line or (int(suffix[1]) if suffix else None) or None
        return [place, *(place._replace(path=path, line=line) for path in paths)]

    def _at(
        self, thread: Thread, place: Place, code: list[str], later: lines.FileEdits
    ) -> Annotation:
        path, where = later.path or place.path, spelled_out(masked(_where(place), self.secrets))
        is_listed = path in self.old_paths or path in self.old_paths.values()
        if place.line is None:
            note = PlacedThread(thread, "" if is_listed else where)
            return Annotation(path, place.side, None, note)
        if thread.is_from_a_forge and not _ends_at(thread.quoted, code, place.line):
            note = PlacedThread(thread, where, self.gone, self._quoted(thread))
            return Annotation(path, place.side, None, note)
        if place.line > len(code):
            return Annotation(path, place.side, None, PlacedThread(thread, where, "no such line"))
        line = later.follow(place.line)
        if line and is_listed:
            first = place.first_line and later.follow(place.first_line)
            note = PlacedThread(thread, f"lines {first} to {line}" if first else "")
            return Annotation(path, place.side, line, note)
        if is_listed and place.commit == self.shown.old:  # the diff has it as a removed line
            return Annotation(path, "old", place.line, PlacedThread(thread))
        note = PlacedThread(thread, where, "" if line else self.gone, self._excerpt(place, code))
        return Annotation(path, place.side, None, note)

    def _without_code(self, thread: Thread, options: list[Place]) -> Annotation:
        """Place a thread that names no file, or one that its commit lacks, or that is gone."""
        path = next((each.path for each in options if each.path in self.old_paths), "")
        note = unplaced(thread)
        mark = note.mark or (self.gone if thread.quoted else "")
        return Annotation(
            path, "new", None, PlacedThread(thread, note.where, mark, self._quoted(thread))
        )

    def _readable(self, line: str) -> str:
        return html(masked(line, self.secrets))

    def _excerpt(self, place: Place, code: list[str]) -> tuple[CodeLine, ...]:
        assert place.line is not None
        first = place.first_line or place.line
        start = max(first - _CONTEXT, place.line - _MOST_LINES, 1)
        numbered = enumerate(code[start - 1 : place.line + _CONTEXT], start)
        return tuple(
            CodeLine(number, self._readable(text), first <= number <= place.line)
            for number, text in numbered
        )

    def _quoted(self, thread: Thread) -> tuple[CodeLine, ...]:
        texts = [text for text in thread.quoted.splitlines() if not text.startswith("@@")]
        return tuple(
            CodeLine(None, self._readable(text), thread.is_from_a_forge and number == len(texts))
            for number, text in enumerate(texts, start=1)
        )


def unplaced(thread: Thread) -> PlacedThread:
    where = _where(thread.places[-1]) if thread.places else ""
    return PlacedThread(thread, where, "no such file" if thread.no_such_file else "")


def _where(place: Place) -> str:
    span = f"{place.first_line}-{place.line}" if place.first_line else place.line
    return f"{place.path}:{span}" if place.line else place.path


def _ends_at(hunk: str, code: list[str], line: int) -> bool:
    """Return whether a forge's hunk ends with this line, and so is not about an older commit."""
    last = [text for text in hunk.splitlines() if not text.startswith("\\")][-1:]
    own = [text.strip() for text in code[line - 1 : line]]
    return not last or [last[0][1:].strip()] == own  # GitLab gives no hunk
