"""Recognises the heading of a scope, in the many ways that people write one."""

import re
from typing import NamedTuple

from loopd.statemachine.plans.markdown import SourceLine

# What people write for a heading: one that Markdown does not see, a numbered item or a bold line.
_PSEUDO_HEADING = re.compile(r"#|\d++[.)]\s.*:|(\*\*|__).*\1:?$")
_TITLE = r"[*_]*+\s*+(?:[:.)\u2013\u2014-]++(?P<title>.*)|$)"
_NUMBERED = re.compile(rf"scope\s*+#?(?P<label>\d++(?>(?:\.\d++)*)[a-z]?){_TITLE}", re.I)
_LETTERED = re.compile(r"scope\s++(?P<label>[^:]++):(?P<title>.+)", re.I)
RECURRING_HEADING = re.compile(rf"recurring\s++scope(?P<label>){_TITLE}", re.I)
SCOPE_WORDS = re.compile(r"[#*_\s]*+(?:scope\s*+#?(\d++)|recurring\s++scope)", re.I)


class ScopeSource(NamedTuple):
    heading: SourceLine
    label: str | None
    """The label as written. It is empty for the recurring scope, and None for a bad heading."""
    title: str
    body: list[SourceLine]


def scope_starting_at(line: SourceLine, level: int | None) -> ScopeSource | None:
    """Return the scope that starts at this line, if any.

    `level` is the level of the previous scope's heading.
    """
    if line.block or not (line.level or _PSEUDO_HEADING.match(line.text)):
        return None
    words = line.text if line.level else line.text.lstrip("#0123456789.) \t\xa0")
    bare = words.lstrip("*_")
    match = _NUMBERED.match(bare) or RECURRING_HEADING.match(bare)
    if not match and (line.level == 3 or line.source[:1].isdigit()):
        match = _LETTERED.match(bare)
    if not match or (level and line.level > level and not match["label"].isdigit()):
        return None  # Scope 2.1 below Scope 2 is a part of it
    title = match["title"] or ""
    emphasis = words.removesuffix(bare)
    if emphasis:
        title = title.removesuffix(emphasis) if title.count(emphasis) % 2 else title
        title = title.removeprefix(emphasis) if title.count(emphasis) % 2 else title
    return ScopeSource(line, match["label"], title.strip(), [])


def describes(heading: SourceLine, titles: dict[str | None, str]) -> bool:
    """Return whether a heading names a scope of the queue again, and is no misnumbered new one."""
    named = SCOPE_WORDS.match(heading.text)
    if not named or not named[1] or named[1] not in titles:
        return False
    starts_anew = named[1] == "1" and len(titles) > 1
    words = set(re.findall(r"\w+", heading.text[named.end() :].lower())) - {"details", "notes"}
    shared = words & set(re.findall(r"\w+", titles[named[1]].lower()))
    return starts_anew or len(shared) * 2 >= len(words)
