"""Builds the lines that the viewer shows of one file, and the gaps between them."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup

from loopd.cli.ui.diff import syntax, text, words
from loopd.cli.ui.diff.model import Annotation
from loopd.cli.ui.diff.rows import Kind, Row, Rows, overlap
from loopd.queries.changes import (
    SUBMODULE,
    SYMLINK,
    Changes,
    FileChange,
    FileVersion,
    without_ending,
)
from loopd.statemachine.kinds import DiffSide

PAGE_ROWS = 1000
# A page of long lines has fewer rows.
PAGE_CHARACTERS = 200_000
_UNDECODABLE = re.compile("[\udc80-\udcff]")
_DEFINITION = re.compile(r"[A-Za-z_$]|\s+(?:async |pub |export )*(?:def|fn|func|function|class) ")
_HEADING_REACH = 300


@dataclass(frozen=True)
class LineSelection:
    """The part of a file that a request asks for."""

    window: range = range(sys.maxsize)
    asked: range = range(0)
    """Rows to show although they are in no hunk."""
    line: tuple[DiffSide, int] | None = None
    """A line to show wherever it is."""


@dataclass(frozen=True)
class DiffLine:
    kind: Kind
    old: int | None
    new: int | None
    code: Markup
    ending: str
    """What is remarkable about its end."""
    notes: Sequence[object]


@dataclass(frozen=True)
class Gap:
    rows: range
    first: Row
    last: Row
    changed: int
    """How many of its rows are added or removed. They are left for the next page."""
    heading: Markup
    """The definition that the lines below it seem to belong to."""
    is_first: bool
    is_last: bool


@dataclass(frozen=True)
class Patch:
    parts: list[Gap | list[DiffLine]]
    """The lines of a list are all unchanged, or one replacement."""
    notes: list[object]
    """Those that stand at no line of the file."""
    remarks: list[str]


class _Text:
    """One version of a file."""

    def __init__(self, changes: Changes, path: str, version: FileVersion | None) -> None:
        self._changes, self._path, self._version = changes, path, version
        self._is_file = bool(version and version.mode not in (SYMLINK, SUBMODULE))
        self.lines = changes.lines(version)
        whole = "".join(self.lines)
        self.newlines, self.crlfs = whole.count("\n"), whole.count("\r\n")
        self.is_utf8 = whole.isascii() or not _UNDECODABLE.search(whole)

    def masked(self, index: int) -> str:
        return text.masked(without_ending(self.lines[index]), self._changes.secrets)

    def html(self, index: int, masked: str, marks: Sequence[syntax.Span] = ()) -> Markup:
        colours: Sequence[syntax.Span] = ()
        # Masking moves the columns.
        if self._version and self._is_file and masked == without_ending(self.lines[index]):
            by_line = syntax.colours(self._changes, self._path, self._version)
            colours = by_line[index] if index < len(by_line) else ()
        return text.html(masked, colours, marks)

    def ending(self, index: int, *, names_crlf: bool) -> str:
        line = self.lines[index]
        if not line.endswith("\n"):
            return "No newline at the end" if self._is_file else ""
        return "CRLF" if names_crlf and line.endswith("\r\n") else ""


class PatchBuilder:
    def __init__(
        self, changes: Changes, file: FileChange, annotations: Sequence[Annotation]
    ) -> None:
        self._old = _Text(changes, file.old_path, file.old)
        self._new = _Text(changes, file.path, file.new)
        self._rows = Rows(changes.edits(file), len(self._old.lines))
        self._notes: dict[int | None, list[object]] = defaultdict(list)
        for each in annotations:
            index = self._rows.index_of(each.side, each.line) if each.line else None
            self._notes[index].append(each.note)
        crlfs = self._old.crlfs + self._new.crlfs
        self._is_all_crlf = 0 < crlfs == self._old.newlines + self._new.newlines

    def build(self, selection: LineSelection) -> Patch:
        window = overlap(selection.window, range(self._rows.count))
        wanted = self._rows.index_of(*selection.line) if selection.line else None
        pinned = [index for index in (*self._notes, wanted) if index is not None]
        most = self._page_length(self._rows.visible(window, selection.asked, (), PAGE_ROWS))
        shown = self._rows.visible(window, selection.asked, pinned, most)
        remarks = ["Its lines end in CRLF."] if self._is_all_crlf else []
        if not (self._old.is_utf8 and self._new.is_utf8):
            remarks.append("It is not UTF-8. The bytes that do not fit are shown as numbers.")
        return Patch(list(self._parts(window, shown)), self._notes.get(None, []), remarks)

    def _page_length(self, indexes: list[int]) -> int:
        characters = 0
        for count, index in enumerate(indexes):
            version, at = self._source(self._rows[index])
            characters += min(len(version.lines[at]), text.MAX_LINE_LENGTH)
            if characters > PAGE_CHARACTERS:
                return count
        return PAGE_ROWS

    def _parts(self, window: range, shown: list[int]) -> Iterator[Gap | list[DiffLine]]:
        position = window.start
        # Neighbours are equally far from their places in the list.
        groups = groupby(
            enumerate(shown), lambda at: (at[1] - at[0], self._rows[at[1]].kind == "same")
        )
        for _, group in groups:
            indexes = [index for _, index in group]
            if indexes[0] > position:
                yield self._gap(range(position, indexes[0]))
            yield list(self._lines(indexes))
            position = indexes[-1] + 1
        if position < window.stop:
            yield self._gap(range(position, window.stop))

    def _lines(self, indexes: list[int]) -> Iterator[DiffLine]:
        rows = [self._rows[index] for index in indexes]
        sources = [self._source(row) for row in rows]
        texts = [version.masked(at) for version, at in sources]
        removed = sum(row.kind == "removed" for row in rows)
        starts = [masked[: text.MAX_LINE_LENGTH] for masked in texts]
        old_marks, new_marks = words.changed(starts[:removed], starts[removed:])
        for index, row, (version, at), masked, marks in zip(
            indexes, rows, sources, texts, old_marks + new_marks, strict=True
        ):
            yield DiffLine(
                row.kind,
                None if row.kind == "added" else row.old + 1,
                None if row.kind == "removed" else row.new + 1,
                version.html(at, masked, marks),
                version.ending(at, names_crlf=not self._is_all_crlf),
                self._notes.get(index, ()),
            )

    def _gap(self, rows: range) -> Gap:
        first, last = self._rows[rows[0]], self._rows[rows[-1]]
        changed = sum(map(len, self._rows.changed(rows)))
        is_last = rows.stop == self._rows.count
        heading = Markup() if changed or is_last else self._heading(last.new)
        return Gap(rows, first, last, changed, heading, rows.start == 0, is_last)

    def _heading(self, last: int) -> Markup:
        for index in range(last, max(last - _HEADING_REACH, -1), -1):
            if _DEFINITION.match(self._new.lines[index]):
                return text.html(self._new.masked(index).strip()[:100])
        return Markup()

    def _source(self, row: Row) -> tuple[_Text, int]:
        return (self._old, row.old) if row.kind == "removed" else (self._new, row.new)
