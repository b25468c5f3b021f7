"""Lays a run's intervals and incidents out on an axis of time."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from loopd.queries.intervals import Incident, Interval, RunAccount
from loopd.statemachine import states
from loopd.statemachine.pipeline import Pipeline
from loopd.storage import clock

MAX_TICKS = 8
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TICK_INTERVALS = (
    1,
    2,
    5,
    10,
    30,
    *(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * _HOUR for n in (1, 2, 3, 6, 12)),
)
_PHASE_TONES = {
    "plan": "plan", "plan_review": "review", "agent": "code", "address": "address", "gate": "gate",
    "clean_check": "gate", "prove_tests": "gate",
    "review": "review", "opinion": "review", "consult": "plan",
}  # fmt: skip
_KIND_TONES = {"overhead": "chore", "queue": "queued", "wait": "waiting", "outage": "outage"}
# In percent, so that a short step in a long night is still seen.
_MIN_WIDTH = 0.1


class TimeScale:
    """Maps a stored time to a percentage of the timeline's width."""

    def __init__(self, first: str, last: str) -> None:
        self.first, self.last = first, max(first, last)
        self._first = datetime.fromisoformat(first)
        self.seconds = max((datetime.fromisoformat(last) - self._first).total_seconds(), 1)

    def x(self, stamp: str) -> float:
        passed = (datetime.fromisoformat(stamp) - self._first).total_seconds()
        return round(min(max(100 * passed / self.seconds, 0), 100), 3)

    def ticks(self) -> Iterator[tuple[float, str]]:
        """Yield each tick's position and label, at round times of the reader and off the edges."""
        interval, zone = self._tick_interval(), clock.reader_zone.get()
        if interval < _MINUTE:
            label_format = "%H:%M:%S"
        elif interval >= _DAY:
            label_format = "%b %d"
        else:
            label_format = "%H:%M" if self.seconds < _DAY else "%a %H:%M"
        first = self._first.astimezone(zone)
        midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
        whole_intervals = (first - midnight).total_seconds() // interval
        moment = midnight + timedelta(seconds=whole_intervals * interval)
        previous = 3.0
        while True:
            moment += timedelta(seconds=interval)
            stamp = clock.stamp(moment)
            x = self.x(stamp)
            if x >= 97:
                return
            if x > previous:  # an hour that the clocks skip is the same time as the next
                yield x, f"{datetime.fromisoformat(stamp).astimezone(zone):{label_format}}"
                previous = x

    def _tick_interval(self) -> float:
        for interval in _TICK_INTERVALS:
            if self.seconds / interval <= MAX_TICKS:
                return interval
        return _DAY * (1 + self.seconds // (_DAY * MAX_TICKS))


class TimelineBar(NamedTuple):
    interval: Interval
    tone: str
    x: float
    width: float
    """0 if the interval is outside the timeline."""


class TimelineLane(NamedTuple):
    bars: list[TimelineBar]
    marks: list[tuple[float, Incident]]
    rows: list[TimelineBar | Incident]
    """What the list below the lane has, in the order of time."""


def lane(account: RunAccount, pipeline: Pipeline | None, scale: TimeScale) -> TimelineLane:
    bars = [
        _bar(interval, pipeline, scale)
        for interval in account.intervals
        if interval.state not in states.ENDED
    ]
    marks = [
        (scale.x(incident.at), incident)
        for incident in account.incidents
        if scale.first <= incident.at <= scale.last
    ]
    rows: list[TimelineBar | Incident] = [*account.incidents, *filter(_is_worth_a_row, bars)]
    rows.sort(key=lambda row: row.at if isinstance(row, Incident) else row.interval.start)
    return TimelineLane(bars, marks, rows)


def tone(pipeline: Pipeline | None, state: str) -> str:
    """Return the CSS class that gives a state its colour."""
    if state in states.STATUSES:
        return state
    phase = pipeline.phase(state) if pipeline else None
    return _PHASE_TONES.get(phase.kind, "chore") if phase else "chore"


def _bar(interval: Interval, pipeline: Pipeline | None, scale: TimeScale) -> TimelineBar:
    x = scale.x(interval.start)
    is_inside = interval.start >= scale.first or interval.end > scale.first
    width = 0.0
    if is_inside and interval.start <= scale.last:
        width = round(max(scale.x(interval.end) - x, _MIN_WIDTH), 3)
    colour = _KIND_TONES.get(interval.kind) or tone(pipeline, interval.state)
    return TimelineBar(interval, colour, x, width)


def _is_worth_a_row(bar: TimelineBar) -> bool:
    """Leave out the usual moments between two steps, and before the first."""
    least_seconds = {"overhead": 5 * _MINUTE, "queue": 2}.get(bar.interval.kind, 0)
    return bar.interval.cause is not None or bar.interval.seconds >= least_seconds
