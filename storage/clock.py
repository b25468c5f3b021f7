"""The one source of the time of day."""

import os
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path

# The dashboard sets it for a request. None is this machine's zone.
reader_zone = ContextVar[tzinfo | None]("reader_zone", default=None)


def now() -> datetime:
    """Return the time. In tests, `LOOPD_CLOCK` names a file with seconds that all processes add."""
    path = os.environ.get("LOOPD_CLOCK")
    offset = float(Path(path).read_text()) if path else 0
    return datetime.now(UTC) + timedelta(seconds=offset)


def stamp(moment: datetime | None = None) -> str:
    """Format a time as ISO 8601 in UTC, at a fixed width, so that stored times sort as text."""
    return (moment or now()).astimezone(UTC).isoformat(timespec="microseconds")


def local(time: str) -> str:
    """Format a stored time for a person, in their time zone."""
    return f"{datetime.fromisoformat(time).astimezone(reader_zone.get()):%Y-%m-%d %H:%M:%S %Z}"
