"""Reads an engine's JSON lines tolerantly. A value of an unexpected type counts as absent."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

Fields = dict[str, Any]


def parse(line: str | bytes) -> Fields:
    try:
        return table(json.loads(line))
    except (ValueError, RecursionError):
        return {}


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


def moment(value: object) -> datetime | None:
    """Parse a Unix time or an ISO 8601 time. The latter is local time if it has no offset."""
    seconds = number(value)
    try:
        if seconds is not None:
            return datetime.fromtimestamp(seconds, UTC)
        return datetime.fromisoformat(text(value)).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None
