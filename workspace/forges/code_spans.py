"""Finds the parts of a Markdown text that a forge shows as code, and so does not act on."""

import re
import uuid

from markdown_it import MarkdownIt

_CODE = ("fence", "code_block", "code_inline")


def offsets_in_code(text: str, pattern: re.Pattern[str]) -> set[int]:
    """Return where the matches in code start. The parser has no offsets, so each gets a label."""
    label = uuid.uuid4().hex
    labelled = pattern.sub(lambda found: f"{found[0]}{label}{found.start()}x", text)
    blocks = MarkdownIt().enable("table").parse(labelled) if label in labelled else []
    tokens = (token for block in blocks for token in block.children or [block])
    code = " ".join(token.content for token in tokens if token.type in _CODE)
    return set(map(int, re.findall(rf"{label}(\d+)x", code)))
