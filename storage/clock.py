"""The one source of the time of day."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def stamp(moment: datetime | None = None) -> str:
    """ISO 8601 in UTC, at a fixed width, so that stored times sort as text."""
    return (moment or now()).astimezone(UTC).isoformat(timespec="microseconds")
