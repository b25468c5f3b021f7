"""Describes the waits and the interruptions that a run has had, in a few words each."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from loopd.common.text import duration
from loopd.statemachine import events, states
from loopd.statemachine.events import Entry
from loopd.statemachine.events.forge import PullRequestRead
from loopd.statemachine.kinds import StopReason

_WAITS: dict[StopReason, str] = {
    "usage_limit": "a usage limit",
    "login": "a login",
    "outage": "the end of an outage",
    "window_closed": "its batch's next window",
    "batch_budget": "its batch's next budget",
    "no_worker": "a daemon",
}


def incidents(entries: Sequence[Entry]) -> list[str]:
    """Return a line for each cause of waiting, and then one for each other kind of incident."""
    waits: dict[StopReason, float] = {}
    # A pull request is also read during a wait, which does not end it.
    changes = (entry for entry in entries if not isinstance(entry.event, PullRequestRead))
    for entry, following in pairwise(changes):
        reason = waits_for(entry)
        if reason in _WAITS:
            waited = datetime.fromisoformat(following.at) - datetime.fromisoformat(entry.at)
            waits[reason] = waits.get(reason, 0) + waited.total_seconds()
    lines = [f"waited {duration(seconds)} for {_WAITS[cause]}" for cause, seconds in waits.items()]
    for text, times in Counter(map(describe, entries)).items():
        if text:
            lines.append(text if times == 1 else f"{text} ({times} times)")
    return lines


def waits_for(entry: Entry) -> StopReason | None:
    """Return why the run has to wait after this entry, if it does."""
    match entry.event:
        case events.UsageLimitHit(fallback=None):
            return "usage_limit"
        case events.RunDeferred(stop=stop) | events.StepFailed(stop=stop, fallback=None):
            return stop.reason
    return None


def describe(entry: Entry) -> str | None:
    """Return the incident that this entry records, if it records one other than a wait."""
    match entry.event:
        case events.RunResumed() if entry.source not in (states.QUEUED, *states.STOPPED):
            return "was taken over after its loopd process had ended"
        case events.HostChanged() if entry.source != states.QUEUED:
            return f"moved to {entry.event.host}"
        case events.StepEnded(fallback=str(engine)):
            return f"fell back on {engine}"
        case events.StepInterrupted(outage=outage):
            return f"{entry.source} was interrupted{' by an outage' if outage else ''}"
        case events.RunStarted(warning=warning):
            return warning
    return None
