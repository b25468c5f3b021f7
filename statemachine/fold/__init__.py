"""The fold: from a run and an event to the next run.

`apply_event` takes in what an event says. The table then chooses a state, and the journal records
it. `fold` applies that recorded state and never chooses again, so old runs outlive a new table.
"""

from loopd.statemachine import charges, docs_phase, events, findings, results
from loopd.statemachine.event_parts import RunBase, Stop
from loopd.statemachine.events import Entry, Event
from loopd.statemachine.events.checks import (
    BaselineChecked,
    CheckFailedOnce,
    GateChangedFiles,
    SetupOutdated,
)
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.events.forge import ForgeEvent, PullRequestChanged, PullRequestRead
from loopd.statemachine.events.merges import MergeEvent
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.fold import (
    bases,
    checks,
    escalation,
    following,
    merges,
    questions,
    resume,
    side_steps,
    stages,
    work,
)
from loopd.statemachine.kinds import CODER_KINDS, REVIEWER_KINDS
from loopd.statemachine.progress import Progress
from loopd.statemachine.run import FailureCounts, Run
from loopd.statemachine.states import (
    CONSULTANT,
    PREPARE,
    QUEUED,
    STOPPED,
    SUSPENDED,
    WAITING,
)

_NO_STOP = Stop()
# These leave a run where it is, so the time of its last change stays.
_NO_WORK = events.RunCleaned | PullRequestRead | PullRequestChanged
_KEEPS_CHANGING = Stop(
    reason="git_failed",
    detail="the workspace keeps changing between steps. Stop whatever writes there, such as a hook "
    "or a file watcher, or have git ignore its files",
)
_KEEPS_DISAPPEARING = Stop(
    reason="git_failed",
    detail="a step keeps deleting the workspace or its .git. `loopd logs` shows what it ran",
)


def fold(run: Run | None, entry: Entry) -> Run:
    """Return the run after one more entry of its journal."""
    run = apply_event(run, entry.event)
    if entry.dest not in (*STOPPED, QUEUED, run.phase):
        conversation = run.conversation if _keeps_coder(run, entry.dest) else None
        run = run.replace(phase=entry.dest, conversation=conversation, verdict_problem=None)
    still_waits = isinstance(entry.event, events.RunDeferred | PullRequestRead | MessageReceived)
    if isinstance(entry.event, events.StepStarted) and not entry.event.is_side:
        run = run.replace(step_started_at=entry.at)
    run = run.replace(
        state=entry.dest,
        awaited=run.awaited if still_waits else None,
        stop=run.stop if entry.dest in SUSPENDED or still_waits else _NO_STOP,
        wake_at=run.wake_at if entry.dest == WAITING or still_waits else None,
        seq=entry.seq,
        hash=entry.hash,
        created_at=run.created_at or entry.at,
        updated_at=run.updated_at if isinstance(entry.event, _NO_WORK) else entry.at,
    )
    return side_steps.after(run, entry)


def _keeps_coder(run: Run, dest: str) -> bool:
    """Return whether a coder's unfinished phase is left only for setup or the consultant."""
    coder = run.progress.unfinished_phase
    detours = (PREPARE, CONSULTANT) if run.pipeline.consults else (PREPARE,)
    return run.checked_out and coder is not None and {run.phase, dest} <= {coder, *detours}


def apply_event(run: Run | None, event: Event) -> Run:
    """Return the run with all that the event says, but still in its old state."""
    if run is None:
        return _created(event)
    side = run.side_step(event.step) if isinstance(event, events.StepEnded) else None
    if side:
        return side_steps.collected(run, apply_event(run.as_if_in(side.start.phase), event), side)
    run = charges.with_unpriced_calls(run, event)
    if isinstance(event, events.WorkEvent) and event.work:
        run = run.replace(progress=work.with_work(run.progress, event.work, event))
    if isinstance(event, MergeEvent):
        ended = _step_ended(run, event) if isinstance(event, events.StepEnded) else run
        return merges.apply(ended, event)
    if isinstance(event, ForgeEvent):
        return following.apply(run, event)
    if isinstance(event, RunEscalated):
        return escalation.escalated(run, event)
    if isinstance(event, MessageReceived):
        return resume.told(run, event)
    return _apply_other(run, event)


