"""Builds Markdown from plain text, within a size limit."""

import re
from collections.abc import Iterable, Sequence

from loopd.common.text import shorten

# The most characters in a section of a prompt, and in one item of a list.
SECTION = 24_000
ITEM = 4_000


def fenced(text: str) -> str:
    """Return the text as a code block, with a fence that nothing in the text can close."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}\n{text}\n{fence}"


def bullets(items: Sequence[object], most: int = 50) -> str:
    lines = [f"- {_indented(item)}" for item in items[:most]]
    if len(items) > most:
        lines.append(f"- … and {len(items) - most:,} more")
    return "\n".join(lines)


def paragraphs(parts: Iterable[str | None]) -> str:
    return "\n\n".join(part.strip("\n") for part in parts if part)


def _indented(item: object) -> str:
    return shorten(str(item), ITEM).replace("\n", "\n   ")
