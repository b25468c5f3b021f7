"""Turns a step that has ended into the event that the driver journals."""

from loopd.runner.base.context import Context
from loopd.runner.driver import messages, resource_limit, sandbox_outcome
from loopd.runner.git import changes
from loopd.runner.phases import PHASES, agent_step, prove_tests
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import (
    PhaseCompleted,
    StepEnded,
    StepFailed,
    StepInterrupted,
    StepStarted,
    UsageLimitHit,
    VerdictMalformed,
    WorktreeLost,
)
from loopd.statemachine.events.checks import CheckFailedOnce, SideStepDropped
from loopd.statemachine.results import Gated, Reviewed
from loopd.workspace import steps
from loopd.workspace.steps import Exit

# An interrupted step spends no attempt, so only this stops one that keeps killing its supervisor.
MAX_INTERRUPTIONS = 4


def conclude(context: Context, step: StepStarted, exit: Exit) -> StepEnded:
    """Return the step's event. It may be called again after a crash."""
    needs_workspace = context.run.pipeline.has_branch and context.run.kind != "merge"
    if needs_workspace and not context.workspace.exists:
        event = _workspace_lost(context, step, exit)
    else:
        event = PHASES[context.run.kind].conclude(context, exit)
        event = sandbox_outcome.amended(context, event, exit)
    if exit.breach and not isinstance(event, WorktreeLost):
        event = event.as_failure(resource_limit.stop(context, exit.breach))
    elif isinstance(event, StepInterrupted):
        event = _interrupted(context, event, exit)
    event = messages.instead_of(context.run, event)
    if step.proof and isinstance(event, StepFailed):
        event = prove_tests.instead_of(context, event)
    return event.replace(seconds=exit.seconds, set_aside=changes.keep_set_aside(context))


def out_of_turn(event: StepEnded) -> StepEnded:
    """Return the event for a side step whose phase the run has not entered.

    A verdict or a green check is kept. Any other outcome is left for the phase's turn to repeat.
    """
    event = event.replace(is_out_of_turn=True)
    result = event.result if isinstance(event, PhaseCompleted | CheckFailedOnce) else None
    if isinstance(result, Reviewed) or (isinstance(result, Gated) and result.passed):
        return event
    if isinstance(result, Gated):
        detail = result.failure
    elif isinstance(event, StepFailed):
        detail = event.stop.detail
    elif isinstance(event, VerdictMalformed):
        detail = f"no valid verdict: {event.problem}"
    elif isinstance(event, StepInterrupted | UsageLimitHit):
        detail = event.detail
    else:
        detail = "the workspace is gone"
    return SideStepDropped(detail=detail).in_place_of(event).replace(conversation=None)


def _workspace_lost(context: Context, step: StepStarted, exit: Exit) -> StepEnded:
    event = WorktreeLost()
    if step.engine is None:
        return event
    return agent_step.with_usage(event, agent_step.read_outcome(context, exit))


def _interrupted(context: Context, event: StepInterrupted, exit: Exit) -> StepEnded:
    """Add the cause to an interruption, or make a failure of one that has come too often.

    It does not count if loopd has asked for it, or has crashed before it launched the step.
    """
    detail = event.detail or _cause(context, exit)
    folder = context.step_folder
    unexpected = steps.was_launched(folder) and not steps.was_asked_to_stop(folder)
    if unexpected and context.run.failures.interruptions + 1 >= MAX_INTERRUPTIONS:
        stop = Stop(reason="engine_failed", detail=f"the step keeps being interrupted: {detail}")
        return StepFailed(stop=stop, work=event.work, usage=event.usage)
    return event.replace(detail=detail, unexpected=unexpected)


def _cause(context: Context, exit: Exit) -> str:
    if exit.start_error:
        return f"the machine has no process or memory to spare ({exit.start_error})"
    if exit.ended == "stopped" and messages.is_missed(context.run):
        return "it was stopped, to go on with the user's message"
    if exit.ended == "stopped":
        return "it was stopped"
    return (
        steps.supervisor_error(context.step_folder) or "its processes were killed, or never started"
    )
