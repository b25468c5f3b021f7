"""The parts of a run's account: its intervals, its incidents, and their totals."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, Self

from loopd.common.cost import Cost
from loopd.statemachine.kinds import StopReason
from loopd.storage.step_records import StepRecord

# `overhead` is loopd's own time between steps, and `stopped` is time in which a person is needed.
IntervalKind = Literal["step", "overhead", "queue", "wait", "outage", "stopped"]
IntervalCause = StopReason | Literal["no_process", "retry"]

_AWAITED: dict[IntervalCause | None, str] = {
    "usage_limit": "a usage limit",
    "login": "a login",
    "outage": "the end of an outage",
    "window_closed": "its batch's next window",
    "batch_budget": "its batch's next budget",
    "no_worker": "a daemon",
    "no_process": "a loopd process to take it over",
}


@dataclass(frozen=True)
class Interval:
    kind: IntervalKind
    start: str
    end: str
    state: str
    """The run's phase, or else its status, such as `queued` or `blocked`."""
    batch: str | None
    cause: IntervalCause | None = None
    detail: str = ""
    """The first line of what the journal says about the cause."""
    step: StepRecord | None = None
    is_open: bool = False
    """It has not ended, and `end` is only the time of asking."""

    @property
    def seconds(self) -> float:
        elapsed = datetime.fromisoformat(self.end) - datetime.fromisoformat(self.start)
        return elapsed.total_seconds()

    @property
    def awaited(self) -> str:
        """What a wait or an outage is for, in words that can follow "waited for"."""
        return _AWAITED.get(self.cause, "a worker")

    @property
    def label(self) -> str:
        """What the run is doing, in a few words."""
        if self.kind == "step":
            return self.state
        if self.kind == "overhead":
            return "waiting to try again" if self.cause == "retry" else "between steps"
        if self.kind == "queue":
            return "in the queue"
        if self.kind == "stopped":
            return f"{self.state}: {self.cause}" if self.cause else self.state
        if self.cause == "no_process":
            return "no loopd process was alive"
        return f"waiting for {self.awaited}"


@dataclass(frozen=True)
class Incident:
    """Something that went wrong, and that the run has got past by itself."""

    at: str
    text: str
    batch: str | None
    step: int | None = None


@dataclass(frozen=True)
class StepTotal:
    """The sum of some steps. One in flight counts as a call, and has no time or cost yet."""

    steps: int
    agent_calls: int
    seconds: float
    tokens: int | None
    cost: Cost

    @classmethod
    def of(cls, records: Iterable[StepRecord]) -> Self:
        steps = list(records)
        tokens = [step.tokens for step in steps if step.tokens is not None]
        return cls(
            steps=len(steps),
            agent_calls=sum(step.engine is not None for step in steps),
            seconds=round(sum(step.seconds for step in steps), 3),
            tokens=sum(tokens) if tokens else None,
            cost=Cost.sum(step.cost for step in steps if step.engine),
        )


@dataclass(frozen=True)
class UnreadSpending:
    """What a run has spent after the damage to its journal, as the database's totals have it."""

    batch: str | None
    tokens: int
    cost: Cost


@dataclass(frozen=True)
class RunAccount:
    """Where a run's time and money have gone."""

    intervals: list[Interval]
    """In order. Each begins where the one before it ends."""
    incidents: list[Incident]
    unread: list[UnreadSpending] = field(default_factory=list)

    @classmethod
    def joined(cls, accounts: Iterable["RunAccount"]) -> Self:
        """Return the accounts of several runs as one, to add them up."""
        parts = list(accounts)
        return cls(
            [interval for part in parts for interval in part.intervals],
            [incident for part in parts for incident in part.incidents],
            [spent for part in parts for spent in part.unread],
        )

    @property
    def steps(self) -> list[StepRecord]:
        return [interval.step for interval in self.intervals if interval.step]

    @property
    def total(self) -> StepTotal:
        total = StepTotal.of(self.steps)
        for spent in self.unread:
            tokens = (total.tokens or 0) + spent.tokens if spent.tokens else total.tokens
            total = replace(total, tokens=tokens, cost=total.cost + spent.cost)
        return total

    @property
    def started_at(self) -> str | None:
        """When the first step began."""
        return min((each.start for each in self.intervals if each.step), default=None)

    @property
    def ended_at(self) -> str | None:
        """When the last work ended, or the time of asking if it goes on."""
        at_work = (each for each in self.intervals if each.kind in ("step", "overhead"))
        return max((each.end for each in at_work), default=None) if self.steps else None

    def seconds_in(self, kind: IntervalKind) -> float:
        return sum(each.seconds for each in self.intervals if each.kind == kind)

    def in_batch(self, batch: str) -> "RunAccount":
        return RunAccount(
            [interval for interval in self.intervals if interval.batch == batch],
            [incident for incident in self.incidents if incident.batch == batch],
            [spent for spent in self.unread if spent.batch == batch],
        )
