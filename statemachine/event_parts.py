"""The values that events carry, and that a run keeps from them."""

from collections.abc import Sequence
from typing import Self

from loopd.statemachine.kinds import StopReason
from loopd.statemachine.records import MaskedTable, MaskedText, Record


class Stop(Record):
    """Why a run is stopped."""

    reason: StopReason | None = None
    detail: MaskedText = ""
    remedy: str = ""
    """The flags that `resume` needs to continue the run."""

    @property
    def cause(self) -> str:
        """The first line of the detail. The others quote evidence, or give advice."""
        return self.detail.partition("\n")[0]


class CoderAttempt(Record):
    """A step that a coder has finished."""

    phase: str
    engine: str
    problem: MaskedText
    """The red checks and the findings that it was called for."""
    said: MaskedText


class Escalation(Record):
    """The hand-over to `engines.escalation`."""

    stop: Stop
    """What the run would have blocked with."""
    engines: tuple[str, ...] = ()
    """Those that have been started as the escalation, each with its model."""
    has_finished_a_step: bool = False


class EscalationRequest(Record):
    """A block that the user has answered by adding an escalation, and where that block was."""

    stop: Stop
    phase: str
    tree: str


class Origin(Record):
    """The entry of another run's journal that a fork starts from."""

    run: str
    seq: int
    hash: str
    changed: MaskedTable = {}
    """The flags with which the fork differs."""


class QueueEntry(Record):
    """A place in the queue. `serve` drives a run that has one, also after a crash."""

    batch: str | None = None
    """The batch that the run was queued in."""
    priority: int = 0
    after: str | None = None
    """The run that must be done first."""
    also_after: tuple[str, ...] = ()
    """Further such runs. The run starts from the merge of them all."""
    exempt_from: tuple[str, ...] = ()
    """The limits that the user has overruled, each as BATCH:LIMIT."""

    @property
    def parents(self) -> tuple[str, ...]:
        return (self.after, *self.also_after) if self.after else ()

    def with_parents(self, parents: Sequence[str]) -> Self:
        return self.replace(after=next(iter(parents), None), also_after=tuple(parents[1:]))


class ConfigFile(Record):
    """A config file and its digest, which shows whether it has changed since it was frozen."""

    path: str
    digest: str
    """Empty if there was no such file."""


class RunBase(Record):
    """The base that a queued run gets when it starts, or that a run has after a rebase or merge."""

    base: str
    base_tree: str
    base_branch: str
