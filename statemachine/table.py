"""The transition table. Nothing else chooses a state.

Rows are tried from the top, and the first whose guard is true wins. `NEXT` stands for the rows of
`NEXT_PHASE_RULES`, which find the run's first pending phase. That is why a change after approval,
a hand edit and `--from git` need no rows of their own: each just makes a check pending again.
"""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

from transitions import Machine

from loopd.statemachine import events, guards, merge_guards
from loopd.statemachine.events import Event
from loopd.statemachine.events import forge as forge_events
from loopd.statemachine.events.checks import (
    BaselineChecked,
    CheckFailedOnce,
    GateChangedFiles,
    SetupOutdated,
    SideStepDropped,
)
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.events.forge import ChangesRequested
from loopd.statemachine.events.merges import (
    AgentDenied,
    BranchFetched,
    BranchMerged,
    CommitProbed,
    CulpritFound,
)
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.events.questions import QuestionReferred, QuestionSettled
from loopd.statemachine.fold import apply_event
from loopd.statemachine.kinds import CODER_KINDS, REVIEWER_KINDS, PhaseKind
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.run import Run
from loopd.statemachine.states import (
    ADDRESS,
    BLOCKED,
    CANCELLED,
    DONE,
    NEXT_SCOPE,
    PAUSED,
    PLAN,
    PLAN_REVIEW,
    PREPARE,
    QUEUED,
    STOPPED,
    SUSPENDED,
    WAITING,
)

# Groups of states. The space keeps them apart from any phase's name.
WORKING = "any phase"
CODER = "a coder's phase"
GATE = "a gate"
CHECK = "a gate or the clean check"
REVIEW = "a review"
MERGING = "the merge phase"
BISECTING = "the bisection"
CONSULTING = "the consultant"
LAST = "the last phase"
OPTIONAL = "an optional phase"
SAME = "the same"
NEXT = "the first pending phase"
_KINDS: dict[str, tuple[PhaseKind, ...]] = {
    CODER: CODER_KINDS,
    GATE: ("gate",),
    CHECK: ("gate", "clean_check"),
    REVIEW: REVIEWER_KINDS,
    MERGING: ("merge",),
    BISECTING: ("bisect",),
    CONSULTING: ("consult",),
    LAST: ("git", "deliver"),
}


@dataclass(frozen=True)
class Transition:
    event: type[Event]
    sources: tuple[str, ...]
    dest: str
    guard: Callable[[Run, Event], bool] | None = None


TABLE = (
    Transition(events.RunStarted, (QUEUED,), NEXT),
    Transition(events.StepStarted, (WORKING,), SAME),
    Transition(SideStepDropped, (WORKING,), SAME),
    Transition(events.PhaseCompleted, (WORKING,), SAME, guards.ends_side_step),
    Transition(events.PhaseCompleted, (LAST,), DONE, guards.proven),
    Transition(events.PhaseCompleted, (CODER,), NEXT, merge_guards.gives_up),
    Transition(events.PhaseCompleted, (CODER,), SAME, guards.at_a_limit),
    Transition(events.PhaseCompleted, (WORKING,), NEXT),
    Transition(CheckFailedOnce, (CHECK,), NEXT),
    Transition(GateChangedFiles, (GATE,), NEXT),
    Transition(BaselineChecked, (GATE,), NEXT),
    Transition(SetupOutdated, (WORKING,), PREPARE, guards.idle),
    Transition(events.PlanAccepted, (PLAN, PLAN_REVIEW), NEXT, guards.idle),
    Transition(events.ScopeCompleted, (NEXT_SCOPE,), NEXT),
    Transition(events.PhaseSkipped, (OPTIONAL,), NEXT, guards.idle),
    Transition(events.ChangesAdopted, (WORKING,), BLOCKED, guards.keeps_changing),
    Transition(events.ChangesAdopted, (WORKING,), NEXT, guards.idle),
    Transition(events.BranchMoved, (WORKING,), NEXT, guards.idle),
    Transition(BranchFetched, (WORKING,), NEXT, guards.idle),
    Transition(AgentDenied, (WORKING,), NEXT, guards.idle),
    Transition(BranchMerged, (MERGING,), NEXT),
    Transition(CommitProbed, (BISECTING,), NEXT),
    Transition(CulpritFound, (BISECTING,), NEXT, guards.idle),
    Transition(events.WorktreeLost, (WORKING,), BLOCKED, guards.keeps_losing_workspace),
    Transition(events.WorktreeLost, (WORKING,), PREPARE),
    Transition(events.HostChanged, (WORKING,), PREPARE),
    Transition(events.HostChanged, (QUEUED, *SUSPENDED, DONE), SAME),
    Transition(events.StepInterrupted, (WORKING,), NEXT),
    Transition(events.StepFailed, (WORKING,), SAME, guards.may_retry),
    Transition(events.StepFailed, (WORKING,), SAME, guards.falls_back),
    Transition(events.StepFailed, (WORKING,), BLOCKED),
    Transition(events.QuestionAsked, (CODER,), NEXT, merge_guards.gives_up),
    Transition(events.QuestionAsked, (CODER,), NEXT, guards.has_consultant),
    Transition(events.QuestionAsked, (PLAN, CODER), BLOCKED),
    Transition(QuestionSettled, (CONSULTING,), NEXT),
    Transition(QuestionReferred, (CONSULTING, CODER), BLOCKED),
    Transition(events.VerdictMalformed, (REVIEW,), SAME, guards.may_ask_again),
    Transition(events.VerdictMalformed, (REVIEW,), BLOCKED),
    Transition(events.RoundLimitHit, (REVIEW,), BLOCKED),
    Transition(RunEscalated, (CODER, CHECK, REVIEW), NEXT, guards.idle),
    Transition(events.UsageLimitHit, (WORKING,), SAME, guards.falls_back),
    Transition(events.UsageLimitHit, (WORKING,), WAITING),
    Transition(events.RunDeferred, (QUEUED,), SAME),
    Transition(events.RunDeferred, (WORKING, WAITING), WAITING),
    Transition(events.RunBlocked, (QUEUED, WORKING, WAITING), BLOCKED),
    Transition(events.RunPaused, (QUEUED, WORKING, WAITING), PAUSED),
    Transition(events.RunCancelled, (QUEUED, WORKING, *SUSPENDED), CANCELLED),
    Transition(events.RunResumed, (QUEUED, WORKING, *SUSPENDED, DONE), QUEUED, guards.queues),
    Transition(events.RunResumed, (QUEUED, WORKING, *SUSPENDED, DONE), NEXT),
    Transition(ChangesRequested, (QUEUED, WORKING, *SUSPENDED, DONE), QUEUED, guards.queues),
    Transition(ChangesRequested, (QUEUED, WORKING, *SUSPENDED, DONE), NEXT),
    Transition(MessageReceived, (QUEUED, *SUSPENDED, DONE), SAME),
    Transition(MessageReceived, (WORKING,), NEXT),
    Transition(forge_events.PullRequestRead, (QUEUED, *STOPPED), SAME),
    Transition(forge_events.PullRequestChanged, (BLOCKED, DONE), SAME),
    Transition(forge_events.FollowUpQueued, (BLOCKED, DONE), QUEUED),
    Transition(forge_events.FollowUpLimitHit, (BLOCKED, DONE), BLOCKED),
    Transition(forge_events.FollowUpDropped, (QUEUED, BLOCKED), DONE, guards.still_proven),
    Transition(events.RunCleaned, (DONE, CANCELLED), SAME),
)

