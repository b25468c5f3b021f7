"""The fold's part for merges into a run's branch, and for an integration."""

from loopd.statemachine import events
from loopd.statemachine.events.merges import (
    AgentDenied,
    BranchFetched,
    BranchMerged,
    CommitProbed,
    CulpritFound,
    MergeEvent,
)
from loopd.statemachine.fold import bases, resolutions
from loopd.statemachine.integration import Integration
from loopd.statemachine.merges import Addition, Incoming
from loopd.statemachine.progress import Progress
from loopd.statemachine.results import Gated, Work
from loopd.statemachine.run import FailureCounts, Run
from loopd.statemachine.states import ADDRESS, BLOCKED


def apply(run: Run, event: MergeEvent) -> Run:
    match event:
        case BranchMerged():
            return _merged(run, event)
        case BranchFetched():
            return _fetched(run, event)
        case CommitProbed():
            return run.replace(progress=with_result(run.progress, event.result, is_tip=False))
        case CulpritFound():
            return _culprit_found(run, event)
        case AgentDenied():
            assert run.progress.integration is not None
            integration = run.progress.integration.replace(denial=event.detail)
            return run.replace(progress=run.progress.replace(integration=integration))


def _merged(run: Run, event: BranchMerged) -> Run:
    """Apply a merge step. Its work is applied already."""
    if event.left_out:
        run = _without_failed_work(run)
    progress = _without_stale_evidence(run, event)
    unfinished = progress.unfinished_phase
    if progress.merging and unfinished == ADDRESS and not progress.draft:
        unfinished = None  # the user has resolved the conflict
    progress = progress.replace(
        unfinished_phase=unfinished or (ADDRESS if event.conflict else None),
        conflict=event.conflict,
        merging=event.merging,
        to_merge=event.to_merge,
        wants_update=False,
        additions=event.additions,
        integration=event.integration,
        settled=progress.head,
        allowed=tuple(dict.fromkeys((*progress.allowed, *event.allowed_by))),
        allowed_by=progress.allowed_by | event.allowed_by,
    )
    if event.merged:
        progress = resolutions.begun(progress, event.merged[-1])
    if event.parents_are_merged and run.queue_entry:
        run = run.replace(queue_entry=run.queue_entry.with_parents([]))
    return bases.moved(run.replace(progress=progress), event.new_base)


def _without_stale_evidence(run: Run, event: BranchMerged) -> Progress:
    """Have a new resolution reviewed, and a message followed again if its commit is cut off."""
    progress = run.progress
    before, after = progress.additions, event.additions
    # One that keeps only our side leaves the approved tree, and drops the other side's work.
    if any(each.is_written and not each.approved for each in after if each not in before):
        stale = list(filter(progress.is_approved, run.pipeline.names("review")))
        judged = {phase: tree for phase, tree in progress.judged.items() if phase not in stale}
        progress = progress.replace(judged=judged)
    is_cut = event.left_out or (progress.integration and progress.integration.repair)
    if is_cut and any(each.is_for_no_member for each in before if each not in after):
        done = progress.feedback_delivered
        again = (each.replace(answer=None) for each in progress.feedback[done:])
        progress = progress.replace(guidance_seen=0, feedback=(*progress.feedback[:done], *again))
    return progress


def _without_failed_work(run: Run) -> Run:
    """Forget the failures and the findings of members that are left out."""
    progress = run.progress.replace(
        unfinished_phase=None, refusal=None, gates={}, judged={}, rounds=(), rounds_before_resume=0
    )
    return run.replace(progress=progress, failures=FailureCounts(), conversation=None)


def with_addition(progress: Progress, work: Work, *, by_hand: bool) -> Progress:
    """Note the new commits of a coder or the user, before the progress moves to them."""
    integration = progress.integration
    if work.head == progress.head:
        return progress
    if progress.merging:
        permanent = progress.merging.permanent or by_hand
        return progress.replace(merging=progress.merging.replace(permanent=permanent))
    if integration is None:
        return progress
    member = integration.repair.member if integration.repair else None
    additions = list(progress.additions)
    start = Addition(
        member=member, parent=progress.head, commit="", tree="", automatic=progress.tree
    )
    last = additions[-1] if additions else None
    if last and last.member == member and not (last.merged or last.approved or last.permanent):
        start = additions.pop()
    additions.append(start.replace(commit=work.head, tree=work.tree))
    if member:
        integration = integration.with_repaired(member)
    if by_hand:  # they may have taken a member off the branch
        integration = integration.replace(is_current=False)
    progress = progress.replace(additions=tuple(additions), integration=integration)
    return made_permanent(progress) if by_hand else progress


