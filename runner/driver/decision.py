"""Chooses what the driver does next. Nothing here has an effect: `loop.py` carries it out."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from loopd.runner.base.engine_choice import EngineSelection
from loopd.runner.driver import referral
from loopd.statemachine import bisection, docs_phase, events, merge_guards
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import Event, StepStarted
from loopd.statemachine.events.checks import SetupOutdated
from loopd.statemachine.events.merges import AgentDenied, CulpritFound
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.limits import limit_reached
from loopd.statemachine.run import Run
from loopd.statemachine.states import QUEUED
from loopd.storage.stop_requests import StopRequest


class PlannedStep(NamedTuple):
    phase: str
    engine: EngineSelection | None


class Facts(Protocol):
    """What the journal does not say. Each method only reads, and is called only if it matters."""

    def stop_request(self) -> StopRequest | None:
        """Return the request to pause or cancel the run, if there is one."""

    def has_nits_about_docs(self) -> bool:
        """Return whether an open nit names a file within `docs_paths`."""

    def outage(self) -> Event | None:
        """Return the event for a run that waits for something that has no fallback."""

    def workspace_exists(self) -> bool:
        """Return whether the run's workspace is there and complete."""

    def files_are_synced(self) -> bool:
        """Return whether the driver's last action was `SyncFiles`, and found nothing new."""

    def remote_is_checked(self) -> bool:
        """Return whether the driver has looked for commits that others have pushed."""

    def can_rebase(self) -> bool:
        """Return whether the journal knows all the commits that a rebase would replay."""

    def why_setup_is_outdated(self) -> str | None:
        """Return why what setup has left no longer fits, if that is so."""

    def plan_milestone(self) -> Event | None:
        """Return the event for a finished scope, or for an approved or edited plan."""

    def reason_to_defer(self) -> Stop | None:
        """Return why the scheduler wants the next step left for later, if it does."""

    def engine(self) -> EngineSelection | Event | None:
        """Return the next step's engine, or the event that stops the run if none is available.

        A step without an agent gives None.
        """

    def side_steps(self) -> list[PlannedStep]:
        """Return the steps that can start beside this phase's, and whose engines are available."""

    def phase_is_confirmed(self) -> bool:
        """Return whether the user has said yes to the phase that the run is in."""


@dataclass(frozen=True)
class FinishStep:
    """Wait for the step in flight, and journal its outcome."""

    step: StepStarted


@dataclass(frozen=True)
class CollectSideSteps:
    """Journal the outcomes of the side steps, since the run has turned to something else."""


@dataclass(frozen=True)
class HonourRequest:
    """Pause or cancel the run."""

    request: StopRequest


@dataclass(frozen=True)
class LeaveQueue:
    """Give the run its base, and start it."""


@dataclass(frozen=True)
class SyncFiles:
    """Adopt the user's commits and edits, and restore the plan's file if it is missing."""


@dataclass(frozen=True)
class FetchBranch:
    """Take in what others have pushed to the run's branch."""


@dataclass(frozen=True)
class Rebase:
    """Replay the run's commits on the base that `--onto` has named."""


@dataclass(frozen=True)
class AskAboutPlan:
    """Let the user accept or edit the plan."""


@dataclass(frozen=True)
class RecordEvent:
    """Journal an event that needs no other work, such as a limit or the end of a scope."""

    event: Event


@dataclass(frozen=True)
class AskAboutPhase:
    """Let the user start or skip the phase, or pause."""


@dataclass(frozen=True)
class StartStep:
    """Journal and launch the phase's step, the side steps, or both."""

    planned: tuple[PlannedStep, ...]


Action = (
    FinishStep
    | CollectSideSteps
    | HonourRequest
    | LeaveQueue
    | SyncFiles
    | FetchBranch
    | Rebase
    | AskAboutPlan
    | RecordEvent
    | AskAboutPhase
    | StartStep
)


def next_action(run: Run, facts: Facts) -> Action:
    """Return the next action for a run that is not stopped. The first rule that applies wins."""
    # A request to stop waits until each open step has its outcome.
    if run.open_steps and run.state == QUEUED:
        return LeaveQueue()
    if run.step:
        return FinishStep(run.step)
    request = None if run.side_steps else facts.stop_request()
    if request:
        return HonourRequest(request)
    if run.state == QUEUED:
        return LeaveQueue()
    if docs_phase.may_be_skipped(run) and not facts.has_nits_about_docs():
        return RecordEvent(events.PhaseSkipped(by_reviewers=True))
    if run.side_steps:
        return CollectSideSteps()
    outage = facts.outage()
    if outage:
        return RecordEvent(outage)
    return _workspace_action(run, facts) or _plan_action(run, facts) or _step_action(run, facts)


def _workspace_action(run: Run, facts: Facts) -> Action | None:
    """Return what must happen before the files are as the journal says."""
    if run.checked_out and not facts.workspace_exists():
        return RecordEvent(events.WorktreeLost())
    if not facts.files_are_synced():
        return SyncFiles()
    if not facts.remote_is_checked():
        return FetchBranch()
    if (
        run.progress.rebase_onto
        and not (run.progress.merging or run.progress.to_merge)
        and facts.can_rebase()
    ):
        return Rebase()
    pushes_unprepared = run.kind == "git" and run.pipeline.is_integration
    runs_in_workspace = run.kind in (*CODER_KINDS, "gate") or pushes_unprepared
    outdated = facts.why_setup_is_outdated() if runs_in_workspace else None
    if outdated:
        return RecordEvent(SetupOutdated(detail=outdated))
    return None


def _plan_action(run: Run, facts: Facts) -> Action | None:
    milestone = facts.plan_milestone()
    if milestone is None:
        return None
    if run.interactive and not isinstance(milestone, events.ScopeCompleted):
        return AskAboutPlan()
    return RecordEvent(milestone)


def _step_action(run: Run, facts: Facts) -> Action:
    """Start the next step, unless a limit, the scheduler, the engines or the user prevent it."""
    limit = referral.without_consulting(run) or limit_reached(run)
    if limit:
        return RecordEvent(limit)
    move = bisection.next_move(run) if run.kind == "bisect" else None
    if isinstance(move, CulpritFound):
        return RecordEvent(move)
    reason = facts.reason_to_defer()
    if reason:
        return RecordEvent(_deferral(run, reason))
    engine = facts.engine()
    if isinstance(engine, Event):  # the other reviewers need not wait for this one's engine
        others = tuple(step for step in facts.side_steps() if step.engine)
        return StartStep(others) if others else RecordEvent(engine)
    if run.interactive and _is_asked_about(run) and not facts.phase_is_confirmed():
        return AskAboutPhase()
    return StartStep((PlannedStep(run.state, engine), *facts.side_steps()))


def _deferral(run: Run, reason: Stop) -> Event:
    """Without a budget, an integration still delivers the members that need no agent."""
    if reason.reason == "batch_budget" and merge_guards.suspects(run, with_unreviewed=True):
        return AgentDenied(detail=reason.detail)
    return events.RunDeferred(stop=reason)


def _is_asked_about(run: Run) -> bool:
    """Return whether the phase is one that the user has chosen, and so confirms."""
    return run.checked_out and run.kind not in ("clean_check", "prove_tests", "merge", "bisect")


def describe(action: Action) -> str:
    """Return a short name for the log."""
    name = type(action).__name__
    match action:
        case RecordEvent(event):
            return f"{name} {event.type}"
        case HonourRequest(request):
            return f"{name} {request.kind}"
        case StartStep(planned) if any(step.engine for step in planned):
            return f"{name} with {', '.join(step.engine.name for step in planned if step.engine)}"
    return name
