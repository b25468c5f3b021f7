"""Keeps a text that loopd posts from notifying people and from closing issues.

It inserts a character that has no width, so the text looks the same and its links still work.
"""

import re

from markdown_it import MarkdownIt

from loopd.workspace.forges.code_spans import offsets_in_code

_BREAK = "\N{ZERO WIDTH SPACE}"
# No forge takes the @ in an e-mail address or in a URL for a mention.
_AT = re.compile(
    r"(?P<url>\bhttps?://[\w./%~+=?&#:@-]+)"
    r"|(?<![a-z0-9])(?:@|&#0*64;|&#x0*40;|&commat;)(?=[\w&\\-])",
    re.IGNORECASE | re.ASCII,
)
_KEYWORD = re.compile(
    r"(?<![a-z])(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|(?:implement|reopen)(?:s|ed|ing)?)"
    r"(?=[\s:*_~>]{1,20}(?:issues?\s+)?(?:\[|\S{0,300}?(?:[#!/]|GH-|(?-i:[A-Z]-))\d))",
    re.IGNORECASE,
)
_BEFORE_NUMBER = re.compile(r"(?:[#!/]|(?i:GH-))(?=\d)")


def markdown(text: str) -> str:
    """Break the mentions outside code, and each closing keyword that stands before a reference.

    A keyword is also broken in code, since a merge may copy the text into a commit's message.
    """
    return _break(text, offsets_in_code(text, _AT))


def title(text: str) -> str:
    """Do the same for a title, in which backticks do not make code."""
    return _break(text, set())


def subject(text: str) -> str:
    """Do the same for a commit's subject. A linter may want its `fix:`, so the number is broken."""
    if _KEYWORD.search(text):
        text = _BEFORE_NUMBER.sub(rf"\g<0>{_BREAK}", text)
    return _break_mentions(text, set())


def description(text: str) -> str:
    """Do the same as `markdown`, but keep loopd's own `Closes` lines.

    Each is a paragraph at the top level. Other people's words are in a quote, a list or code.
    """
    lines = re.split(r"\r\n?|\n", markdown(text))
    for block in MarkdownIt().parse(text):
        is_paragraph = (block.type, block.level) == ("inline", 1)
        if block.map and is_paragraph and re.fullmatch(r"Closes \S+", block.content):
            lines[block.map[0]] = block.content
    return "\n".join(lines)


def _break(text: str, spared: set[int]) -> str:
    return _KEYWORD.sub(rf"\g<0>{_BREAK}", _break_mentions(text, spared))


def _break_mentions(text: str, spared: set[int]) -> str:
    def mention(at: re.Match[str]) -> str:
        return at[0] if at["url"] or at.start() in spared else at[0] + _BREAK

    return _AT.sub(mention, text)
