"""What a run is to do: its brief, its phases and its limits."""

from typing import Literal

from loopd.statemachine.records import Prose, ProseTable, Record

Kind = Literal["prepare", "agent", "gate", "review", "address", "git"]
CODER_KINDS: tuple[Kind, ...] = ("agent", "address")


class Phase(Record):
    name: str
    kind: Kind
    optional: bool = False


class Budget(Record):
    usd: float | None = None
    tokens: int | None = None
    seconds: float | None = None


class Pipeline(Record):
    phases: tuple[Phase, ...]
    """In order. `address` is always among them, and `git` is always the last."""
    repairs: bool = True
    """Whether red gates and findings go to `address` without the user asking."""
    max_rounds: int = 3
    max_gate_fixes: int = 3
    verdict_retries: int = 1
    retries: int = 2
    budget: Budget = Budget()

    def phase(self, name: str) -> Phase | None:
        return next((phase for phase in self.phases if phase.name == name), None)

    def names(self, *kinds: Kind) -> list[str]:
        return [phase.name for phase in self.phases if not kinds or phase.kind in kinds]

    @property
    def unchecked(self) -> list[str]:
        checks: tuple[Kind, ...] = ("gate", "review")
        return [kind for kind in checks if not self.names(kind)]


class Brief(Record):
    """The frozen inputs. The state machine carries them and never looks inside."""

    task: Prose
    config: ProseTable = {}
    """With the flags applied."""
    flags: ProseTable = {}
    templates: ProseTable = {}
    task_path: str | None = None
    messages: tuple[Prose, ...] = ()
    """Guidance that has secrets in it, so that it too can be sealed."""
    sealed: str | None = None
    """The file that holds the unmasked brief, if this one had secrets in it."""
