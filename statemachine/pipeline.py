"""What a run is to do: its frozen inputs, its phases and its limits."""

import math
from functools import cache
from typing import Annotated

from pydantic import Field

from loopd.statemachine.kinds import BRANCH_PRODUCTS, PhaseKind, Product
from loopd.statemachine.records import MaskedTable, MaskedText, Record
from loopd.statemachine.states import (
    BISECT,
    CLEAN_CHECK,
    CONSULTANT,
    MERGE,
    NEXT_SCOPE,
    PROVE_TESTS,
)


class Phase(Record):
    name: str
    kind: PhaseKind
    optional: bool = False
    bare: bool = False
    """A gate that the config lacks. It is there for the plan's own commands."""


@cache
def _own_phase(name: str, kind: PhaseKind) -> Phase:
    return Phase(name=name, kind=kind)


class Budget(Record):
    """The most that a run may spend. None means no limit."""

    usd: float | None = None
    tokens: int | None = None
    seconds: float | None = None

    def divided(self, shares: int) -> "Budget":
        """Return the part for one of so many agents that run at the same time."""
        return self.replace(
            usd=self.usd and self.usd / shares,
            tokens=self.tokens and math.ceil(self.tokens / shares),
        )


class Pipeline(Record):
    phases: tuple[Phase, ...]
    """In order. For a branch, `address` is always among them, and `git` is always the last."""
    product: Product = "branch"
    """A run that makes only a plan or a review has no workspace and no branch."""
    repairs: bool = True
    """Whether red gates and findings go to `address` without the user asking."""
    max_rounds: int = 3
    stuck_rounds: int = 3
    max_scopes: int = 20
    max_gate_fixes: int = 3
    verdict_retries: int = 1
    retries: int = 2
    budget: Budget = Budget()
    max_jobs: int | None = None
    notifies: bool = False
    clean_check: bool = True
    proves_tests: bool = False
    parallel_checks: bool = False
    escalates: bool = False
    """Whether the run has an engine in `engines.escalation`."""
    consults: bool = False
    """Whether the run has an engine in `engines.consultant`."""

    @property
    def has_branch(self) -> bool:
        return self.product in BRANCH_PRODUCTS

    @property
    def is_integration(self) -> bool:
        return self.product == "integration"

    @property
    def clean_check_name(self) -> str | None:
        """The state in which the clean check runs, if the run has one."""
        return self._own(CLEAN_CHECK).name if self.clean_check and self.has_branch else None

    @property
    def working_phases(self) -> tuple[Phase, ...]:
        """The phases that the run is expected to go through, with those that no config lists.

        The clean check comes before `git`. In an integration it takes the place of the gates.
        """
        clean_check = (self._own(CLEAN_CHECK),) if self.clean_check_name else ()
        if self.is_integration:
            others = (phase for phase in self.phases if phase.kind != "gate")
            return (self._own(MERGE), *clean_check, *others)
        phases = [*self.phases[:-1], *clean_check, self.phases[-1]]
        if self.proves_tests:
            phases.insert(self._place_of_proof(), self._own(PROVE_TESTS))
        return tuple(phases)

    def _place_of_proof(self) -> int:
        """Return the index of the first review that follows a gate, or else of the last phase."""
        kinds = [phase.kind for phase in self.phases]
        gate = kinds.index("gate")
        return kinds.index("review", gate) if "review" in kinds[gate:] else len(kinds) - 1

    @property
    def possible_phases(self) -> tuple[Phase, ...]:
        """The working phases, and those that the run enters only when it has to."""
        if not self.has_branch:
            return self.working_phases
        consultant = (_own_phase(CONSULTANT, "consult"),) if self.consults else ()
        merging = self._own(BISECT if self.is_integration else MERGE)
        return (*self.working_phases, merging, *consultant)

    @property
    def checks(self) -> list[str]:
        """The names of the gates and of the clean check."""
        gates = [] if self.is_integration else self.names("gate")
        return [*gates, *filter(None, [self.clean_check_name])]

    def phase(self, name: str) -> Phase | None:
        listed = next((phase for phase in self.phases if phase.name == name), None)
        return listed or next((each for each in self.possible_phases if each.name == name), None)

    def _own(self, kind: PhaseKind) -> Phase:
        # A custom phase may have that name, but cannot start with an underscore.
        return _own_phase(f"_{kind}" if kind in self.names() else kind, kind)

    def names(self, *kinds: PhaseKind) -> list[str]:
        """Return the names of the phases of these kinds, or of all the phases."""
        return [phase.name for phase in self.phases if not kinds or phase.kind in kinds]

    @property
    def unchecked(self) -> list[str]:
        """The kinds of check that the run lacks: `gate`, `review` or both."""
        kinds = {phase.kind for phase in self.phases if not phase.bare}
        checks = ("gate", "review") if self.has_branch else ()
        return [kind for kind in checks if kind not in kinds]

    @property
    def scoped(self) -> bool:
        return bool(self.names("next_scope"))

    @property
    def per_scope(self) -> list[str]:
        """The phases that repeat for each scope."""
        names = self.names()
        return names[: names.index(NEXT_SCOPE)] if self.scoped else names


class FrozenInputs(Record):
    """The task, config and templates. The state machine carries them and never looks inside."""

    task: MaskedText
    config: MaskedTable = {}
    """The config, with the flags applied."""
    flags: MaskedTable = {}
    templates: MaskedTable = {}
    task_path: str | None = None
    linked_files: MaskedTable = {}
    """The text of each file that the task file refers to, by its name in the exchange folder."""
    left_out_files: tuple[MaskedText, ...] = ()
    """The paths of those that could not come along."""
    messages: tuple[MaskedText, ...] = ()
    """The user's messages that have secrets in them, so that `secrets_file` has them too."""
    message_secrets: tuple[MaskedText, ...] = ()
    """Those secrets, which only the sender's environment may name as such."""
    secrets_file: Annotated[str | None, Field(alias="sealed")] = None
    """The file that has these inputs unmasked, if they had secrets in them."""
    pinned: Annotated[bool, Field(alias="bound")] = False
    """The run needs a file that only its host has: `secrets_file`, or a work item."""
    user_home: str | None = None
    """What `~` stood for in the config's paths."""
