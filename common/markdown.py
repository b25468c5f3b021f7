"""Builds Markdown from plain text, within a size limit."""

import re
from collections.abc import Iterable, Sequence

from loopd.common.text import shorten

# In characters. A prompt's section stays under this, and says what it left out.
SECTION = 24_000
ITEM = 4_000


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def bullets(items: Sequence[object], most: int = 50) -> str:
    lines = [f"- {_indented(item)}" for item in items[:most]]
    return "\n".join(lines + [f"- … and {len(items) - most:,} more"] * (len(items) > most))


def paragraphs(parts: Iterable[str | None]) -> str:
    return "\n\n".join(part.strip("\n") for part in parts if part)


def _indented(item: object) -> str:
    return shorten(str(item), ITEM).replace("\n", "\n   ")
