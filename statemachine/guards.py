"""The conditions in the transition table. Each sees the run with the event already applied."""

from loopd.statemachine import docs_phase, events, findings, results
from loopd.statemachine.events import Event
from loopd.statemachine.kinds import PhaseKind
from loopd.statemachine.run import Run
from loopd.statemachine.states import DOCS, IMPLEMENT, PLAN, PLAN_REVIEW, PREPARE

MAX_ADOPTIONS = 5
MAX_LOST_WORKSPACES = 2
_BEFORE_THE_END: tuple[PhaseKind, ...] = ("plan", "plan_review", "next_scope", "opinion")


def proven(run: Run, event: Event) -> bool:
    """The one guard on `done`: the gates, the clean check and the reviews accept the final tree.

    An integration needs no review for a tree that loopd alone has merged from approved changes.
    """
    progress, pipeline = run.progress, run.pipeline
    approved = all(progress.is_approved(phase) for phase in pipeline.names("review"))
    return (
        isinstance(event, events.PhaseCompleted)
        and isinstance(event.result, results.Delivered)
        and event.result.tree == progress.tree
        and all(progress.is_green(phase) for phase in pipeline.checks)
        and (approved or progress.is_merge_of_approved)
        and not progress.has_pending_merges
        and not any(pending(run, phase) for phase in pipeline.names(*_BEFORE_THE_END))
        and not progress.has_unfinished_work
        and progress.rebase_onto is None
        and not progress.violations
        and not progress.has_new_guidance
        and not progress.open_feedback
    )


def still_proven(run: Run, event: Event) -> bool:
    """The run is back at the tree and the evidence with which it was done."""
    return run.delivered and proven(
        run, events.PhaseCompleted(result=results.Delivered(tree=run.progress.tree))
    )


def idle(run: Run, event: Event) -> bool:
    """No step is in flight."""
    return run.step is None


def ends_side_step(run: Run, event: Event) -> bool:
    """The outcome is of a phase whose turn has not come, so the run stays where it is."""
    return isinstance(event, events.StepEnded) and event.is_out_of_turn


def queues(run: Run, event: Event) -> bool:
    """A resume puts the run in the queue: on request, or since only there it gets its base."""
    return run.needs_base or (isinstance(event, events.RunResumed) and event.queue)


def keeps_changing(run: Run, event: Event) -> bool:
    """The workspace changes between steps again and again. Each time would cost a review."""
    return not run.interactive and run.failures.adoptions > MAX_ADOPTIONS


def keeps_losing_workspace(run: Run, event: Event) -> bool:
    return run.failures.lost_workspaces > MAX_LOST_WORKSPACES


def falls_back(run: Run, event: Event) -> bool:
    return isinstance(event, events.StepEnded) and event.fallback is not None


def may_retry(run: Run, event: Event) -> bool:
    transient = isinstance(event, events.StepFailed) and event.transient
    return transient and run.failures.transient_errors <= run.pipeline.retries


def may_ask_again(run: Run, event: Event) -> bool:
    return run.failures.malformed <= run.pipeline.verdict_retries


def at_a_limit(run: Run, event: Event) -> bool:
    """The coder's work cannot go to a gate, so the run stays where `limits` will stop it."""
    return touched_protected(run) or out_of_commit_fixes(run)


def in_flight(run: Run, phase: str) -> bool:
    return run.step is not None and run.step.phase == phase


def unprepared(run: Run, phase: str) -> bool:
    return not run.prepared


def has_consultant(run: Run, event: Event) -> bool:
    return run.pipeline.consults


def has_question(run: Run, phase: str) -> bool:
    return run.progress.question is not None


def unfinished(run: Run, phase: str) -> bool:
    return run.progress.unfinished_phase == phase


def has_message(run: Run, phase: str) -> bool:
    """A message from `loopd tell` goes before any check, unless the task is still to be done."""
    if not (run.progress.unheard_messages and run.pipeline.has_branch):
        return False
    first = (name for name in run.pipeline.names() if name in (PLAN, PLAN_REVIEW, IMPLEMENT))
    return not any(pending(run, name) for name in first)


def repairable(run: Run, phase: str) -> bool:
    """A red check, a refused commit or a changed protected file needs the coder first.

    So do comments and a forge's failed checks, and a message about a change that is empty,
    since there is nothing to review.
    """
    progress = run.progress
    red = any(
        progress.is_red(gate)
        and not (progress.needs_baseline(gate) or out_of_gate_fixes(run, gate))
        for gate in run.pipeline.checks
    )
    red = red or progress.is_red(PREPARE)
    is_empty = plan_changed_nothing(run) or already_merged(run)
    asked_for_more = (is_empty and progress.has_new_guidance) or bool(progress.open_feedback)
    return red or asked_for_more or progress.refusal is not None or bool(progress.violations)


