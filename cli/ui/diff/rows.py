"""Numbers the lines of both versions of a file as one list of rows, and chooses those to show."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from loopd.queries.changes import Edit
from loopd.statemachine.kinds import DiffSide

CONTEXT = 3

# These are CSS classes too.
Kind = Literal["same", "removed", "added"]


class Row(NamedTuple):
    """`old` and `new` count the lines before it in each version."""

    kind: Kind
    old: int
    new: int


class Rows:
    """It stores one entry for each stretch of like rows, so a huge file costs no more."""

    def __init__(self, edits: Sequence[Edit], old_length: int) -> None:
        self._stretches: list[tuple[range, Row]] = []
        self.count = old = new = 0
        for edit in edits:
            self._add(Row("same", old, new), edit.old - old)
            old, new = edit.old + edit.removed, edit.new + edit.added
            self._add(Row("removed", edit.old, edit.new), edit.removed)
            self._add(Row("added", old, edit.new), edit.added)
        self._add(Row("same", old, new), old_length - old)

    def __getitem__(self, index: int) -> Row:
        place = bisect_right(self._stretches, index, key=lambda stretch: stretch[0].start) - 1
        indexes, (kind, old, new) = self._stretches[place]
        step = index - indexes.start
        return Row(
            kind, old if kind == "added" else old + step, new if kind == "removed" else new + step
        )

    def index_of(self, side: DiffSide, line: int) -> int | None:
        for indexes, first in self._stretches:
            step = line - 1 - (first.old if side == "old" else first.new)
            is_on_side = first.kind != ("added" if side == "old" else "removed")
            if is_on_side and 0 <= step < len(indexes):
                return indexes[step]
        return None

    def changed(self, window: range) -> Iterator[range]:
        """Yield the stretches of added or removed rows in the window."""
        start = bisect_right(self._stretches, window.start, key=lambda stretch: stretch[0].stop)
        for place in range(start, len(self._stretches)):
            indexes, first = self._stretches[place]
            if indexes.start >= window.stop:
                break
            if first.kind != "same":
                yield overlap(indexes, window)

    def visible(self, window: range, asked: range, pinned: Iterable[int], most: int) -> list[int]:
        """Return the rows of the window to show.

        Those are the first `most` of the hunks and of `asked`, and all that are near `pinned`.
        """
        hunks = [_with_context(indexes) for indexes in self.changed(window)]
        shown: set[int] = set()
        for indexes in sorted([asked, *hunks], key=lambda indexes: indexes.start):
            shown.update(overlap(indexes, window)[: most - len(shown)])
        for index in pinned:
            shown.update(overlap(_with_context(range(index, index + 1)), window))
        # A button would take the room of the one line that it stands for.
        edges = shown | {window.start - 1, window.stop}
        shown |= {index + 1 for index in edges if index + 2 in edges and index + 1 in window}
        return sorted(shown)

    def _add(self, first: Row, length: int) -> None:
        if length > 0:
            self._stretches.append((range(self.count, self.count + length), first))
            self.count += length


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _with_context(indexes: range) -> range:
    return range(indexes.start - CONTEXT, indexes.stop + CONTEXT)
