"""Describes and lists outages. This module stays light, so that `status` starts quickly."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from loopd.storage import clock
from loopd.storage.home import Home
from loopd.storage.raw_sql import select

OutageReason = Literal["outage", "usage_limit", "login"]
# This starts the key of each resource that all runs on a host need.
HOST_WIDE = "host:"
# Only what a run needs is probed, so an outage can end without anyone seeing it.
_STALE_SECONDS = 150
_CLOCK_SKEW = timedelta(minutes=5)

_SINCE = """SELECT login AS resource, engine AS name, reason, detail, since, checked_at, until, host
    FROM holds WHERE until IS NULL OR until > ?
    UNION ALL SELECT resource, name, reason, detail, since, until, until, host
    FROM past_outages WHERE until > ? ORDER BY since"""


class Outage(NamedTuple):
    """A time in which a resource is unavailable to all runs on a host.

    The reason says how it ends: a usage limit at a known time, a lost login when the engine
    answers a run again, and any other outage when a probe passes.
    """

    resource: str
    """The key of an engine's login or server, a disk, a repository, a remote or the like."""
    name: str
    reason: OutageReason
    detail: str
    since: str
    checked_at: str
    """When the resource was last tried."""
    until: str | None = None
    """When it has ended, or when a usage limit will."""
    host: str = ""
    wanted_bytes: int | None = None
    """For a disk that has some room, but too little: how much must be free for another try."""

    @property
    def is_host_wide(self) -> bool:
        return self.resource.startswith(HOST_WIDE)

    @property
    def is_stale(self) -> bool:
        """Whether it may have ended, since nothing has probed it for a while."""
        return self.reason == "outage" and seconds_between(self.checked_at) > _STALE_SECONDS

    @property
    def is_ongoing(self) -> bool:
        return clock.stamp() < self.until if self.until else not self.is_stale

    @property
    def seconds(self) -> float:
        """How long it is known to have lasted."""
        end = None if self.is_ongoing else self.until or self.checked_at
        return max(seconds_between(self.since, end), 0)


def since(home: Home, time: str) -> list[Outage]:
    """Return the outages on all hosts that have lasted beyond a time, oldest first."""
    found = (Outage(**row) for row in select(home, _SINCE, [time, time]))
    return [
        outage
        for outage in found
        if outage.checked_at < void_from()
        and (outage.until or not outage.is_stale or outage.checked_at > time)
    ]


def void_from() -> str:
    """Return the time from which a record is void, since the clock was far ahead for it."""
    return clock.stamp(clock.now() + _CLOCK_SKEW)


def seconds_between(start: str, end: str | None = None) -> float:
    """Return the seconds from one stored time to another, by default to now."""
    moment = datetime.fromisoformat(end) if end else clock.now()
    return (moment - datetime.fromisoformat(start)).total_seconds()
