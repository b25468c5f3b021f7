"""The dashboard page of a batch: a timeline with a bar for each run, coloured by phase."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from loopd.cli.ui.rendering import TemplateContext, page_number
from loopd.cli.ui.routing import page_route
from loopd.queries import wait_reasons
from loopd.queries.live import LiveRuns, LiveView, RunHistory
from loopd.scheduler import incidents, red_bases
from loopd.statemachine import events, states
from loopd.statemachine.events import Entry
from loopd.statemachine.pipeline import Pipeline
from loopd.storage import clock, run_queries

PER_PAGE = 100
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
_TONES = {
    "plan": "plan", "plan_review": "review", "agent": "code", "address": "address", "gate": "gate",
    "clean_check": "gate", "prove_tests": "gate",
    "review": "review", "opinion": "review", "consult": "plan",
}  # fmt: skip


class StateSpan(NamedTuple):
    state: str
    tone: str
    start: str
    end: str
    note: str


@dataclass(frozen=True)
class TimelineLane:
    run: LiveView
    spans: list[StateSpan]
    marks: list[tuple[str, str]]
    """The time and the description of each incident."""
    incidents: list[str]


class TimeScale:
    """Maps a stored time to a percentage of the timeline's width."""

    def __init__(self, first: str, last: str) -> None:
        self._first = datetime.fromisoformat(first)
        self.seconds = max((datetime.fromisoformat(last) - self._first).total_seconds(), 1)

    def x(self, stamp: str) -> float:
        passed = (datetime.fromisoformat(stamp) - self._first).total_seconds()
        return round(min(max(100 * passed / self.seconds, 0), 100), 3)

    def ticks(self) -> Iterator[tuple[float, str]]:
        """Yield the position and the label of each tick, at round local times and off the edges."""
        interval = self._tick_interval()
        if interval < _MINUTE:
            label_format = "%H:%M:%S"
        elif interval >= _DAY:
            label_format = "%b %d"
        else:
            label_format = "%H:%M" if self.seconds < _DAY else "%a %H:%M"
        first = self._first.astimezone()
        midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
        whole_intervals = (first - midnight).total_seconds() // interval
        moment = midnight + timedelta(seconds=whole_intervals * interval)
        while True:
            moment += timedelta(seconds=interval)
            x = self.x(clock.stamp(moment))
            if x >= 97:
                return
            if x > 3:
                yield x, f"{moment.astimezone():{label_format}}"

    def _tick_interval(self) -> float:
        for interval in _TICK_INTERVALS:
            if self.seconds / interval <= MAX_TICKS:
                return interval
        return _DAY * (1 + self.seconds // (_DAY * MAX_TICKS))


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home = live_runs.database.home
    batch = run_queries.find_batch(home, params["batch"])
    all_rows = run_queries.newest(home, batch=batch.id)[::-1]
    number = page_number(params)
    skip = (number - 1) * PER_PAGE
    rows = all_rows[skip : skip + PER_PAGE]
    histories = {row.id: live_runs.history(row) for row in rows}
    starts = {id: _start_time(history, batch.created_at) for id, history in histories.items()}
    first = min(filter(None, starts.values()), default=batch.created_at)
    # The timeline ends with the batch. A resume days later would compress all the bars.
    last = max(batch.ended_at or clock.stamp(), first)
    rows.sort(key=lambda row: (starts[row.id] is None, starts[row.id] or ""))
    has_costs = any(row.cost_usd is not None for row in all_rows)
    return {
        "batch": batch,
        "spent": batch.spent if has_costs else None,
        "counts": Counter(row.status for row in all_rows),
        "first": first,
        "last": last,
        "scale": TimeScale(first, last),
        "lanes": [_lane(view, histories[view.id], first, last) for view in live_runs.views(rows)],
        "red_bases": red_bases.warnings(
            (history.run for history in histories.values() if history.run), batch.id
        ),
        "page": number,
        "more": len(all_rows) > skip + PER_PAGE,
        "warning": wait_reasons.missing_daemon(home),
    }


def tone(pipeline: Pipeline, state: str) -> str:
    """Return the CSS class that gives a state its colour."""
    if state in states.STATUSES:
        return state
    phase = pipeline.phase(state)
    return _TONES.get(phase.kind, "chore") if phase else "chore"


def _lane(view: LiveView, history: RunHistory, first: str, last: str) -> TimelineLane:
    return TimelineLane(
        run=view,
        spans=[span for span in _spans(history, last) if span.end > first and span.start < last],
        marks=[(at, text) for at, text in _marks(history.entries) if first <= at <= last],
        incidents=incidents.incidents(history.entries),
    )


def _start_time(history: RunHistory, earliest: str) -> str | None:
    """Return when the run first entered a phase, at or after `earliest`."""
    working = (entry.at for entry in history.entries if entry.dest not in states.STATUSES)
    return next((at for at in working if at >= earliest), None)


def _spans(history: RunHistory, last: str) -> Iterator[StateSpan]:
    if history.run is None:
        return
    transitions = [
        entry for entry in history.entries if entry.seq == 1 or entry.source != entry.dest
    ]
    for entry, following in pairwise([*transitions, None]):
        if entry and entry.dest not in states.ENDED:
            stop = getattr(entry.event, "stop", None)
            why = incidents.waits_for(entry) or (stop.reason if stop else "")
            end = following.at if following else last
            yield StateSpan(entry.dest, tone(history.run.pipeline, entry.dest), entry.at, end, why)


def _marks(entries: list[Entry]) -> Iterator[tuple[str, str]]:
    for entry in entries:
        description = incidents.describe(entry)
        if description and not isinstance(entry.event, events.RunStarted):
            yield entry.at, description


ROUTES = [page_route("/batches/{batch:path}", "batch.html", page)]
