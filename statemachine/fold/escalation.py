"""The fold's part for the escalation: the attempts before it, and the hand-over itself."""

from loopd.common.text import listing, shorten
from loopd.statemachine import events, results
from loopd.statemachine.event_parts import CoderAttempt, Escalation, EscalationRequest
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.kinds import ESCALATED_REASONS
from loopd.statemachine.progress import Progress
from loopd.statemachine.run import FailureCounts, Run
from loopd.statemachine.states import BLOCKED, PLAN_REVIEW

MAX_ATTEMPTS = 8
MAX_SAID = 800


def escalated(run: Run, event: RunEscalated) -> Run:
    """Start the counts of rounds and repairs anew. The red results stay, for the new coder."""
    progress = run.progress.replace(
        escalation=Escalation(stop=event.stop),
        escalation_request=None,
        rounds=tuple(round.replace(is_before_escalation=True) for round in run.progress.rounds),
        rounds_before_resume=len(run.progress.rounds),
    )
    # A red result counts as the first of its row.
    red_gates = {phase: 1 for phase, gate in progress.gates.items() if not gate.passed}
    return run.replace(
        progress=progress, failures=FailureCounts(red_gates=red_gates), conversation=None
    )


def with_step(progress: Progress, step: events.StepStarted) -> Progress:
    """Note the engine that works as the escalation, which may be a fallback."""
    escalation = progress.escalation
    if not (escalation and step.escalated):
        return progress
    engines = tuple(dict.fromkeys((*escalation.engines, step.actor)))
    return progress.replace(escalation=escalation.replace(engines=engines))


def with_attempt(run: Run, step: events.StepStarted | None, result: results.Coded) -> Run:
    """Note what a coder has tried, for the account that the escalation gets once."""
    progress = run.progress
    if progress.escalation:
        escalation = progress.escalation.replace(has_finished_a_step=True)
        return run.replace(progress=progress.replace(escalation=escalation, attempts=()))
    attempt = CoderAttempt(
        phase=run.state,
        engine=step.actor if step else "",
        problem=_problem(progress),
        said=shorten(result.response or result.summary, MAX_SAID),
    )
    earlier = progress.attempts if run.kind == "address" else ()
    return run.replace(progress=progress.replace(attempts=(*earlier, attempt)[-MAX_ATTEMPTS:]))


def _problem(progress: Progress) -> str:
    """Return the red checks and the findings that a coder is called for."""
    failures = [gate.failure for gate in progress.gates.values() if not gate.passed]
    rounds = [round for round in progress.rounds if round.is_open]
    ids = [finding.id for round in rounds for finding in round.verdict.blocking if finding.id]
    return "; ".join([*failures, f"the reviewer raised {listing(ids)}"] if ids else failures)


def request(run: Run, event: events.RunResumed) -> EscalationRequest | None:
    """Return the block that the user answers by giving the run an escalation, if they do."""
    is_new = event.pipeline and event.pipeline.escalates and not run.pipeline.escalates
    is_for_a_coder = run.stop.reason in ESCALATED_REASONS and run.phase != PLAN_REVIEW
    if is_new and run.state == BLOCKED and is_for_a_coder:
        return EscalationRequest(stop=run.stop, phase=run.phase or "", tree=run.progress.tree)
    return run.progress.escalation_request
