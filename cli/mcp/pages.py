"""Cuts a page out of a text that may be too large for memory, and for a model."""

from collections.abc import Iterable
from dataclasses import dataclass

from loopd.common.errors import InputError

# Clients cut a tool's result at about 10,000 tokens, or warn of it.
PAGE_CHARACTERS = 20_000


@dataclass(frozen=True)
class TextPage:
    text: str
    offset: int
    next_offset: int | None
    """None on the last page."""
    total: int
    """The characters in all pages."""
    notes: list[str]


def page_of(pieces: Iterable[str], offset: int, notes: list[str]) -> TextPage:
    """Return the page that starts at this character, or for a negative one the text's end."""
    text, total = "", 0
    for piece in pieces:
        if offset < 0:
            text = (text + piece)[offset:]
        elif len(text) < PAGE_CHARACTERS:
            text += piece[max(offset - total, 0) :]
        total += len(piece)
    if offset > total:
        raise InputError(f"there are only {total} characters. Give a smaller `offset`.")
    start = total - len(text) if offset < 0 else offset
    text = text[:PAGE_CHARACTERS]
    if start + len(text) < total and "\n" in text:
        text = text[: text.rindex("\n") + 1]
    end = start + len(text)
    valid_text = text.encode(errors="replace").decode()  # a diff may have bytes that are not UTF-8
    return TextPage(valid_text, start, end if end < total else None, total, notes)
