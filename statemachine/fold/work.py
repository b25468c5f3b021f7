"""The fold's part for changes to the code."""

from loopd.statemachine import events, feedback, results
from loopd.statemachine.events import Event
from loopd.statemachine.events.checks import GateChangedFiles
from loopd.statemachine.events.merges import BranchMerged
from loopd.statemachine.fold import merges, resolutions, stages
from loopd.statemachine.progress import Progress
from loopd.statemachine.results import Work
from loopd.statemachine.run import Run
from loopd.statemachine.states import ADDRESS, IMPLEMENT, PLAN_REVIEW


def with_work(progress: Progress, work: Work, event: Event) -> Progress:
    """Apply a change to the code.

    An approval outlasts a coder's change to the docs alone, unless that step was lost. Every
    verdict outlasts a merge that leaves the run's own diff as it was.
    """
    by_hand = isinstance(event, events.ChangesAdopted)
    judged, notes = progress.judged, progress.check_notes
    if not isinstance(event, BranchMerged):
        progress = merges.with_addition(progress, work, by_hand=by_hand)
    elif event.same_change:
        judged = judged | {phase: work.tree for phase in judged if judged[phase] == progress.tree}
    if work.lost:
        judged = {
            phase: tree
            for phase, tree in judged.items()
            if phase == PLAN_REVIEW or not progress.is_approved(phase)
        }
    elif work.docs_only and not (by_hand or progress.merging or progress.integration):
        judged = judged | dict.fromkeys(filter(progress.is_approved, judged), work.tree)
    if work.tree != progress.tree and not isinstance(event, GateChangedFiles):
        notes = notes.replace(have_committed=())
    progress = progress.replace(
        head=work.head,
        tree=work.tree,
        draft=work.draft,
        withheld=work.withheld,
        blank=work.blank,
        change=work.change or progress.change,
        settled=work.head if by_hand else progress.settled,
        protected=work.protected,
        refusal=progress.refusal if work.draft or work.withheld else None,
        judged=judged,
        check_notes=notes,
    )
    return resolutions.ended(progress) if by_hand and not work.draft else progress


def coded(run: Run, result: results.Coded) -> Progress:
    """Return the progress after a coder has finished."""
    progress = run.progress.replace(
        refusal=result.refusal, consultations_seen=len(run.progress.consultations)
    )
    answer = result.response or result.summary
    if result.refusal is None:  # a commit of the coder's own may still have conflict marks
        progress = resolutions.ended(progress)
    if result.split:
        return stages.proposed(progress.finishing(), result.split, answer)
    progress = progress.finishing(run.state)
    if run.state == IMPLEMENT and progress.active_plan and progress.proposal:
        progress = stages.withdrawn(progress)
    progress = _with_account(run, progress, result)
    if run.kind != "address":
        return progress
    # What the coder was asked to fix is judged again, even if the tree is the same.
    has_comments = any(each.comments for each in progress.open_feedback)
    guided = has_comments or progress.guidance_seen < run.step_guidance
    approved = [phase for phase in progress.judged if progress.is_approved(phase) and not guided]
    return (
        feedback.answered(progress, result, run.step_feedback)
        .answered(answer)
        .replace(
            gates={phase: gate for phase, gate in progress.gates.items() if gate.passed},
            judged={phase: progress.judged[phase] for phase in approved},
        )
    )


def guidance_seen(run: Run) -> int:
    """Return how much of the guidance is dealt with, once the coder at work has finished.

    A phase such as `docs` does only its own part, so a message stays for `implement` or `address`.
    """
    has_one_part = run.kind != "address" and run.state != IMPLEMENT
    stays = has_one_part and run.progress.unheard_messages
    return run.progress.guidance_seen if stays else run.step_guidance


def _with_account(run: Run, progress: Progress, result: results.Coded) -> Progress:
    """Apply what a coder says of the change. A new account of the whole replaces all before it."""
    summaries, notes = progress.summaries, progress.check_notes
    is_guided = progress.guidance_seen < run.step_guidance
    if result.account:
        summaries = {IMPLEMENT: result.account}
    elif result.is_rework and run.state == IMPLEMENT:
        summaries = {IMPLEMENT: result.summary}
    elif run.kind != "address":
        summaries = summaries | {run.state: result.summary}
    elif is_guided and result.summary:
        summaries = summaries | {ADDRESS: result.summary}
    if result.is_rework:
        progress = progress.replace(rounds_before_rework=len(progress.rounds))
    notes = notes.replace(
        repairs=tuple(dict.fromkeys((*notes.repairs, *result.repairs))),
        repaired_files=tuple(sorted({*notes.repaired_files, *result.repaired_files})),
    )
    return progress.replace(summaries=summaries, check_notes=notes)
