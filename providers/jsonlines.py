"""Tolerant reading of an engine's JSON lines. Whatever has an odd shape counts as absent."""

import json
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


def number(value: object) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15:
        return value
    return None


def moment(value: object) -> datetime | None:
    """From seconds since 1970, or from ISO 8601, which is local time if it has no offset."""
    try:
        if (seconds := number(value)) is not None:
            return datetime.fromtimestamp(seconds, UTC)
        return datetime.fromisoformat(text(value)).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        return None
