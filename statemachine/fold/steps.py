"""The fold's part for the step in flight: its start, its outcome, and the failures in a row."""

from loopd.statemachine import docs_phase, events, findings, results
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events.checks import BaselineChecked, CheckFailedOnce, GateChangedFiles
from loopd.statemachine.fold import checks, escalation, following, merges, questions, stages, work
from loopd.statemachine.kinds import CODER_KINDS, REVIEWER_KINDS
from loopd.statemachine.run import FailureCounts, Run

_KEEPS_DISAPPEARING = Stop(
    reason="git_failed",
    detail="a step keeps deleting the workspace or its .git. `loopd logs` shows what it ran",
)


def started(run: Run, event: events.StepStarted) -> Run:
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


def ended(run: Run, event: events.StepEnded) -> Run:
    """Apply the outcome of the step in flight."""
    return questions.after_step(_outcome(closed(run, event), event, run.step), event)


def closed(run: Run, event: events.StepEnded) -> Run:
    """Apply what any outcome says: the step is over, and has had its cost."""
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
