"""Outages as `status`, `report` and `doctor` show them."""

from dataclasses import dataclass

from loopd.common.text import duration
from loopd.storage import clock, outage_queries
from loopd.storage.home import Home
from loopd.storage.outage_queries import Outage, OutageReason


@dataclass(frozen=True)
class OutageView:
    """The fields are the keys of an outage in JSON."""

    name: str
    reason: OutageReason
    detail: str
    since: str
    until: str | None
    """When it has ended, or when a usage limit will."""
    seconds: float
    ongoing: bool
    host: str | None

    def __str__(self) -> str:
        length, start = duration(round(self.seconds)), clock.local(self.since)
        where = f" on {self.host}" if self.host else ""
        if not self.ongoing:
            return f"Outage of {length}{where}, from {start}, now over: {self.detail}"
        end = f", until {clock.local(self.until)}" if self.until else ""
        return f"Outage of {length} so far{where}, since {start}{end}: {self.detail}"


def since(home: Home, time: str, until: str | None = None) -> list[OutageView]:
    """Return the outages that overlap a span of time, oldest first."""
    found = outage_queries.since(home, time)
    return [_view(outage) for outage in found if until is None or outage.since < until]


def ongoing(home: Home) -> list[OutageView]:
    return [view for view in since(home, clock.stamp()) if view.ongoing]


def _view(outage: Outage) -> OutageView:
    return OutageView(
        name=outage.name,
        reason=outage.reason,
        detail=outage.detail,
        since=outage.since,
        until=outage.checked_at if outage.is_stale and not outage.until else outage.until,
        seconds=round(outage.seconds, 3),
        ongoing=outage.is_ongoing,
        host=outage.host or None,
    )
