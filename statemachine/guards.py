"""The conditions in the transition table. Each sees the run with the event already absorbed."""

from loopd.statemachine import events, results
from loopd.statemachine.events import Event
from loopd.statemachine.run import Run

MOST_ADOPTIONS = 5
MOST_LOST_WORKTREES = 2


def proven(run: Run, event: Event) -> bool:
    """The one guard on `done`: every gate is green and every review approves, on the final tree."""
    progress, pipeline = run.progress, run.pipeline
    return (
        isinstance(event, events.PhaseCompleted)
        and isinstance(event.result, results.Delivered)
        and event.result.tree == progress.tree
        and all(progress.is_green(phase) for phase in pipeline.names("gate"))
        and all(progress.is_approved(phase) for phase in pipeline.names("review"))
        and progress.draft is None
        and not progress.violations
        and progress.heard == len(progress.guidance)
    )


def idle(run: Run, event: Event) -> bool:
    return run.step is None


def restless(run: Run, event: Event) -> bool:
    """Each adoption voids the evidence, so whatever keeps writing would keep costing reviews."""
    return not run.interactive and run.strikes.adoptions > MOST_ADOPTIONS


def keeps_vanishing(run: Run, event: Event) -> bool:
    return run.strikes.lost_worktrees > MOST_LOST_WORKTREES


def falls_back(run: Run, event: Event) -> bool:
    return isinstance(event, events.StepEnded) and event.fallback is not None


def may_retry(run: Run, event: Event) -> bool:
    passing = isinstance(event, events.StepFailed) and event.passing
    return passing and run.strikes.faults <= run.pipeline.retries


def may_ask_again(run: Run, event: Event) -> bool:
    return run.strikes.malformed <= run.pipeline.verdict_retries


def at_a_limit(run: Run, event: Event) -> bool:
    """The coder's work cannot go on to a gate, so the run stays where `limits` will stop it."""
    return touched_protected(run) or out_of_commit_fixes(run)


def in_flight(run: Run, phase: str) -> bool:
    return run.step is not None and run.step.phase == phase


def unprepared(run: Run, phase: str) -> bool:
    return not run.prepared


def unfinished(run: Run, phase: str) -> bool:
    return run.progress.pinned == phase


def repairable(run: Run, phase: str) -> bool:
    """A red gate, a refused commit or a changed protected file needs the coder first."""
    progress = run.progress
    red = any(
        progress.is_red(gate) and gate in progress.baselines and not out_of_gate_fixes(run, gate)
        for gate in run.pipeline.names("gate")
    )
    return red or progress.refusal is not None or bool(progress.violations)


def owed(run: Run, phase: str) -> bool:
    """The phase has no good result for the current tree."""
    progress, pipeline = run.progress, run.pipeline
    if phase in pipeline.names("agent"):
        return phase not in progress.finished
    if phase in pipeline.names("gate"):
        return not progress.is_green(phase)
    if phase in pipeline.names("review"):
        return progress.verdict(phase) is None or out_of_rounds(run, phase)
    if phase in pipeline.names("address"):
        rejected = any(progress.is_rejected(review) for review in pipeline.names("review"))
        return (rejected and has_rounds_left(run)) or progress.heard < len(progress.guidance)
    return True


def has_rounds_left(run: Run) -> bool:
    return run.pipeline.repairs and run.progress.round < run.pipeline.max_rounds


def out_of_rounds(run: Run, review: str) -> bool:
    return run.progress.is_rejected(review) and not has_rounds_left(run)


def out_of_gate_fixes(run: Run, gate: str) -> bool:
    reds = run.strikes.red_gates.get(gate, 0)
    return not run.pipeline.repairs or reds > run.pipeline.max_gate_fixes


def out_of_commit_fixes(run: Run) -> bool:
    fixes = run.pipeline.max_gate_fixes if run.pipeline.repairs else 0
    return run.progress.refusal is not None and run.strikes.refusals > fixes


def touched_protected(run: Run) -> bool:
    return run.strikes.protected and bool(run.progress.violations)