NEXT_PHASE_RULES: tuple[tuple[str, Callable[[Run, str], bool]], ...] = (
    (WORKING, guards.in_flight),
    (MERGING, merge_guards.must_merge),
    (PREPARE, guards.unprepared),
    (CONSULTING, guards.has_question),
    (CODER, guards.unfinished),
    (BISECTING, merge_guards.must_bisect),
    (ADDRESS, guards.has_message),
    (ADDRESS, guards.repairable),
    (WORKING, guards.pending),
)


class InvalidTransition(Exception):
    """The table has no row for this event in this state."""


def next_state(run: Run, event: Event) -> str:
    """Return the state that an event leads to, or raise `InvalidTransition`."""
    run = apply_event(run, event)  # first, since the event may bring a new pipeline
    return _router(run.pipeline.possible_phases).route(run, event)


def members(group: str, phases: tuple[Phase, ...]) -> list[str]:
    """Return the states that a name in the table stands for."""
    if group in _KINDS:
        return [phase.name for phase in phases if phase.kind in _KINDS[group]]
    groups = {
        WORKING: [phase.name for phase in phases] + [PREPARE],
        OPTIONAL: [phase.name for phase in phases if phase.optional],
    }
    return groups.get(group, [group])


class _Router:
    """The table as a `transitions` machine. It has no callbacks, so routing has no effects."""

    state: str
    trigger: Callable[[str, Run, Event], bool]

    def __init__(self, phases: tuple[Phase, ...]) -> None:
        self._lock = threading.Lock()
        states = [QUEUED, *members(WORKING, phases), *STOPPED]
        self._machine = Machine(
            self, states, initial=QUEUED, auto_transitions=False, ignore_invalid_triggers=True
        )
        self._phases = phases

    def _add_transitions(self, event: Event) -> None:
        """Add the rows for one kind of event. A run has few kinds, so each is added on demand."""
        for row in (row for row in TABLE if row.event.type == event.type):
            sources = [state for group in row.sources for state in members(group, self._phases)]
            for dest, conditions in _targets(row, self._phases):
                self._machine.add_transition(event.type, [*sources], dest, [*conditions])

    def route(self, run: Run, event: Event) -> str:
        with self._lock:
            if event.type not in self._machine.events:
                self._add_transitions(event)
            # A new config may have dropped the phase that the run was in.
            known = run.state in self._machine.states
            self._machine.set_state(run.state if known else PAUSED)
            if self.trigger(event.type, run, event):
                return self.state
        raise InvalidTransition(f"{event.type} cannot happen in the state {run.state}")


def _targets(
    row: Transition, phases: tuple[Phase, ...]
) -> Iterator[tuple[str, list[Callable[[Run, Event], bool]]]]:
    """Yield each state that a row can lead to, with the conditions for it."""
    conditions = [row.guard] if row.guard else []
    if row.dest != NEXT:
        yield ("=" if row.dest == SAME else row.dest), conditions
        return
    for group, test in NEXT_PHASE_RULES:
        for phase in members(group, phases):
            yield phase, [*conditions, partial(_test_phase, test, phase)]


def _test_phase(test: Callable[[Run, str], bool], phase: str, run: Run, event: Event) -> bool:
    return test(run, phase)


_router = lru_cache(maxsize=32)(_Router)
