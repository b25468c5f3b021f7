"""Finds what went wrong in a run, and describes that and its waits in a few words each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from loopd.common.text import duration
from loopd.queries.intervals.model import Incident, Interval, RunAccount
from loopd.queries.intervals.timing import RESUMES, is_retried, is_working
from loopd.statemachine import events, states
from loopd.storage.batch_members import BatchMembership, batch_at
from loopd.storage.step_records import RawEntry

_TAKEN_OVER = "lost its loopd process, and was taken over"


def find(
    entries: Sequence[RawEntry],
    intervals: Sequence[Interval],
    memberships: Sequence[BatchMembership],
) -> Iterator[Incident]:
    """Yield the incidents. One that ends a step is placed where that step's work ended."""
    steps = {each.step.end_seq: each for each in intervals if each.step}
    outages = {each.end: each for each in intervals if each.cause == "no_process"}
    asked_for = _ended_by_a_stop(entries)
    for entry in entries:
        text = _describe(entry)
        if not text or entry.seq in asked_for:
            continue
        work = steps.get(entry.seq)
        if work and work.step:
            yield Incident(work.end, text, work.batch, work.step.number)
        elif text == _TAKEN_OVER and entry.at in outages:
            yield Incident(outages[entry.at].start, text, outages[entry.at].batch)
        else:
            yield Incident(entry.at, text, batch_at(memberships, entry.seq))


def summary(account: RunAccount) -> list[str]:
    """Return a line for each cause of waiting, and then one for each kind of incident.

    A wait that goes on is left out, since the run's status tells of it.
    """
    waits: dict[str, float] = defaultdict(float)
    for interval in account.intervals:
        if interval.kind in ("wait", "outage") and not interval.is_open:
            waits[interval.awaited] += interval.seconds
    lines = [f"waited {duration(seconds)} for {cause}" for cause, seconds in waits.items()]
    for text, times in Counter(incident.text for incident in account.incidents).items():
        lines.append(text if times == 1 else f"{text} ({times} times)")
    return lines


def _ended_by_a_stop(entries: Sequence[RawEntry]) -> set[int]:
    """Return the entries at which a step was ended because the run was paused or cancelled."""
    stops = (events.RunPaused.type, events.RunCancelled.type)
    in_turn = (entry for entry in entries if not entry.data.get("is_out_of_turn"))
    return {
        entry.seq
        for entry, following in pairwise(in_turn)
        if entry.event == events.StepInterrupted.type
        and not (entry.data.get("unexpected") or entry.data.get("outage"))
        and following.event in stops
    }


def _describe(entry: RawEntry) -> str | None:
    data = entry.data
    if data.get("fallback"):
        return f"fell back on {data['fallback']}"
    if is_retried(entry):
        return f"{entry.source} failed, and was tried again"
    if entry.event in RESUMES and is_working(entry.source):
        return _TAKEN_OVER
    match entry.event:
        case events.HostChanged.type if entry.source != states.QUEUED:
            return f"moved to {data['host']}"
        case events.StepInterrupted.type:
            return f"{entry.source} was interrupted{' by an outage' if data.get('outage') else ''}"
        case events.VerdictMalformed.type if entry.source == entry.dest:
            return f"{entry.source} gave no valid verdict, and was asked again"
        case events.WorktreeLost.type if is_working(entry.dest):
            return "lost its workspace, which was made again"
    return None
