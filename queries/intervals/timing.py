"""Divides a run's life into intervals.

The states in the journal divide all of it. The steps are then laid over that division, each for as
long as its supervisor has measured, since a step's end may be journaled long after it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

from loopd.queries.intervals.model import Interval, IntervalCause, IntervalKind
from loopd.statemachine import events, states
from loopd.statemachine.events.forge import PullRequestChanged, PullRequestRead
from loopd.statemachine.events.messages import MessageReceived
from loopd.storage import clock
from loopd.storage.batch_members import BatchMembership
from loopd.storage.outage_queries import Outage
from loopd.storage.step_records import RawEntry, StepRecord

# These say nothing about what the run is doing, unless they change its state.
_REMARKS = {
    kind.type for kind in (PullRequestRead, PullRequestChanged, MessageReceived, events.RunCleaned)
}
RESUMES = {name for name, kind in events.EVENTS.items() if issubclass(kind, events.RunResumed)}
_TAKEOVERS = {*RESUMES, events.HostChanged.type}
_UNTIL_THE_NEXT_BATCH = ("window_closed", "batch_budget")


class Present(NamedTuple):
    """What the journal cannot say about a run."""

    now: str
    is_interrupted: bool = False
    """Its loopd process has died."""
    step_seconds: Mapping[int, float] = {}
    """By its number, how long each open step has run that has ended with nobody to journal it."""
    outages: Sequence[Outage] = ()
    """Those on its host. The journal has only when the run continued, which may be much later."""


class _Join(NamedTuple):
    at: str
    batch: str


def divide(
    entries: Sequence[RawEntry],
    steps: Sequence[StepRecord],
    memberships: Sequence[BatchMembership],
    present: Present,
) -> list[Interval]:
    """Return the intervals from the run's creation to its end, or to the present."""
    # A clock may have been set back, or be another host's.
    times = accumulate((entry.at for entry in entries), max)
    entries = [entry._replace(at=at) for entry, at in zip(entries, times, strict=True)]
    present = present._replace(now=max(present.now, entries[-1].at))
    joins = _joins(entries, memberships)
    by_state = [
        part for whole in _by_state(entries, joins, present) for part in _by_batch(whole, joins)
    ]
    by_seq = {entry.seq: entry for entry in entries}
    work = [
        _ended_step(step, by_seq[step.start_seq].at, by_seq[step.end_seq].at)
        if step.end_seq
        else _open_step(step, by_seq[step.start_seq].at, entries, present)
        for step in steps
    ]
    work = list(_one_after_another(work))
    intervals = _merged(sorted([*work, *_outside(by_state, work)], key=_span))
    if intervals and entries[-1].dest not in states.ENDED:
        last = intervals[-1]
        intervals[-1] = replace(last, is_open=not (last.step and last.step.end_seq))
    return intervals


def is_working(state: str) -> bool:
    return state not in states.STATUSES


def _span(interval: Interval) -> tuple[str, str]:
    return interval.start, interval.end


def _after(stamp: str, seconds: float) -> str:
    return clock.stamp(datetime.fromisoformat(stamp) + timedelta(seconds=max(seconds, 0)))


def _ended_step(step: StepRecord, start: str, journaled_at: str) -> Interval:
    end = min(_after(start, step.seconds), journaled_at)
    return Interval("step", start, end, step.phase, step.batch, step=step)


def _open_step(
    step: StepRecord, start: str, entries: Sequence[RawEntry], present: Present
) -> Interval:
    """Return a step with no outcome yet. A run stops only once its step's processes have ended."""
    stops = (
        each.at for each in entries if each.seq > step.start_seq and each.dest in states.STOPPED
    )
    end = next(stops, present.now)
    if step.number in present.step_seconds:
        end = min(end, _after(start, present.step_seconds[step.number]))
    return Interval("step", start, end, step.phase, step.batch, step=step)


def _one_after_another(work: Sequence[Interval]) -> Iterator[Interval]:
    """Give time in which several steps ran to the one that began first. Each record stays whole."""
    covered = ""
    for step in work:
        yield replace(step, start=max(step.start, covered), end=max(step.end, covered))
        covered = max(covered, step.end)


def _joins(entries: Sequence[RawEntry], memberships: Sequence[BatchMembership]) -> list[_Join]:
    """Return when the run joined each batch. Where clocks disagree, the journal's order decides."""
    joins = [_Join(entries[0].at, first.batch) for first in memberships[:1]]
    for membership in memberships[1:]:
        before = [each.at for each in entries if each.seq <= membership.seq_before]
        at = max(membership.joined_at, joins[-1].at, *before[-1:])
        following = entries[len(before) :]
        joins.append(_Join(min(at, following[0].at) if following else at, membership.batch))
    return joins