def _apply_other(run: Run, event: Event) -> Run:
    match event:
        case events.StepStarted(is_side=True):
            return side_steps.started(run, event)
        case events.StepStarted():
            return _step_started(run, event)
        case events.StepEnded():
            return questions.after_step(_outcome(_step_ended(run, event), event, run.step), event)
        case events.PlanAccepted():
            return run.replace(progress=stages.accepted(run.progress, event.plan, run.pipeline))
        case events.ScopeCompleted():
            return _scope_completed(run, event)
        case events.PhaseSkipped(by_reviewers=True):
            return run.replace(progress=run.progress.replace(docs_skipped=True))
        case events.PhaseSkipped():
            return run.replace(progress=run.progress.finishing(run.state))
        case events.ChangesAdopted():
            return bases.moved(_adopted(run), event.new_base)
        case SetupOutdated():
            return run.replace(prepared=False)
        case events.BranchMoved():
            return bases.rebased(run, event)
        case events.HostChanged():
            return _host_changed(run, event)
    return _started_or_stopped(run, event)


def _started_or_stopped(run: Run, event: Event) -> Run:
    match event:
        case events.RunStarted(new_base=RunBase() as new_base):
            return bases.first(run, new_base, event.to_merge)
        case events.RunStarted():
            return following.started(run)
        case events.RunCleaned():
            kept = run.description if run.pipeline.product == "plan" else None
            return run.replace(cleaned=True, checked_out=False, prepared=False, description=kept)
        case events.RunDeferred():
            outages = run.failures.outages + 1 if event.resource else run.failures.outages
            return run.replace(
                stop=event.stop,
                wake_at=event.wake_at,
                awaited=event.resource,
                failures=run.failures.replace(outages=outages),
            )
        case events.RunBlocked():
            return run.replace(stop=event.stop)
        case events.RunPaused() | events.RunCancelled():
            return run.replace(stop=_NO_STOP)
        case events.RunResumed():
            return following.resumed_plainly(run, event)
    return run


def _created(event: Event) -> Run:
    if not isinstance(event, events.RunCreated):
        raise ValueError(f"a journal starts with run_created, not {event.type}")
    progress = event.inherited or Progress(head=event.base, tree=event.base_tree)
    run = Run(
        created=event,
        pipeline=event.pipeline,
        frozen_inputs=event.frozen_inputs,
        interactive=event.interactive,
        progress=progress.replace(settled=progress.head),
        config_file=event.config_file,
        queue_entry=event.queue_entry,
        needs_base=event.queue_entry is not None and event.adoption is None,
    )
    adopted = run.adopted
    if adopted and adopted.remote_tip:
        tips = {adopted.branch: adopted.remote_tip}
        return run.replace(pr_url=adopted.pr_url, remote_tips=tips, may_be_pushed=True)
    return run


def _host_changed(run: Run, event: events.HostChanged) -> Run:
    """Apply a move to another host, which has only what the journal and the remote have."""
    return run.replace(
        created=run.created.replace(host=event.host, worktree=event.worktree),
        step=None,
        side_steps=(),
        checked_out=False,
        prepared=False,
        leftovers=(),
        conversation=None,
    )


def _scope_completed(run: Run, event: events.ScopeCompleted) -> Run:
    active_plan = run.progress.active_plan
    idle = active_plan is not None and active_plan.base_tree == run.progress.tree
    return run.replace(
        progress=stages.advanced(run.progress, event, run.pipeline),
        failures=run.failures.replace(idle_scopes=run.failures.idle_scopes + 1 if idle else 0),
    )


def _adopted(run: Run) -> Run:
    """Apply the user's edits. A reviewer starts anew, since the code has changed."""
    return run.replace(
        failures=run.failures.replace(adoptions=run.failures.adoptions + 1),
        stop=_KEEPS_CHANGING,
        conversation=None if run.kind in ("plan", *REVIEWER_KINDS) else run.conversation,
    )


def _step_started(run: Run, event: events.StepStarted) -> Run:
    progress, engine = run.progress, [event.engine] if event.engine else []
    if run.kind in CODER_KINDS:
        progress = escalation.with_step(progress, event).replace(unfinished_phase=run.state)
    if event.consults:
        progress = questions.consulting(progress, event)
    elif run.kind in REVIEWER_KINDS:
        progress = progress.replace(reviewers=tuple(sorted({*progress.reviewers, *engine})))
    else:
        progress = progress.replace(coders=tuple(sorted({*progress.coders, *engine})))
    return run.replace(
        steps=event.step,
        step=event,
        step_guidance=len(progress.guidance),
        step_feedback=len(progress.feedback),
        progress=progress,
        may_be_pushed=run.may_be_pushed or run.kind == "git",
    )


