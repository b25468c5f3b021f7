"""Reads an engine's JSON lines tolerantly. A value of an unexpected type counts as absent."""

import json
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

Fields = dict[str, Any]
_STRING = r'("(?:\\.|[^"\\])*")'
_COMMENT, _LAST_COMMA = r"//[^\n]*|/\*.*?\*/", r",(?=\s*[\]}])"


def parse(line: str | bytes) -> Fields:
    try:
        return table(json.loads(line))
    except (ValueError, RecursionError):
        return {}


def parse_with_comments(source: str) -> Fields:
    """Parse a file of settings, which may have comments and trailing commas."""
    for extra in (_COMMENT, _LAST_COMMA):
        source = re.sub(f"{_STRING}|{extra}", r"\1", source, flags=re.DOTALL)
    return parse(source)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Fields:
    """Return settings with changes at any depth. A list replaces a list."""
    both = (key for key in changes if table(base.get(key)) and isinstance(changes[key], dict))
    return {**base, **changes, **{key: merged(base[key], changes[key]) for key in both}}


def table(value: object) -> Fields:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Fields]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def first_text(values: Iterable[object]) -> str:
    """Return the first value that is a non-empty string, or else an empty string."""
    return next((value for value in values if isinstance(value, str) and value), "")


def number(value: object) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15:
        return value
    return None


def count(value: object) -> int:
    return int(number(value) or 0)


def moment(value: object) -> datetime | None:
    """Parse a Unix time or an ISO 8601 time. The latter is local time if it has no offset."""
    seconds = number(value)
    try:
        if seconds is not None:
            return datetime.fromtimestamp(seconds, UTC)
        return datetime.fromisoformat(text(value)).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None
