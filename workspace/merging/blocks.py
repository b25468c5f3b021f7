"""Groups the lines of a changelog into entries, under their headings."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from loopd.workspace.merging.outline import Line


@dataclass(eq=False)
class Block:
    """An entry, or a heading with the blocks under it."""

    side: int
    gap: list[Line]
    """The blank lines above it."""
    lines: list[Line]
    children: list["Block"] = field(default_factory=list)

    @property
    def first(self) -> Line:
        return self.lines[0]

    @property
    def text(self) -> bytes:
        return b"".join(line.text.rstrip() + b"\n" for line in self.lines)

    def walk(self) -> Iterator["Block"]:
        yield self
        for child in self.children:
            yield from child.walk()


def blocks_of(lines: list[Line], side: int = 0) -> list[Block]:
    roots: list[Block] = []
    headings: list[Block] = []
    gap: list[Line] = []
    last: Block | None = None
    for line in lines:
        if line.is_blank:
            gap.append(line)
            continue
        if last and _continues(last.first, line, after_gap=bool(gap)):
            last.lines += [*gap, line]
        else:
            last = Block(side, gap, [line])
            headings = [one for one in headings if not line.level or one.first.level < line.level]
            (headings[-1].children if headings else roots).append(last)
            if line.level:
                headings.append(last)
        gap = []
    return roots


def _continues(first: Line, line: Line, *, after_gap: bool) -> bool:
    """Return whether the line belongs to the entry that begins with `first`."""
    if first.level or line.level:
        return False
    return line.fenced or line.indent > first.indent or not (after_gap or line.is_bullet)


def rank(block: Block) -> tuple[bool, int, bool, bool]:
    """Order blocks so that none comes under a heading that it was not written under.

    A heading with no entries of its own was put above older ones, so it stays next to them.
    """
    if not block.first.level:
        return False, 0, False, False
    *_, last = block.walk()
    return True, -block.first.level, b"unreleased" not in block.first.title, bool(last.first.level)
