"""Reads the headings and entries of a changelog in Markdown, reStructuredText or plain text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_HASHES = re.compile(rb"(?:\xef\xbb\xbf)?(#{1,6})[ \t]+\S")
_RULE = re.compile(rb"([-=~^\"'+*#])\1{2,}\s*$")
_BULLET = re.compile(rb"\s*(?:[-*+]|\d+[.)])\s")
_LABEL = re.compile(rb".*(?::|\*\*)\s*$")
# Plain lines above a list rank below all other headings: first "1.2 (May)", then "Fixed:".
_PLAIN_LEVEL, _LABEL_LEVEL = 7, 8


@dataclass(frozen=True)
class Line:
    text: bytes
    """A heading's text includes its overline and underline."""
    level: int = 0
    """The depth of a heading, or 0 for any other line."""
    fenced: bool = False

    @property
    def is_blank(self) -> bool:
        return not self.fenced and not self.text.strip()

    @property
    def is_bullet(self) -> bool:
        return not self.fenced and bool(_BULLET.match(self.text))

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())

    @property
    def title(self) -> bytes:
        """A heading's text, without what two people would write differently."""
        words = (line.strip() for line in self.text.splitlines() if not _RULE.match(line))
        return b"".join(words).lower().replace(b"[", b"").replace(b"]", b"")


def parse(text: bytes) -> list[Line]:
    """Return the lines of a text that ends in a newline."""
    raw = re.findall(rb"[^\n]*\n", text)
    lines: list[Line] = []
    styles: dict[tuple[int, int], int] = {}
    index, fenced = 0, False
    while index < len(raw):
        line, size, level = raw[index], 1, 0
        is_fence = line.lstrip().startswith(b"```") and line.count(b"```") == 1
        hashes = _HASHES.match(line)
        underlined = _underlined_size(raw[index : index + 3])
        if fenced or is_fence:
            pass
        elif hashes:
            level = len(hashes[1])
        elif underlined:
            size = underlined
            level = styles.setdefault((size, raw[index + size - 1][0]), len(styles) + 1)
        elif not lines or lines[-1].is_blank or lines[-1].level:
            level = _plain_level(line, raw[index + 1 : index + 3])
        lines.append(Line(b"".join(raw[index : index + size]), level, fenced))
        fenced ^= is_fence
        index += size
    return lines


def placements(lines: list[Line]) -> Iterator[tuple[bytes, ...]]:
    """Yield each line of an entry, after the titles of the headings that it stands under."""
    above: list[Line] = []
    for line in lines:
        if line.level:
            above = [*(heading for heading in above if heading.level < line.level), line]
        elif not line.is_blank:
            yield (*(heading.title for heading in above), line.text.strip())


def _underlined_size(lines: list[bytes]) -> int:
    """Return the number of lines in the underlined title that these begin with, or 0."""
    match [bool(_RULE.match(line)) for line in lines]:
        case [True, False, True] if lines[0] == lines[2] and lines[1].strip():
            return 3
        case [False, True, *_] if _is_plain(lines[0]):
            return 2
    return 0


def _plain_level(line: bytes, following: list[bytes]) -> int:
    first = next((text for text in following if text.strip()), b"")
    if not _is_plain(line) or _RULE.match(line) or not _BULLET.match(first):
        return 0
    return _LABEL_LEVEL if _LABEL.match(line) else _PLAIN_LEVEL


def _is_plain(line: bytes) -> bool:
    return not line[:1].isspace() and not _BULLET.match(line)