def _step_ended(run: Run, event: events.StepEnded) -> Run:
    failures = run.failures
    if not isinstance(event, events.StepInterrupted):
        failures = failures.replace(interruptions=0)
    elif event.unexpected:
        failures = failures.replace(interruptions=failures.interruptions + 1)
    elif event.outage:
        failures = failures.replace(outages=failures.outages + 1)
    if event.refused_hosts:
        run = checks.with_refusals(run, event)
    return run.having_heard(event.heard).replace(
        step=None,
        failures=failures,
        usage=run.usage + event.usage,
        seconds=run.seconds + event.seconds,
        conversation=run.conversation if run.kind in ("prepare", "consult") else event.conversation,
    )


def _outcome(run: Run, event: events.StepEnded, step: events.StepStarted | None) -> Run:
    """Apply how a step ended, and count its failures.

    A known usage limit, or a workspace deleted between steps, comes without a step and does not
    count.
    """
    failures = run.failures
    match event:
        case events.PhaseCompleted():
            failures = failures.replace(
                transient_errors=0, malformed=0, usage_limits=0, outages=0, exhausted_engines=()
            )
            if isinstance(event.result, results.Coded):
                run = escalation.with_attempt(run, step, event.result)
            return _completed(run.replace(verdict_problem=None, failures=failures), event.result)
        case CheckFailedOnce():
            return checks.failed_once(run, event)
        case GateChangedFiles():
            return checks.changed_files(run, event)
        case BaselineChecked():
            return checks.tried_on_base(run, event)
        case events.VerdictMalformed():
            return run.replace(
                failures=failures.replace(malformed=failures.malformed + 1),
                verdict_problem=event.problem,
                stop=Stop(reason="verdict_malformed", detail=f"no valid verdict: {event.problem}"),
            )
        case events.StepFailed():
            return run.replace(
                progress=merges.after_failure(run, event),
                failures=_count_failure(failures, event, step),
                stop=event.stop,
            )
        case events.WorktreeLost():
            if step:
                failures = failures.replace(lost_workspaces=failures.lost_workspaces + 1)
            return run.replace(
                checked_out=False, prepared=False, failures=failures, stop=_KEEPS_DISAPPEARING
            )
        case events.UsageLimitHit():
            if step:
                failures = failures.replace(usage_limits=failures.usage_limits + 1)
            return run.replace(
                failures=failures,
                stop=Stop(reason="usage_limit", detail=event.detail),
                wake_at=event.wake_at,
            )
    return run


def _count_failure(
    failures: FailureCounts, event: events.StepFailed, step: events.StepStarted | None
) -> FailureCounts:
    """Count a transient error. A fallback that takes over has its own retries."""
    if not event.transient:
        return failures
    if event.fallback and step:
        exhausted = (*failures.exhausted_engines, step.actor)
        return failures.replace(transient_errors=0, exhausted_engines=exhausted)
    return failures.replace(transient_errors=failures.transient_errors + 1)


def _completed(run: Run, result: results.PhaseResult) -> Run:
    """Apply a phase's result."""
    progress, failures, phase = run.progress, run.failures, run.state
    match result:
        case results.Prepared():
            return checks.prepared(run, result)
        case results.Planned():
            progress = stages.proposed(progress.finishing(phase), result.proposal, result.response)
            progress = progress.replace(guidance_seen=run.step_guidance)
        case results.Coded():
            progress = work.coded(run, result).replace(guidance_seen=work.guidance_seen(run))
            refusals = 0 if result.refusal is None else failures.refusals + 1
            failures = failures.replace(refusals=refusals, protected=bool(progress.violations))
        case results.Gated():
            return checks.checked(run, result)
        case results.Proof():
            progress = checks.with_proof(run, result)
        case results.Reviewed():
            progress = progress.reviewed(phase, result, run.step_guidance)
            if run.kind == "opinion" or not progress.unheard_messages:
                progress = progress.replace(guidance_seen=run.step_guidance)
            progress = findings.waived(progress) if progress.waivers else progress
            progress = merges.with_approval(run, progress)
            if progress.docs_skipped and phase in docs_phase.reviews_before(run):
                progress = progress.replace(docs_skipped=False)
        case results.Delivered():
            change = result.change or progress.change
            if result.pushed:
                progress = merges.made_permanent(progress)
                run = run.replace(remote_tips=run.remote_tips | {run.remote_branch: result.pushed})
            run = run.replace(
                progress=progress.replace(settled=progress.head, change=change),
                description=result.description,
                delivered=run.delivered or result.tree is not None,
            )
            return following.delivered(run, result)
    return run.replace(progress=progress, failures=failures)