def made_permanent(progress: Progress) -> Progress:
    """Note that from now on, commits are only added to those on the branch."""
    integration = progress.integration
    if integration is None or not progress.additions:
        return progress
    if integration.repair and integration.repair.rewind_to:
        integration = integration.replace(repair=None)
    *earlier, last = progress.additions
    return progress.replace(
        additions=(*earlier, last.replace(permanent=True)), integration=integration
    )


def with_approval(run: Run, progress: Progress) -> Progress:
    """Note that the additions are approved, if every reviewer now says so.

    A change on top of the merges stays for good, since the approval of those may rest on it.
    """
    if not all(map(progress.is_approved, run.pipeline.names("review"))):
        return progress
    progress = progress.replace(resolutions=())
    if not progress.unreviewed:
        return progress
    approved = (
        each.replace(approved=True, permanent=each.permanent or each.is_for_no_member)
        for each in progress.additions
    )
    return progress.replace(additions=tuple(approved))


def _fetched(run: Run, event: BranchFetched) -> Run:
    progress, branch = made_permanent(run.progress), run.remote_branch
    if event.is_to_be_merged:
        incoming = Incoming(kind="pushed", branch=branch, commit=event.commit)
        progress = progress.replace(to_merge=(incoming, *progress.to_merge))
    return run.replace(progress=progress, remote_tips=run.remote_tips | {branch: event.commit})


def with_result(progress: Progress, result: Gated, *, is_tip: bool) -> Progress:
    """Note how a commit of an integration has fared in a fresh checkout."""
    integration = progress.integration
    if integration is None:
        return progress
    tree, notes = result.tree, progress.check_notes
    red = {other: failure for other, failure in integration.red.items() if other != tree}
    green = tuple(other for other in integration.green if other != tree)
    if result.passed:
        repair = None if is_tip else integration.repair
        integration = integration.replace(green=(*green, tree), red=red, repair=repair)
        notes = notes.replace(green_clean_checks=notes.green_clean_checks | {result.inputs: result})
    else:
        confirmed = [tree] if is_tip or tree in integration.red else []
        integration = integration.replace(
            green=green, red=red | {tree: result}, confirmed=(*integration.confirmed, *confirmed)
        )
    return progress.replace(integration=integration, check_notes=notes)


def _culprit_found(run: Run, event: CulpritFound) -> Run:
    """Start a repair. The coder gets the output of the culprit's own check."""
    progress, integration, repair = run.progress, run.progress.integration, event.repair
    check = run.pipeline.clean_check_name
    assert integration is not None and check is not None
    progress = progress.replace(
        integration=integration.replace(repair=repair),
        gates={check: integration.red.get(repair.tree) or progress.gates[check]},
        baselines={check: False} if repair.base_is_red else {},
    )
    return run.replace(progress=progress, failures=run.failures.replace(red_gates={check: 1}))


def after_failure(run: Run, event: events.StepFailed) -> Progress:
    """Note a coder's question, and that a `git` step may have pushed before it failed."""
    progress, integration = run.progress, run.progress.integration
    if integration and isinstance(event, events.QuestionAsked):
        return progress.replace(integration=integration.replace(question=event.stop.detail))
    return made_permanent(progress) if run.kind == "git" else progress


def resumed(run: Run, event: events.RunResumed) -> Integration | None:
    """Return the integration after a resume, which has it look at its base and members again."""
    integration = run.progress.integration
    if integration is None:
        return None
    integration = integration.replace(is_current=False, question=None, denial=None)
    checks = (event.pipeline or run.pipeline).names("gate")
    if event.new_gate or event.new_setup or checks != run.pipeline.names("gate"):
        integration = integration.replace(repair=None, green=(), red={}, confirmed=())
    reason = run.stop.reason if run.state == BLOCKED else None
    if reason == "gate_failed":  # the cause may have been on the base, or outside the code
        integration = integration.replace(repair=None, red={}, confirmed=())
    if event.message or run.progress.unheard_messages or reason == "nothing_merged":
        integration = integration.replace(red={}, confirmed=())
        for member in integration.with_status("left_out"):
            integration = integration.with_member(member.id, head=None)
    return integration
