"""Classifies the lines of a plan's Markdown, and extracts commands from them.

Every pattern here must take linear time, since a task can be any text.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.token import Token

from loopd.common.front_matter import find_front_matter

BULLET = r"(?:[-*+\u2022]|\d{1,9}[.)])\s++"
_MAX_NESTING = 40
_SHAPE_HEADING = re.compile(r"^#++[^\w\n]*+execution[^\S\n]++shape", re.M | re.I)
_MARGIN = re.compile(r"[\s#*+\d.)-]*+")
_ITEM = re.compile(rf"\s*+{BULLET}")
_RULE = re.compile(r"[-*_]{3,}")
_FENCED = re.compile(
    r"^[ \t]*+(`{3,}+|~{3,}+)[^`\n]*+$.*?(?:^[ \t]*+\1[`~]*+[ \t]*+$|\Z)", re.M | re.DOTALL
)
_SPAN = re.compile(r"(`++)(.+?)(?<!`)\1(?!`)", re.DOTALL)
_BETWEEN_SPANS = re.compile(rf"(?>(?:^[^\S\n]*+{BULLET}|[\s,;.]|and\b|then\b)*)", re.M | re.I)
_SHELLS = ("", "sh", "bash", "zsh", "shell", "console", "shell-session", "text")


@dataclass
class SourceLine:
    number: int
    source: str
    text: str
    """The source without its indentation, or a heading without its marks."""
    kind: Literal["text", "heading", "underline", "indented", "fence", "comment", "deep"] = "text"
    level: int = 0
    block: Token | None = None
    """The fence or comment that the line is in."""
    unclosed: bool = False

    @cached_property
    def indent(self) -> int:
        spaced = self.source.expandtabs(4)
        return len(spaced) - len(spaced.lstrip())

    @cached_property
    def item(self) -> str | None:
        """Return the text after the line's bullet, or None if it has no bullet."""
        match = _ITEM.match(self.source)
        return self.source[match.end() :] if match else None


