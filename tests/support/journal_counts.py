"""Counts time and money from the output of `loopd history --json`, with none of loopd's code."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, takewhile

# No journal has the end of an outage, after which a run that waited for it is in the queue.
UNDIVIDED = "outage, then queue"
_AT_REST = ("queued", "waiting", "blocked", "paused", "done", "cancelled")
_SCOPE_ENDS = ("scope_completed", "plan_accepted")
_REMARKS = ("pull_request_read", "pull_request_changed", "message_received", "run_cleaned")


def moment(stamp):
    return datetime.fromisoformat(stamp).timestamp()


@dataclass
class CountedStep:
    run: str
    batch: str | None
    start: dict
    end: dict | None = None
    model: str | None = None

    def __getitem__(self, key):
        return self.start["data"].get(key)

    @property
    def seconds(self):
        return self.end["data"].get("seconds", 0) if self.end else 0

    @property
    def result(self):
        return self.end["data"].get("result", {}) if self.end else {}

    def used(self, key):
        return self.end["data"].get("usage", {}).get(key) if self.end else None


class CountedRun:
    def __init__(self, id, history, carried=()):
        """`carried` has the time and the batch of each carry-over, which no journal records."""
        self.id, self.history = id, history
        self.state = history[-1]["to"]
        created = history[0]["data"]
        first = (created.get("ticket") or created.get("queue_entry") or {}).get("batch")
        self.joins = [(0, first), *((moment(at), batch) for at, batch in carried)]
        self.steps = self._steps()

    @property
    def batches(self):
        return [batch for _, batch in self.joins if batch]

    def _steps(self):
        steps, open_steps = [], {}
        for entry in self.history:
            data, ended = entry["data"], []
            if entry["event"] == "step_started":
                batch = [batch for at, batch in self.joins if at <= moment(entry["at"])][-1]
                steps.append(CountedStep(self.id, batch, entry))
                open_steps = (open_steps if data.get("is_side") else {}) | {data["step"]: steps[-1]}
            elif entry["event"] in ("run_cancelled", "host_changed"):
                ended = list(open_steps)
            elif "usage" in data and open_steps:  # an older outcome has no number
                ended = [data.get("step") or min(open_steps)]
            for number in ended:
                step = open_steps.pop(number)
                step.end, step.model = entry, data.get("model")
        answered = {(step["engine"], step["model"]): step.model for step in steps if step.model}
        for step in steps:
            step.model = step.model or answered.get((step["engine"], step["model"]), step["model"])
        return steps

    def scopes(self):
        """Return the steps of each piece of work that is approved by itself. A merge is none."""
        if self.history[0]["data"]["pipeline"].get("product") == "integration":
            return []
        ends = [e["seq"] for e in self.history if e["event"] in _SCOPE_ENDS or e["to"] == "done"]
        by_scope = groupby(self.steps, lambda step: bisect_left(ends, step.start["seq"]))
        return [list(steps) for _, steps in by_scope]

    def idle_seconds(self, now):
        """Return the seconds in which no step ran, by the dashboard's names for them."""
        entries = [e for e in self.history if e["event"] not in _REMARKS or e["from"] != e["to"]]
        seconds = Counter()
        for index, entry in enumerate(entries):
            following = entries[index + 1] if index + 1 < len(entries) else None
            if not following and entry["to"] in ("done", "cancelled"):
                break
            start, end = moment(entry["at"]), moment(following["at"]) if following else now
            if entry["to"] in _AT_REST:
                kind, over = self._rest(entry, start, end)
                seconds[kind] += over - start
                seconds["queue"] += end - over
            else:
                kind = (
                    "outage" if _has_lost_its_owner(entries[: index + 1], following) else "overhead"
                )
                seconds[kind] += end - start - self._work_between(start, end, now)
        return seconds

    def _rest(self, entry, start, end):
        """Return why the run stands still after this entry, and until when."""
        data = entry["data"]
        is_limit = entry["event"] == "usage_limit_hit"
        reason = "usage_limit" if is_limit else data.get("stop", {}).get("reason")
        if entry["to"] not in ("queued", "waiting"):
            return "wait" if reason == "login" else "stopped", end
        if data.get("resource"):
            return UNDIVIDED, end
        if reason in ("outage", "no_worker"):
            return "outage", end
        if not reason:
            return "queue", end
        over = [end]
        if data.get("wake_at"):
            over.append(moment(data["wake_at"]))
        elif reason in ("window_closed", "batch_budget"):
            over += [at for at, _ in self.joins if at > start]
        return "wait", max(min(over), start)

    def _work_between(self, start, end, now):
        """Return the seconds in which any step ran. Side steps overlap."""
        total, covered = 0, start
        for step in self.steps:
            began = moment(step.start["at"])
            ended = min(began + step.seconds, moment(step.end["at"])) if step.end else now
            total += max(min(ended, end) - max(began, covered), 0)
            covered = max(covered, ended)
        return total


def _has_lost_its_owner(entries, following):
    """Return whether the next entry is the first of a process that has taken the run over."""
    if not following:
        return False
    if following["event"] == "run_resumed":
        return not entries[-1]["data"].get("recovered")
    since = list(takewhile(lambda entry: entry["event"] != "step_started", reversed(entries)))
    has_same_owner = all(
        "usage" in each["data"] or each["event"] == "phase_skipped" for each in since
    )
    return bool(following["data"].get("recovered")) and has_same_owner
