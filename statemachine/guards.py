"""The conditions in the transition table. Each sees the run with the event already absorbed."""

from loopd.statemachine import events, findings, results
from loopd.statemachine.events import Event
from loopd.statemachine.pipeline import Kind
from loopd.statemachine.run import Run
from loopd.statemachine.states import IMPLEMENT, PLAN_REVIEW

MOST_ADOPTIONS = 5
MOST_LOST_WORKTREES = 2
_BEFORE_THE_END: tuple[Kind, ...] = ("plan", "plan_review", "next_scope", "opinion")


def proven(run: Run, event: Event) -> bool:
    """The one guard on `done`: every gate is green and every review approves, on the final tree."""
    progress, pipeline = run.progress, run.pipeline
    return (
        isinstance(event, events.PhaseCompleted)
        and isinstance(event.result, results.Delivered)
        and event.result.tree == progress.tree
        and all(progress.is_green(phase) for phase in pipeline.names("gate"))
        and all(progress.is_approved(phase) for phase in pipeline.names("review"))
        and not any(owed(run, phase) for phase in pipeline.names(*_BEFORE_THE_END))
        and progress.draft is None
        and progress.moving is None
        and not progress.violations
        and progress.heard == len(progress.guidance)
    )


def idle(run: Run, event: Event) -> bool:
    return run.step is None


def queues(run: Run, event: Event) -> bool:
    """Also a run that has no base yet, since only `run_started` gives it one."""
    return run.floating or (isinstance(event, events.RunResumed) and event.queue)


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
    """A red gate, a refused commit or a changed protected file needs the coder first.

    So does a message about work that has come to nothing, since there is nothing to review.
    """
    progress = run.progress
    red = any(
        progress.is_red(gate)
        and not (progress.needs_baseline(gate) or out_of_gate_fixes(run, gate))
        for gate in run.pipeline.names("gate")
    )
    told = (came_to_nothing(run) or merged(run)) and progress.heard < len(progress.guidance)
    return red or told or progress.refusal is not None or bool(progress.violations)


def came_to_nothing(run: Run) -> bool:
    """A scope may turn out to need no change, but not all of them."""
    agenda = run.progress.agenda
    return agenda is not None and agenda.closing and run.progress.tree == run.created.base_tree


def merged(run: Run) -> bool:
    """`--onto` has left nothing of the change."""
    progress = run.progress
    written = IMPLEMENT in progress.finished or IMPLEMENT not in run.pipeline.names()
    moved = bool(run.former_branches) and written and not progress.scope
    return moved and progress.tree == run.created.base_tree


def owed(run: Run, phase: str) -> bool:
    """The phase has no good result for the current tree, or a limit is about to stop it."""
    progress, pipeline = run.progress, run.pipeline
    unheard = progress.heard < len(progress.guidance)
    match known.kind if (known := pipeline.phase(phase)) else None:
        case "plan":
            drafted = progress.proposal is not None and phase in progress.finished
            wanted = not drafted or progress.is_rejected(PLAN_REVIEW) or unheard
            return progress.agenda is None and wanted and not at_an_impasse(run, PLAN_REVIEW)
        case "plan_review":  # also while an approved proposal waits to be accepted
            return progress.proposal is not None and not sent_back(run, phase)
        case "agent":
            return phase not in progress.finished
        case "gate":
            return not progress.is_green(phase)
        case "review":
            return progress.verdict(phase) is None or at_an_impasse(run, phase)
        case "address":
            return unheard or any(sent_back(run, review) for review in pipeline.names("review"))
        case "next_scope":
            return progress.scope is not None
        case "opinion":
            return progress.verdict(phase) is None or (
                unheard and phase == pipeline.names("opinion")[-1]
            )
    return True


def sent_back(run: Run, review: str) -> bool:
    return run.progress.is_rejected(review) and not at_an_impasse(run, review)


def at_an_impasse(run: Run, review: str) -> bool:
    """A split that finds no approval is none: the coder then does its scope in one piece."""
    if review == PLAN_REVIEW and run.progress.agenda:
        return False
    return out_of_rounds(run, review) or deadlock(run, review) is not None


def out_of_rounds(run: Run, review: str) -> bool:
    mends = run.pipeline.repairs or review == PLAN_REVIEW
    spent = not mends or run.progress.round >= run.pipeline.max_rounds
    return run.progress.is_rejected(review) and spent


def deadlock(run: Run, review: str) -> str | None:
    if not run.progress.is_rejected(review):
        return None
    rounds = [r for r in run.progress.rounds[run.progress.excused :] if r.phase == review]
    return findings.deadlock(rounds, run.pipeline.stuck_rounds)


def may_split(run: Run) -> bool:
    agenda, latest = run.progress.agenda, run.progress.latest(PLAN_REVIEW)
    tries_left = latest is None or latest.number < run.pipeline.max_rounds
    return run.state == IMPLEMENT and agenda is not None and agenda.splittable and tries_left


def out_of_gate_fixes(run: Run, gate: str) -> bool:
    reds = run.strikes.red_gates.get(gate, 0)
    return not run.pipeline.repairs or reds > run.pipeline.max_gate_fixes


def out_of_commit_fixes(run: Run) -> bool:
    fixes = run.pipeline.max_gate_fixes if run.pipeline.repairs else 0
    return run.progress.refusal is not None and run.strikes.refusals > fixes


def touched_protected(run: Run) -> bool:
    return run.strikes.protected and bool(run.progress.violations)
