"""Works out a task's title, for commit subjects, pull requests and names."""

import re

from loopd.common.front_matter import find_front_matter, without_front_matter
from loopd.common.text import one_line, plain

MAX_TITLE_LENGTH = 72
# Markdown wants a space after each mark, which tells it from `#include`, `*args` and `-v`.
_LEADING_MARKS = re.compile(r"(?:(?:#{1,6}|[-*+\u2022]|\d{1,9}[.)])(?:\s+|$)(?:\[[ xX]\]\s+)?)*")
_CLOSING_MARKS = re.compile(r"\s#+$")
_MARKS_ONLY = re.compile(r"[\s#*_>`~=+-]*")


def title(task: str) -> str:
    """Return the task's first line without its heading and list marks, cut to fit a subject."""
    line = first_line(task)
    if re.match(r"#{1,6}\s", line):
        line = _CLOSING_MARKS.sub("", line)
    return one_line(_LEADING_MARKS.sub("", line, count=1) or line, MAX_TITLE_LENGTH)


def first_line(task: str) -> str:
    """Return the first line after the front matter that is more than a rule or an empty mark.

    If that only opens a section, as "## Description" does, the front matter's title is better.
    """
    start = without_front_matter(task)[:4096].replace("\xa0", " ")
    lines = (plain(line).strip() for line in start.splitlines())
    line = next((line for line in lines if not _MARKS_ONLY.fullmatch(line)), "task")
    return (_declared_title(task) or line) if line.startswith(("##", "<!--")) else line


def _declared_title(task: str) -> str | None:
    front_matter = find_front_matter(task)
    entries = front_matter.entries() if front_matter else ()
    entry = next((entry.text for entry in entries if entry.key.lower() == "title"), None)
    if entry is None:
        return None
    import yaml  # slow to import, and few tasks need it

    try:
        [value] = yaml.load(entry[:4096], yaml.BaseLoader).values()
    except (yaml.YAMLError, AttributeError, ValueError, RecursionError):
        value = entry.partition(":")[2]  # such as a title that has a colon and no quotes
    return " ".join(plain(value).split()) if isinstance(value, str) else None
