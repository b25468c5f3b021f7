"""Words a commit's subject in the forms that linters and hooks commonly ask for."""

import re

from loopd.common.text import one_line
from loopd.common.titles import MAX_TITLE_LENGTH

_MIN_LENGTH = 5
_SHORT_LENGTH = 50
_TYPES = "build|chore|ci|docs|feat|fix|perf|refactor|revert|style|test"
_CONVENTIONAL = re.compile(rf"((?:{_TYPES})(?:\([^()]+\))?!?): (.+)", re.IGNORECASE)
_TYPE_BY_VERB = {"fix": "fix", "document": "docs", "refactor": "refactor", "test": "test"}
_WIP = re.compile(r"\bwip\b", re.IGNORECASE)


def forms(title: str, commit_type: str | None = None) -> list[str]:
    """Return the subjects that a title can become, with the plainest first.

    `commit_type` is its type in Conventional Commits. Without one, its first word decides.
    """
    text = _WIP.sub("work-in-progress", one_line(title)).rstrip("?:!.,; ")
    # Linters take a line that starts with # for a comment.
    is_usable = len(text) >= _MIN_LENGTH and not text.startswith("#")
    plain = text if is_usable else f"Do the task {text}".strip()
    conventional = _conventional(plain, commit_type)
    subjects = (
        one_line(subject, width)
        for width in (MAX_TITLE_LENGTH, _SHORT_LENGTH)
        for subject in (plain, conventional)
    )
    return list(dict.fromkeys(subjects))


def _conventional(subject: str, commit_type: str | None) -> str:
    typed = _CONVENTIONAL.fullmatch(subject)
    if typed:
        return f"{typed[1].lower()}: {_without_capital(typed[2])}"
    verb = subject.split()[0].lower()
    return f"{commit_type or _TYPE_BY_VERB.get(verb, 'feat')}: {_without_capital(subject)}"


def _without_capital(text: str) -> str:
    """Return the text with no capital at its start. A name such as README is quoted instead."""
    word, space, rest = text.partition(" ")
    if not word[0].isupper():
        return text
    is_name = any(letter.isupper() for letter in word[1:])
    start = f"`{word}`" if is_name else word.lower()
    return f"{start}{space}{rest}"
