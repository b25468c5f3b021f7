"""Finds the YAML front matter at the top of a Markdown text, and splits it into entries.

Values are not parsed here, because front matter often holds another tool's loose YAML. The text
must have LF line endings. Every pattern must take linear time, since a task can be any text.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# A key of one or two words tells front matter from prose between two horizontal rules.
_SHORT_KEY = r"""["']?[$@]?[\w-][\w.-]*+(?:[ \xa0][\w-]++)?["']?[^\S\n]*+:"""
# Before Python 3.11.5, `*+` after a group matches wrongly, so those repeats are atomic groups.
_FRONT_MATTER = re.compile(
    rf"""
    (?>(?:[^\S\n]*+\n)*) ---[^\S\n]*+\n
    (?P<content>
        (?>(?:[^\S\n]*+(?:\#.*)?\n)*)                    # blank lines and comments
        (?>(?:(?!{_SHORT_KEY})["']?\w[^:\n]*+:.*\n)*)    # longer keys
        {_SHORT_KEY}.*\n
        (?:.*\n)*?
    )
    (?:---|\.\.\.)[^\S\n]*+(?:\n|$)
    """,
    re.VERBOSE,
)
_ENTRY = re.compile(
    r"""^["']?(\w[\w \xa0-]*+)["']?[ \t\xa0]*+:.*\n(?>(?:(?:[ \t\xa0#]|-[ \xa0]).*\n|\n)*)""",
    re.MULTILINE,
)


class FrontMatterEntry(NamedTuple):
    """A top-level key of the front matter."""

    key: str
    """The key as it is written, without its quotes."""
    text: str
    """The key's line, and the lines that continue its value."""
    line_index: int
    """The position of the key's line in the whole text, counted from 0."""


class FrontMatter(NamedTuple):
    content: str
    """The lines between the two `---` lines."""
    first_line_index: int
    """The position of the first of those lines in the whole text, counted from 0."""
    end: int
    """The offset in the whole text at which the Markdown starts."""

    @property
    def line_count(self) -> int:
        """Return the number of lines from the top of the text through the closing `---`."""
        return self.first_line_index + self.content.count("\n") + 1

    def entries(self) -> Iterator[FrontMatterEntry]:
        line_index = self.first_line_index
        position = 0
        for match in _ENTRY.finditer(self.content):
            line_index += self.content.count("\n", position, match.start())
            position = match.start()
            yield FrontMatterEntry(match[1].strip(), match[0], line_index)


def find_front_matter(text: str) -> FrontMatter | None:
    match = _FRONT_MATTER.match(text)
    if match is None:
        return None
    return FrontMatter(match["content"], text.count("\n", 0, match.start("content")), match.end())


def without_front_matter(text: str) -> str:
    front_matter = find_front_matter(text)
    return text[front_matter.end :].lstrip("\n") if front_matter else text
