"""A batch as a night: a bar for each run, in the colours of its phases."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

from loopd.cli.ui.rendering import page_number
from loopd.queries import wait_reasons
from loopd.queries.live import LiveRuns, RunHistory
from loopd.scheduler import incidents
from loopd.statemachine import events, states
from loopd.statemachine.events import Entry
from loopd.statemachine.pipeline import Pipeline
from loopd.storage import clock, run_queries

PER_PAGE, MOST_TICKS = 100, 8
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STRIDES = (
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
    "review": "review", "opinion": "review",
}  # fmt: skip


class Span(NamedTuple):
    state: str
    tone: str
    start: str
    end: str
    note: str


class Scale:
    """From a stored time to a percentage of the width."""

    def __init__(self, first: str, last: str) -> None:
        self._first = datetime.fromisoformat(first)
        self.seconds = max((datetime.fromisoformat(last) - self._first).total_seconds(), 1)

    def x(self, stamp: str) -> float:
        passed = (datetime.fromisoformat(stamp) - self._first).total_seconds()
        return round(min(max(100 * passed / self.seconds, 0), 100), 3)

    def ticks(self) -> Iterator[tuple[float, str]]:
        """At round local times, and clear of both edges."""
        fitting = (stride for stride in _STRIDES if self.seconds / stride <= MOST_TICKS)
        stride = next(fitting, _DAY * (1 + self.seconds // (_DAY * MOST_TICKS)))
        form = "%H:%M:%S" if stride < _MINUTE else "%H:%M" if self.seconds < _DAY else "%a %H:%M"
        first = self._first.astimezone()
        midnight = first.replace(hour=0, minute=0, second=0, microsecond=0)
        moment = midnight + timedelta(seconds=(first - midnight).total_seconds() // stride * stride)
        while (x := self.x(clock.stamp(moment := moment + timedelta(seconds=stride)))) < 97:
            if x > 3:
                yield x, f"{moment.astimezone():{'%b %d' if stride >= _DAY else form}}"


def page(live_runs: LiveRuns, asked: Mapping[str, str]) -> dict[str, Any]:
    home, number = live_runs.database.home, page_number(asked)
    batch = run_queries.find_batch(home, asked["batch"])
    everything = run_queries.newest(home, batch=batch.id)[::-1]
    now, skip = clock.stamp(), (number - 1) * PER_PAGE
    rows = everything[skip : skip + PER_PAGE]
    pasts = {row.id: live_runs.past(row) for row in rows}
    began = {id: _beginning(past, batch.created_at) for id, past in pasts.items()}
    first = min(filter(None, began.values()), default=batch.created_at)
    # What happens to its runs later would squeeze the night into a corner.
    last = max(batch.ended_at or now, first)
    rows.sort(key=lambda row: began[row.id] or "~")
    scale = Scale(first, last)
    costs = [row.cost_usd for row in everything if row.cost_usd is not None]
    return {
        "batch": batch,
        "spent": batch.spent if costs else None,
        "counts": Counter(row.status for row in everything),
        "first": first,
        "last": last,
        "scale": scale,
        "lanes": [
            {
                "run": view,
                "spans": [
                    s for s in _spans(pasts[row.id], last) if s.end > first and s.start < last
                ],
                "marks": [m for m in _marks(pasts[row.id].entries) if first <= m[0] <= last],
                "incidents": incidents.incidents(pasts[row.id].entries),
            }
            for row, view in zip(rows, live_runs.views(rows), strict=True)
        ],
        "page": number,
        "more": len(everything) > skip + PER_PAGE,
        "warning": wait_reasons.missing_daemon(home),
    }


def tone(pipeline: Pipeline, state: str) -> str:
    phase = pipeline.phase(state)
    return state if state in states.STATUSES else _TONES.get(phase.kind if phase else "", "chore")


def _beginning(past: RunHistory, earliest: str) -> str | None:
    working = (entry.at for entry in past.entries if entry.dest not in states.STATUSES)
    return next((at for at in working if at >= earliest), None)


def _spans(past: RunHistory, last: str) -> Iterator[Span]:
    if past.run is None:
        return
    turns = [entry for entry in past.entries if entry.seq == 1 or entry.source != entry.dest]
    for entry, following in pairwise([*turns, None]):
        if entry and entry.dest not in states.ENDED:
            why: str = incidents.waits_for(entry) or getattr(
                getattr(entry.event, "stop", None), "reason", ""
            )
            end = following.at if following else last
            yield Span(entry.dest, tone(past.run.pipeline, entry.dest), entry.at, end, why or "")


def _marks(entries: list[Entry]) -> Iterator[tuple[str, str]]:
    for entry in entries:
        if not isinstance(entry.event, events.RunStarted) and (said := incidents.describe(entry)):
            yield entry.at, said
