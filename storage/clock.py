"""The one source of the time of day."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path


def now() -> datetime:
    """Return the time. In tests, `LOOPD_CLOCK` names a file with seconds that all processes add."""
    path = os.environ.get("LOOPD_CLOCK")
    offset = float(Path(path).read_text()) if path else 0
    return datetime.now(UTC) + timedelta(seconds=offset)


def stamp(moment: datetime | None = None) -> str:
    """Format a time as ISO 8601 in UTC, at a fixed width, so that stored times sort as text."""
    return (moment or now()).astimezone(UTC).isoformat(timespec="microseconds")


def local(time: str) -> str:
    """Format a stored time for a person, in the local time zone."""
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M:%S %Z}"