def _by_batch(interval: Interval, joins: Sequence[_Join]) -> Iterator[Interval]:
    start, batch = interval.start, None
    for join in joins:
        if join.at >= interval.end:
            break
        if join.at > start:
            yield replace(interval, start=start, end=join.at, batch=batch)
            start = join.at
        batch = join.batch
    yield replace(interval, start=start, batch=batch)


def _by_state(
    entries: Sequence[RawEntry], joins: Sequence[_Join], present: Present
) -> Iterator[Interval]:
    """Yield what the run does from each entry to the next, as if it had no steps."""
    changes = [each for each in entries if not _is_remark(each)]
    # Whether a new owner has shown itself since the last step began.
    has_new_owner = False
    for entry, following in zip(changes, [*changes[1:], None], strict=True):
        if following is None and entry.dest in states.ENDED:
            return
        end = following.at if following else present.now
        if entry.event == events.StepStarted.type:
            has_new_owner = False
        elif entry.event in _TAKEOVERS or not is_working(entry.source):
            has_new_owner = True
        if not is_working(entry.dest):
            yield from _not_at_work(entry, end, joins, present.outages)
        elif _had_no_process(entry, following, present, has_new_owner=has_new_owner):
            yield Interval("outage", entry.at, end, entry.dest, None, "no_process")
        else:
            cause: IntervalCause | None = "retry" if is_retried(entry) else None
            yield Interval("overhead", entry.at, end, entry.dest, None, cause)


def _is_remark(entry: RawEntry) -> bool:
    is_move = entry.event == events.HostChanged.type and not is_working(entry.source)
    return entry.source == entry.dest and (is_move or entry.event in _REMARKS)


def is_retried(entry: RawEntry) -> bool:
    """Return whether a step has failed, and is tried again with the same engine."""
    has_failed = entry.event == events.StepFailed.type and entry.source == entry.dest
    return has_failed and not entry.data.get("fallback")


def _had_no_process(
    entry: RawEntry, following: RawEntry | None, present: Present, *, has_new_owner: bool
) -> bool:
    """Return whether the run's owner died after `entry`, and a new one wrote `following`."""
    if following is None:
        return present.is_interrupted
    if following.event in _TAKEOVERS:
        # A new owner may first move the run, or end its step, and only then journal the resume.
        has_just_come = entry.data.get("recovered") and not has_new_owner
        return not (has_just_come or entry.event == events.HostChanged.type)
    return bool(following.data.get("recovered")) and not has_new_owner


def _not_at_work(
    entry: RawEntry, end: str, joins: Sequence[_Join], outages: Sequence[Outage]
) -> Iterator[Interval]:
    """Yield why the run stands still. Once the cause of a wait is over, it is in the queue."""
    stop = entry.data.get("stop", {})
    is_limit = entry.event == events.UsageLimitHit.type
    cause: IntervalCause | None = "usage_limit" if is_limit else stop.get("reason")
    detail = (entry.data["detail"] if is_limit else stop.get("detail", "")).partition("\n")[0]
    kind = _kind(entry.dest, cause)
    over = end
    if kind == "wait" and entry.data.get("wake_at"):
        over = entry.data["wake_at"]
    elif kind == "wait" and cause in _UNTIL_THE_NEXT_BATCH:
        over = next((join.at for join in joins[1:] if join.at > entry.at), end)
    elif entry.data.get("resource"):
        own = (each for each in outages if each.resource == entry.data["resource"])
        ends = [each.until or end for each in own if each.since < end]
        over = max((until for until in ends if until > entry.at), default=end)
    over = min(max(over, entry.at), end)
    yield Interval(kind, entry.at, over, entry.dest, None, cause, detail)
    yield Interval("queue", over, end, states.QUEUED, None)


def _kind(state: str, cause: IntervalCause | None) -> IntervalKind:
    if state not in (states.QUEUED, states.WAITING):
        return "wait" if cause == "login" else "stopped"
    if cause in ("outage", "no_worker"):
        return "outage"
    return "wait" if cause else "queue"


def _outside(intervals: Sequence[Interval], work: Sequence[Interval]) -> Iterator[Interval]:
    """Yield the parts of the intervals in which no step runs."""
    steps = iter(work)
    step, covered = next(steps, None), ""
    for interval in intervals:
        start = max(interval.start, covered)
        while step and step.start < interval.end:
            if start < step.start:
                yield replace(interval, start=start, end=step.start)
            covered = max(covered, step.end)
            start = max(start, covered)
            step = next(steps, None)
        if start < interval.end:
            yield replace(interval, start=start)


def _merged(intervals: Sequence[Interval]) -> list[Interval]:
    """Join the neighbours that differ only in their times."""
    merged: list[Interval] = []
    for interval in intervals:
        if merged and _nature(merged[-1]) == _nature(interval):
            merged[-1] = replace(merged[-1], end=interval.end)
        else:
            merged.append(interval)
    return merged


def _nature(interval: Interval) -> tuple[object, ...]:
    return interval.kind, interval.state, interval.batch, interval.cause, interval.step