def plan_changed_nothing(run: Run) -> bool:
    """All scopes are done and nothing has changed. One scope may need no change, but not all."""
    active_plan = run.progress.active_plan
    return (
        active_plan is not None
        and active_plan.closing
        and run.progress.tree == run.created.base_tree
    )


def already_merged(run: Run) -> bool:
    """A new base has left nothing of the change."""
    progress = run.progress
    written = IMPLEMENT in progress.finished or IMPLEMENT not in run.pipeline.names()
    moved = run.base_has_moved and written and not (progress.scope or progress.integration)
    return moved and progress.tree == run.created.base_tree


def pending(run: Run, phase: str) -> bool:
    """The phase has no good result for the current tree, or a limit is about to stop it."""
    progress, pipeline = run.progress, run.pipeline
    new_guidance, known = progress.has_new_guidance, pipeline.phase(phase)
    match known.kind if known else None:
        case "plan":
            drafted = progress.proposal is not None and phase in progress.finished
            wanted = not drafted or progress.is_rejected(PLAN_REVIEW) or new_guidance
            may_go_on = bool(progress.unheard_messages) or not review_exhausted(run, PLAN_REVIEW)
            return progress.active_plan is None and wanted and may_go_on
        case "plan_review":  # also while an approved proposal waits to be accepted
            return progress.proposal is not None and not needs_changes(run, phase)
        case "agent":
            is_skipped = phase == DOCS and docs_phase.is_skipped(run)
            return phase not in progress.finished and not is_skipped
        case "gate" | "clean_check":
            return not progress.is_green(phase)
        case "prove_tests":
            return run.proof is None
        case "review" if progress.is_merge_of_approved:
            return False
        case "merge" | "bisect" | "consult":  # they have rules of their own
            return False
        case "review":
            return progress.verdict(phase) is None or review_exhausted(run, phase)
        case "address":
            return new_guidance or any(
                needs_changes(run, review) for review in pipeline.names("review")
            )
        case "next_scope":
            return progress.scope is not None
        case "opinion":
            return progress.verdict(phase) is None or (
                new_guidance and phase == pipeline.names("opinion")[-1]
            )
    return True


def needs_changes(run: Run, review: str) -> bool:
    return run.progress.is_rejected(review) and not review_exhausted(run, review)


def review_exhausted(run: Run, review: str) -> bool:
    """The review has rejected the work, and no further round is allowed.

    That does not apply to a split: without an approval the coder does its scope in one piece.
    """
    if review == PLAN_REVIEW and run.progress.active_plan:
        return False
    return out_of_rounds(run, review) or deadlock(run, review) is not None


def out_of_rounds(run: Run, review: str) -> bool:
    can_fix = run.pipeline.repairs or review == PLAN_REVIEW
    spent = not can_fix or run.progress.round >= run.last_round
    return run.progress.is_rejected(review) and spent


def deadlock(run: Run, review: str) -> str | None:
    """Return why a review that rejects makes no progress, if it makes none."""
    if not run.progress.is_rejected(review):
        return None
    rounds = [
        r for r in run.progress.rounds[run.progress.rounds_before_resume :] if r.phase == review
    ]
    return findings.deadlock(rounds, run.pipeline.stuck_rounds)


def may_escalate(run: Run) -> bool:
    """The run has an escalation, and has not used it."""
    return run.pipeline.escalates and run.progress.escalation is None


def may_split(run: Run) -> bool:
    """The coder may propose to split its scope."""
    active_plan, latest = run.progress.active_plan, run.progress.latest(PLAN_REVIEW)
    tries_left = latest is None or latest.number < run.pipeline.max_rounds
    return (
        run.state == IMPLEMENT and active_plan is not None and active_plan.splittable and tries_left
    )


def out_of_gate_fixes(run: Run, gate: str) -> bool:
    fixes, escalation = run.pipeline.max_gate_fixes, run.progress.escalation
    if escalation and not escalation.has_finished_a_step:  # it gets a turn, whatever the limit
        fixes = max(fixes, 1)
    return not run.pipeline.repairs or run.failures.red_gates.get(gate, 0) > fixes


def coder_may_repair_setup(run: Run) -> bool:
    """Setup has passed in this workspace, and the code has changed since."""
    changed = run.last_setup is not None and run.last_setup.tree != run.progress.tree
    fixes_left = run.failures.red_gates.get(PREPARE, 0) < run.pipeline.max_gate_fixes
    return run.checked_out and changed and run.pipeline.repairs and fixes_left


def out_of_commit_fixes(run: Run) -> bool:
    fixes = run.pipeline.max_gate_fixes if run.pipeline.repairs else 0
    return run.progress.refusal is not None and run.failures.refusals > fixes


def touched_protected(run: Run) -> bool:
    return run.failures.protected and bool(run.progress.violations)