def _comment(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse only comments and <pre> as HTML blocks.

    Other HTML is text, because a tag such as <details> would swallow the heading below it.
    """
    opens = state.src.startswith(("<!--", "<pre>"), state.bMarks[start] + state.tShift[start])
    return opens and html_block(state, start, end, silent)


def read_lines(text: str) -> list[SourceLine]:
    lines = [SourceLine(n, source, source.strip()) for n, source in enumerate(text.split("\n"), 1)]
    skipped = _front_matter_lines(text)
    body = "".join(f"{_with_plain_margin(line.source)}\n" for line in lines[skipped:])
    # The rules left out can take quadratic time. A quoted line keeps its ">", so it means nothing.
    markdown = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING})
    markdown.disable(["inline", "reference", "blockquote"])
    markdown.block.ruler.at("html_block", _comment, {"alt": ["paragraph"]})
    for token in markdown.parse("\n" * skipped + body):
        if token.map:
            _mark(lines, token, *token.map)
    return lines


def _front_matter_lines(text: str) -> int:
    """Return the number of lines to skip at the top of the text.

    A plan that starts with a horizontal rule can look like front matter, with its heading as a
    comment and `executionShape` as a key. That is not skipped.
    """
    front_matter = find_front_matter(text)
    if front_matter is None or _SHAPE_HEADING.search(front_matter.content):
        return 0
    return front_matter.line_count


def _with_plain_margin(source: str) -> str:
    """Replace non-breaking spaces after a # or a bullet, where Markdown does not accept them.

    The rest of the line is unchanged, since commands must keep theirs.
    """
    return _MARGIN.sub(lambda margin: re.sub(r"[^\S\t]", " ", margin[0]), source, count=1)


def _mark(lines: list[SourceLine], token: Token, start: int, end: int) -> None:
    first = lines[start]
    if token.type == "list_item_open" and token.level >= _MAX_NESTING - 1:
        first.kind = "deep"  # markdown-it reads no further
    elif token.type == "code_block":
        for line in lines[start:end]:
            line.kind = "indented"
    elif token.type in ("fence", "html_block"):
        unclosed = not _is_closed(token, end - start)
        for line in lines[start:end]:
            line.kind = "fence" if token.type == "fence" else "comment"
            line.block, line.unclosed = token, unclosed
    elif token.type == "heading_open":
        if token.markup.startswith("#"):
            words = first.text.partition(token.markup)[2]
            bare = words.rstrip("#")
            first.text = (bare if bare[-1:].isspace() else words).strip()
        elif end - start == 2 and not first.text.endswith((".", "`")):
            lines[start + 1].kind = "underline"
        else:
            return  # a paragraph with a rule right below it
        first.kind, first.level = "heading", int(token.tag[1])


def _is_closed(block: Token, length: int) -> bool:
    if block.type == "html_block":
        return "-->" in block.content or "</pre>" in block.content
    return block.content.count("\n") == length - 2


def first_broken(lines: list[SourceLine]) -> SourceLine | None:
    """Return the first fence that is unclosed, or that is closed by the next fence's end."""
    for _, group in groupby(lines, lambda line: id(line.block)):
        first, *rest = group
        if first.block and first.kind == "fence":
            markup = first.block.markup
            if first.unclosed or any(line.text.startswith(markup) for line in rest[:-1]):
                return first
    return None


def continues(label: SourceLine, before: SourceLine, line: SourceLine) -> bool:
    """Return whether a line belongs to a label's value.

    In doubt it does, so that no command is left out.
    """
    if line.level or (not line.block and _RULE.fullmatch(line.text)):
        return False
    if not line.text or line.block or line.indent > label.indent or label.item is None:
        return True
    return (line.item or line.text).startswith("`") or (line.item is None and bool(before.text))


def without_fences(text: str) -> str:
    """Blank out the fenced code. This is an estimate, for text that is too large to parse."""
    return _FENCED.sub(lambda fence: "\n" * fence[0].count("\n"), text)


def source(lines: list[SourceLine]) -> str:
    filled = [index for index, line in enumerate(lines) if line.source.strip()]
    kept = lines[filled[0] : filled[-1] + 1] if filled else []
    return "\n".join(line.source for line in kept)


def commands(value: list[SourceLine]) -> tuple[str, ...]:
    """Return the commands of a value that consists only of commands.

    A value that mixes in prose gives none, so that half of an instruction is never run.
    """
    value = [line for line in value if line.text and line.kind != "comment"]
    fence = next((line.block for line in value if line.block), None)
    if fence is None:
        return _spans("\n".join(line.text for line in value))
    return _script(fence) if all(line.block is fence for line in value) else ()


def _spans(text: str) -> tuple[str, ...]:
    found: list[str] = []
    position = 0
    while True:
        gap = _BETWEEN_SPANS.match(text, position)
        if gap is None or gap.end() == len(text):
            return tuple(found)
        span = _SPAN.match(text, gap.end())
        if not span or not span[2].strip() or (len(span[1]) > 2 and "\n" in span[2]):
            return ()
        # A wrapped span is one line, as Markdown shows it.
        found.append(re.sub(r"(?<!\\)\n", " ", span[2]).strip())
        position = span.end()


def _script(fence: Token) -> tuple[str, ...]:
    script = fence.content.strip()
    if not script or fence.info.strip().lower().partition(" ")[0] not in _SHELLS:
        return ()
    starts = [line.strip() for line in script.replace("\\\n", "").split("\n")]
    prompts = {line.startswith("$ ") for line in starts if line and not line.startswith("#")}
    if len(prompts) != 1:
        return ()  # only comments, or a transcript that shows output too
    script = re.sub(r"(?m)^[ \t]*+\$ ", "", script)
    return (f"set -e\n{script}" if "\n" in script else script,)
