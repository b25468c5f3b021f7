"""The fold: from a run and an event to the next run.

`apply_event` takes in what an event says. The table then chooses a state, and the journal records
it. `fold` applies that recorded state and never chooses again, so old runs outlive a new table.
"""

from loopd.statemachine import charges, events
from loopd.statemachine.event_parts import RunBase, Stop
from loopd.statemachine.events import Entry, Event
from loopd.statemachine.events.checks import SetupOutdated
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.events.forge import ForgeEvent, PullRequestChanged, PullRequestRead
from loopd.statemachine.events.merges import MergeEvent
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.fold import (
    bases,
    escalation,
    following,
    merges,
    resume,
    side_steps,
    stages,
    steps,
    work,
)
from loopd.statemachine.kinds import REVIEWER_KINDS
from loopd.statemachine.progress import Progress
from loopd.statemachine.run import Run
from loopd.statemachine.states import CONSULTANT, PREPARE, QUEUED, STOPPED, SUSPENDED, WAITING

_NO_STOP = Stop()
# These leave a run where it is, so the time of its last change stays.
_NO_WORK = events.RunCleaned | PullRequestRead | PullRequestChanged
_KEEPS_CHANGING = Stop(
    reason="git_failed",
    detail="the workspace keeps changing between steps. Stop whatever writes there, such as a hook "
    "or a file watcher, or have git ignore its files",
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
        ended = steps.closed(run, event) if isinstance(event, events.StepEnded) else run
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
            return steps.started(run, event)
        case events.StepEnded():
            return steps.ended(run, event)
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
