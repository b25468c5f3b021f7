"""Finds the YAML front matter at the top of a Markdown text."""

import re

_FRONT_MATTER = re.compile(
    r"""(?:[^\S\n]*+\n)*+---[^\S\n]*+\n(?:[^\S\n]*+(?:\#.*)?\n)*+
    ["']?[\w-]++(?:[ \xa0][\w-]++)?["']?[^\S\n]*+:.*\n  # a key, or it is only a rule
    (?:.*\n)*?(?:---|\.\.\.)[^\S\n]*+(?:\n|$)""",
    re.VERBOSE,
)


def without_front_matter(text: str) -> str:
    match = _FRONT_MATTER.match(text)
    return text[match.end() :].lstrip("\n") if match else text
