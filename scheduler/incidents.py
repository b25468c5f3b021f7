"""What a run has had to ride out, in a few words each."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise

from loopd.common.text import duration
from loopd.statemachine import events, states
from loopd.statemachine.events import Entry

_WAITS = {
    "usage_limit": "a usage limit",
    "login": "a login",
    "window_closed": "its batch's next window",
    "batch_budget": "its batch's next budget",
    "no_worker": "a daemon",
}


def incidents(entries: Sequence[Entry]) -> list[str]:
    waits: dict[str, float] = {}
    for entry, following in pairwise(entries):
        if cause := _WAITS.get(waits_for(entry) or ""):
            waited = datetime.fromisoformat(following.at) - datetime.fromisoformat(entry.at)
            waits[cause] = waits.get(cause, 0) + waited.total_seconds()
    others = Counter(filter(None, map(mishap, entries)))
    return [
        *(f"waited {duration(seconds)} for {cause}" for cause, seconds in waits.items()),
        *(text + f" ({times} times)" * (times > 1) for text, times in others.items()),
    ]


def waits_for(entry: Entry) -> str | None:
    match entry.event:
        case events.UsageLimitHit(fallback=None):
            return "usage_limit"
        case events.RunDeferred(stop=stop) | events.StepFailed(stop=stop, fallback=None):
            return stop.reason
    return None


def mishap(entry: Entry) -> str | None:
    match entry.event:
        case events.RunResumed() if entry.source not in (states.QUEUED, *states.STOPPED):
            return "was taken over after its loopd process had ended"
        case events.HostChanged() if entry.source != states.QUEUED:
            return f"moved to {entry.event.host}"
        case events.StepInterrupted():
            return f"{entry.source} was cut short"
        case events.StepEnded(fallback=str(engine)):
            return f"fell back on {engine}"
        case events.RunStarted(warning=warning):
            return warning
    return None
