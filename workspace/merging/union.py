"""Merges a file, such as a changelog, in which both sides have added lines at the same place."""

import re
import tempfile
from itertools import pairwise, takewhile
from pathlib import Path

from loopd.workspace.git import Git, GitError
from loopd.workspace.merging.blocks import Block, blocks_of, rank
from loopd.workspace.merging.outline import Line, parse, placements
from loopd.workspace.merging.tidying import tidy

_CONFLICT = re.compile(r"<{7}.*\n([\d\n]*)\|{7}.*\n([\d\n]*)={7}\n([\d\n]*)>{7}.*\n")
_MOST_CONFLICTS = 127  # `git merge-file` exits with their number, and with more for an error


def unite(git: Git, base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    """Return the file with the additions of both sides.

    Return None if a conflict is of another kind, or an entry would come under another heading.
    """
    if b"\0" in base + ours + theirs:
        return None
    newline = b"\r\n" if b"\r\n" in (ours if b"\n" in ours else theirs) else b"\n"
    old, *sides = (
        parse(text + newline if text and not text.endswith(b"\n") else text)
        for text in (base, ours, theirs)
    )
    merged, *rest = _merge_lines(git, old, *sides)
    for index in range(0, len(rest), 4):
        our_lines, replaced, their_lines, below = rest[index : index + 4]
        if replaced:
            return None
        merged = _insert(merged, (our_lines, their_lines), below, Line(newline))
    merged = tidy(parse(_joined(merged)), old, sides, Line(newline))
    text = _joined(merged)
    added = {place for side in sides for place in placements(side)} - set(placements(old))
    if not added <= set(placements(parse(text))):
        return None
    return text if ours.endswith(b"\n") or theirs.endswith(b"\n") else text.removesuffix(newline)


def _joined(lines: list[Line]) -> bytes:
    return b"".join(line.text for line in lines)


def _merge_lines(
    git: Git, base: list[Line], ours: list[Line], theirs: list[Line]
) -> list[list[Line]]:
    """Return the merged lines up to the first conflict, and then four lists for each conflict.

    Those are our lines, the base's, theirs, and the merged lines up to the next conflict. Git is
    given a number for each line, so that it splits no heading and no line looks like a marker.
    """
    texts = dict.fromkeys(line.text for line in (*base, *ours, *theirs))
    numbers = {text: str(number) for number, text in enumerate(texts)}
    with tempfile.TemporaryDirectory(prefix="loopd-") as folder:
        files = {f"{folder}/ours": ours, f"{folder}/base": base, f"{folder}/theirs": theirs}
        for path, lines in files.items():
            Path(path).write_text("".join(f"{numbers[line.text]}\n" for line in lines))
        result = git.attempt("merge-file", "--stdout", "--diff3", *files)
    if not 0 <= result.code <= _MOST_CONFLICTS:
        raise GitError(f"`git merge-file` failed: {result.err}")
    parts = [part.split() for part in _CONFLICT.split(result.out + "\n")]
    # One text may be a heading or code in one place only, so each side is read in its own order.
    known = {numbers[line.text]: line for line in (*base, *theirs, *ours)}
    sources = {1: ours, 3: theirs}
    return [
        _find([known[number] for number in part], sources.get(index % 4, []))
        for index, part in enumerate(parts)
    ]


def _find(wanted: list[Line], source: list[Line]) -> list[Line]:
    """Return the source's lines that have the same text as these, or else these."""
    texts = [line.text for line in wanted]
    starts = (index for index, line in enumerate(source) if [line.text] == texts[:1])
    runs = (source[start : start + len(texts)] for start in starts)
    return next((run for run in runs if [line.text for line in run] == texts), wanted)


def _insert(
    above: list[Line], additions: tuple[list[Line], list[Line]], below: list[Line], blank: Line
) -> list[Line]:
    """Return the lines with both additions between them, spaced as their authors spaced them."""
    leading, trailing = _blanks(above[::-1]), _blanks(below)
    above, below = above[: len(above) - len(leading)], below[len(trailing) :]
    sides = [[*leading, *lines, *trailing] for lines in additions]
    is_loose = any(_is_loose([*above[-1:], *lines, *below[:1]]) for lines in sides)
    has_blanks = any(line.is_blank for lines in sides for line in lines)
    roots = _combine(blocks_of(sides[0], side=0), blocks_of(sides[1], side=1))
    blocks = [block for root in roots for block in root.walk()]
    if not blocks:
        return [*above, *sides[0], *below]
    merged = [*above, *blocks[0].gap, *blocks[0].lines]
    for previous, block in pairwise(blocks):
        gap = block.gap
        if previous.side != block.side and block.first.level:
            gap = gap or ([blank] if has_blanks else [])
        elif previous.side != block.side and not previous.first.level:
            ends_apart = bool(block.gap or sides[block.side][-1].is_blank)
            gap = [blank] if (is_loose if block.first.is_bullet else ends_apart) else []
        merged += [*gap, *block.lines]
    return [*merged, *_blanks(sides[blocks[-1].side][::-1]), *below]


def _blanks(lines: list[Line]) -> list[Line]:
    return list(takewhile(lambda line: line.is_blank, lines))


def _is_loose(lines: list[Line]) -> bool:
    """Return whether a blank line separates two items of a list."""
    return any(
        not first.level and not first.is_blank and second.is_blank and third.is_bullet
        for first, second, third in zip(lines, lines[1:], lines[2:], strict=False)
    )


def _combine(ours: list[Block], theirs: list[Block]) -> list[Block]:
    """Return our blocks and then theirs, with those that both have only once."""
    headings = {block.first.title: block for block in ours if block.first.level}
    entries = b"".join(block.text for block in ours if not block.first.level)
    added: list[Block] = []
    for block in theirs:
        same = headings.get(block.first.title) if block.first.level else None
        # A paragraph that follows a new entry may be a part of it.
        stands_alone = not block.first.level and (block.first.is_bullet or not added)
        if same:
            same.children = _combine(same.children, block.children)
        elif not (stands_alone and b"\n" + block.text in b"\n" + entries):
            added.append(block)
    return sorted([*ours, *added], key=rank)
