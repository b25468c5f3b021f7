"""Corrects what a merge by lines gets wrong in a changelog, where git sees no conflict.

Only lists are moved, so code whose comments look like headings is left alone.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from loopd.workspace.merging.blocks import Block, blocks_of, rank
from loopd.workspace.merging.outline import Line


class _Place(NamedTuple):
    above: tuple[Block, ...]
    """The file itself, and then the headings that the block stands under."""
    block: Block

    @property
    def key(self) -> tuple[bytes, ...]:
        return tuple(map(_name, (*self.above[1:], self.block)))


def tidy(
    merged: list[Line], base: list[Line], sides: Sequence[list[Line]], blank: Line
) -> list[Line]:
    """Return the lines with each new entry under its author's heading, and no heading twice."""
    root, old = _tree(merged), {place.key for place in _places(_tree(base))}
    written = [list(_places(_tree(side))) for side in sides]
    expected: Counter[tuple[bytes, ...]] = Counter()
    for places in written:
        expected |= Counter(place.key for place in places)
    known = old | {place.key for place in _places(root)}
    for places in written:
        if old <= {place.key for place in places}:  # otherwise its new entries may be reworded ones
            for place in places:
                if place.key not in known:
                    _move_back(root, place, expected, blank)
    _join_repeats(root, (), expected, blank)
    lines = [line for block in root.walk() for line in (*block.gap, *block.lines)]
    return [*lines, *reversed(list(takewhile(lambda line: line.is_blank, merged[::-1])))]


def _move_back(
    root: Block, wanted: _Place, expected: Counter[tuple[bytes, ...]], blank: Line
) -> None:
    """Move an entry that has come under the other side's heading, such as that of a release."""
    if wanted.block.first.level or not wanted.block.first.is_bullet:
        return
    places = list(_places(root))
    keys = {place.key for place in places}
    strays = (one for one in places if one.key not in expected and one.key[-1] == wanted.key[-1])
    stray = next(strays, None)
    if stray is None:
        return
    depth = next(n for n, name in enumerate(wanted.key) if name != stray.key[n])
    # A heading that is gone may only have been reworded. But a release does rename this one.
    is_gone = wanted.key[: depth + 1] not in keys and depth < len(wanted.key) - 1
    if is_gone and wanted.key[depth].strip(b"# ") != b"unreleased":
        return
    _remove(stray)
    while not stray.above[-1].children and len(stray.above) > 1:
        stray = _Place(stray.above[:-1], stray.above[-1])
        if stray.key in expected:
            break
        _remove(stray)
    moved = Block(0, wanted.block.gap, wanted.block.lines)
    for heading in reversed(wanted.above[1:]):
        if not moved.first.level:
            moved.gap = heading.children[0].gap
        moved = Block(0, heading.gap, heading.lines, [moved])
    _add(root, moved, blank)


def _join_repeats(
    parent: Block, above: tuple[Block, ...], expected: Counter[tuple[bytes, ...]], blank: Line
) -> None:
    """Join the sections that have one title, unless a side has it that often too."""
    seen: Counter[bytes] = Counter()
    for block in [child for child in parent.children if child.first.level]:
        place = _Place((*above, parent), block)
        seen[_name(block)] += 1
        if seen[_name(block)] > expected[place.key] > 0 and _is_list(block):
            _remove(place)
            _add(parent, block, blank)
    for block in parent.children:
        _join_repeats(block, (*above, parent), expected, blank)


def _remove(place: _Place) -> None:
    siblings = place.above[-1].children
    if siblings[0] is place.block and siblings[1:]:
        siblings[1].gap = place.block.gap
    siblings.remove(place.block)


def _add(parent: Block, block: Block, blank: Line) -> None:
    siblings = parent.children
    same = next((other for other in siblings if _name(other) == _name(block)), None)
    if same:
        for child in block.children:
            _add(same, child, blank)
        return
    index = len(list(takewhile(lambda other: rank(other) <= rank(block), siblings)))
    if index and not block.first.level:  # it is spaced like the list that it joins
        block.gap = siblings[index - 1].gap if index > 1 else []
    elif not index and siblings and not block.gap:
        siblings[0].gap = siblings[0].gap or [blank]
    siblings.insert(index, block)


def _tree(lines: list[Line]) -> Block:
    return Block(0, [], [], blocks_of(lines))


def _places(parent: Block, above: tuple[Block, ...] = ()) -> Iterator[_Place]:
    for block in parent.children:
        yield _Place((*above, parent), block)
        yield from _places(block, (*above, parent))


def _name(block: Block) -> bytes:
    return block.first.title if block.first.level else block.text


def _is_list(block: Block) -> bool:
    entries = [each for each in block.walk() if not each.first.level]
    return bool(entries) and all(entry.first.is_bullet for entry in entries)
