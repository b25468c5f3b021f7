"""Sends a coder's question to the user whenever the consultant cannot settle it now."""

from loopd.runner.outages import resources
from loopd.runner.prompts import merges
from loopd.statemachine import events, guards
from loopd.statemachine.events import Event
from loopd.statemachine.events.questions import QuestionReferred, referral
from loopd.statemachine.fold import apply_event
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.run import Run

MAX_CONSULTATIONS = 2
# What stops only the consultant. A run with a full disk, say, waits as in any phase.
_ITS_OWN_REASONS = ("budget", "batch_budget", "engine_failed", "login", "sandbox_failed")
_ITS_OWN_RESOURCES = (resources.SERVER, resources.PROGRAM)


def without_consulting(run: Run) -> QuestionReferred | None:
    """Return the event for an open question that the consultant is not to be asked."""
    question = run.progress.question
    if question is None or run.kind not in ("consult", *CODER_KINDS):
        return None
    asked = [
        each.question.casefold().split() for each in run.progress.consultations if each.is_over
    ]
    if not run.pipeline.consults:
        return referral(question, "the run no longer has one")
    if question.casefold().split() in asked:
        return referral(question, "the coder has asked the same before")
    if len(asked) >= MAX_CONSULTATIONS:
        return referral(question, "it is asked at most twice in a run")
    if merges.is_before_the_task(run):
        return referral(question, "it is not asked about conflicts between the run's parents")
    if run.progress.withheld:
        return referral(question, "it is not asked while the coder's work is withheld")
    return None


def instead_of(run: Run, event: Event) -> Event:
    """Return a referral if the event would block the run for its consultant, or make it wait."""
    question = run.progress.question
    why = _why_unavailable(run, event) if run.kind == "consult" else None
    if question is None or why is None:
        return event
    referred = referral(question, why)
    return referred.in_place_of(event) if isinstance(event, events.StepEnded) else referred


def _why_unavailable(run: Run, event: Event) -> str | None:
    if isinstance(event, QuestionReferred) or guards.falls_back(run, event):
        return None
    match event:
        case events.StepFailed() if not guards.may_retry(apply_event(run, event), event):
            return event.stop.detail
        case events.UsageLimitHit():
            return event.detail
        case events.RunDeferred(resource=str(key)) if key.startswith(_ITS_OWN_RESOURCES):
            return event.stop.detail
        case events.RunBlocked() | events.RunDeferred() if not run.step:
            return event.stop.detail if event.stop.reason in _ITS_OWN_REASONS else None
    return None
