"""Resumes a run, for a person or for the scheduler."""

import os
from collections.abc import Callable

from loopd.common.errors import InputError
from loopd.common.redaction import Secrets
from loopd.common.text import one_line
from loopd.queries import branch_status, wait_reasons
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver import handoff
from loopd.runner.driver.fallback import EngineSelector
from loopd.runner.driver.loop import SCHEDULER, Driver
from loopd.runner.driver.messages import receive_messages
from loopd.runner.git import base, pushed
from loopd.runner.merges import integration, update
from loopd.runner.operations import overrides
from loopd.runner.operations.overrides import Overrides
from loopd.runner.outages import needs
from loopd.statemachine import states
from loopd.statemachine.event_parts import QueueEntry, Stop
from loopd.statemachine.events import Event, RunBlocked, RunResumed
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.fold import apply_event
from loopd.statemachine.limits import limit_reached
from loopd.statemachine.run import Run
from loopd.statemachine.table import next_state
from loopd.storage import chain, messages, outages, prerequisites, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.journal import Journal, user
from loopd.workspace.git import GitError
from loopd.workspace.sandbox import SandboxUnavailable


def wake(journal: Journal, observer: Observer) -> Run:
    """Drive a waiting run whose wake-up time has come."""
    return Driver(journal, observer).drive(RunResumed(), SCHEDULER)


def resume_as_worker(journal: Journal, observer: Observer, *, try_logins: bool) -> Run:
    """Drive a run for a worker. It gets a queue entry, so a daemon resumes it after a crash."""
    run = journal.run
    selector = EngineSelector(journal.database, try_logins=try_logins, wait_for_login=True)
    resumed = None
    if run.state != states.QUEUED:
        resumed = RunResumed(queue_entry=run.queue_entry or QueueEntry())
    return Driver(journal, observer, selector).drive(resumed, SCHEDULER)


def record_without_driving(
    journal: Journal, event: Event, observer: Observer, actor: str = SCHEDULER
) -> None:
    """Journal an event without touching the run's files, which may be broken or on another host."""
    dest = next_state(journal.run, event)
    observer.entry(journal.append(event, dest, actor, Secrets(os.environ)), journal.run)


def resume_run(
    journal: Journal,
    changes: Overrides,
    observer: Observer,
    *,
    now: bool = False,
    ignore_after: bool = False,
    queue: bool = False,
    before_steps: Callable[[], None] = lambda: None,
    actor: str | None = None,
) -> Run:
    """Apply the user's changes to a run, and drive it, or with `queue` leave it to a worker.

    With `now` the run does not wait for its wake-up time, and with `ignore_after` it does not
    wait for the run that its `after` names. `actor` is who asks for it, if that is not the user.
    """
    database, actor = journal.database, actor or user()
    context = Context(database.home, journal.run)
    elsewhere = context.is_elsewhere
    reopens = (
        changes.reopens or run_queries.find(database.home, journal.run.id).pending_messages > 0
    )
    _require_reachable(context, changes, reopens=reopens, queue=queue)
    receive_messages(journal, context, observer)
    run = journal.run
    if run.state == states.DONE or changes.config or changes.onto or changes.comments:
        _fetch(context)
    event, inputs = overrides.resume_event(
        context, changes, here=not (queue and (elsewhere or run.portable))
    )
    if run.state == states.CANCELLED:
        return run
    if run.state == states.DONE and not (reopens or _has_news(context, changes)):
        return run
    require_resumable(context)
    event = _with_queue_entry(
        journal, event, changes, now=now, ignore_after=ignore_after, queue=queue
    )
    if apply_event(run, event).interactive:
        observer.require_answers()
    stop_requests.withdraw(database, run.id)
    if now and queue:
        _end_usage_limits(database, context)
    if elsewhere and queue:
        _queue_on_other_host(
            journal, overrides.freeze_for_other_host(context, event, inputs), observer
        )
        return journal.run
    selector = EngineSelector(database, try_logins=True, try_limits=now)
    event = overrides.freeze(context, event, inputs)
    if queue and run.portable and run.stopped and _may_have_edits(context):
        # The next host sees only what is journaled and pushed, so the edits are adopted now.
        Driver(journal, _DeferBeforeAnyStep()).drive(event.replace(queue=False), actor)
        if journal.run.state == states.WAITING:
            record_without_driving(journal, RunResumed(queue=True), observer, actor)
        return journal.run
    return Driver(journal, observer, selector).drive(event, actor, before_steps)


def require_resumable(context: Context) -> None:
    """Raise an `InputError` if the run's repository is gone, or its branch is taken."""
    if not (context.is_elsewhere or context.repository.url):
        context.repository.require_present()
    if context.run.state == states.DONE:
        _require_own_branch(context)
    _require_free_branch(context)


def next_block(database: Database, run_id: str, changes: Overrides) -> Stop | None:
    """Return what still stops a blocked run after these changes, if that is known beforehand.

    That is a limit which they do not raise, or a question which they do not answer.
    """
    with database.reading() as connection:
        run = chain.load(connection, run_id)
    for message in messages.waiting(database, run_id):
        run = apply_event(run, MessageReceived(message=message.text))
    if run.stop.reason == "needs_input" and not (changes.message or run.is_answered):
        return run.stop
    context = Context(database.home, run)
    if changes.onto or changes.update:
        return None
    event, _ = overrides.resume_event(context, changes, here=False)
    limit = limit_reached(apply_event(run, event).replace(state=next_state(run, event)))
    # An edit by hand may settle the block.
    if not isinstance(limit, RunBlocked) or _may_have_edits(context):
        return None
    return limit.stop


class _DeferBeforeAnyStep(Observer):
    """Lets the driver adopt the user's edits, and stops it before it starts a step."""

    def reason_to_defer(self, run: Run) -> Stop:
        return Stop(detail="it is left to a worker")


def _may_have_edits(context: Context) -> bool:
    """Return whether the user may have edited the plan or the code."""
    planning = context.run.phase in (states.PLAN, states.PLAN_REVIEW)
    return planning or (context.run.checked_out and _has_user_changes(context))


def _queue_on_other_host(journal: Journal, event: RunResumed, observer: Observer) -> None:
    run = journal.run
    voided = next(filter(event.voids, run.open_steps), None)
    if voided:
        # That host would take the step's work for the user's edits.
        raise InputError(
            f"that change ends the {voided.phase} step, which is still open on {run.host}. Give "
            f"it there, or after that step: loopd resume {run.id} --queue"
        )
    record_without_driving(journal, event, observer, user())


def _require_reachable(context: Context, changes: Overrides, *, reopens: bool, queue: bool) -> None:
    """Raise an `InputError` if this resume has to be done on the run's own host."""
    state = context.run.state
    if state == states.CANCELLED or (state == states.DONE and not (reopens or changes.update)):
        return
    if changes.config or changes.onto:
        handoff.require_reachable(context.home, context.run, "Give --config or --onto there.")
    if not queue:
        advice = (
            f"Resume it there, or leave it to its worker: loopd resume {context.run.id} --queue"
        )
        handoff.require_reachable(context.home, context.run, advice)


def _fetch(context: Context) -> None:
    try:
        handoff.fetch(context)
    except GitError as error:
        raise InputError(str(error)) from None


def _require_free_branch(context: Context) -> None:
    """Raise an `InputError` if the run's branch is checked out in another workspace."""
    run = context.run
    is_local = not context.is_elsewhere and context.repository.git.cwd.is_dir()
    if is_local and run.stopped and (run.checked_out or run.cleaned):
        try:
            context.branch.refuse_if_checked_out_elsewhere()
        except GitError as error:
            raise InputError(str(error)) from None


def _end_usage_limits(database: Database, context: Context) -> None:
    """Forget the usage limits that the run waits for, since a worker would not try those logins.

    Only the run's own host knows which logins it needs, so from another host all are cleared.
    """
    host = context.run.host
    active = outages.active(database, host)
    if context.is_elsewhere:
        logins = list(active)
    else:
        logins = [login for login, _server in needs.of_next_step(context).engines]
    for login in logins:
        if login in active and active[login].reason == "usage_limit":
            outages.end(database, login, host)


def _require_own_branch(context: Context) -> None:
    """Raise an `InputError` if a later run has taken the name of this run's branch."""
    run = context.run
    branch = run.created.branch
    newest = run_queries.branches(context.home, run.created.repo)[branch]
    if newest != run.id:
        raise InputError(
            f"the name {branch} now belongs to run {newest}. To build on this run's work, use "
            f"`loopd fork {run.id} --at {run.seq}`."
        )


def _with_queue_entry(
    journal: Journal,
    event: RunResumed,
    changes: Overrides,
    *,
    now: bool,
    ignore_after: bool,
    queue: bool,
) -> RunResumed:
    """Return the event with the run's queue entry.

    Queueing a run by hand exempts it from the limits that its batch has already reached, and from
    no others.
    """
    row = run_queries.find(journal.database.home, journal.run.id)
    queue_entry = journal.run.queue_entry
    parent = wait_reasons.dependency(row) if queue_entry else None
    if queue_entry and parent:
        if not (ignore_after or queue):
            raise InputError(f"run {row.id} cannot start: {parent.detail}. --now starts it anyway.")
        if ignore_after:
            queue_entry = queue_entry.with_parents([])
    if not queue:
        return event.replace(queue_entry=queue_entry)
    queue_entry = queue_entry or QueueEntry()
    exempt = [key for key in queue_entry.exempt_from if key != prerequisites.NO_WAIT]
    if ignore_after and (row.members or (row.phase and row.parents)):
        exempt.append(prerequisites.NO_WAIT)
    queue_entry = queue_entry.replace(exempt_from=tuple(exempt))
    if row.batch:
        reached = wait_reasons.reached(run_queries.find_batch(journal.database.home, row.batch))
        overruled = (
            limit
            for limit, wait_reason in reached.items()
            if (now or not wait_reason.until)
            and not (changes.keeps_batch_budget and wait_reason.reason == "batch_budget")
        )
        queue_entry = queue_entry.replace(
            exempt_from=tuple(sorted({*queue_entry.exempt_from, *overruled}))
        )
    return event.replace(queue_entry=queue_entry, queue=True, interactive=False)


def _has_news(context: Context, changes: Overrides) -> bool:
    """Return whether a done run has something to take in: commits, members or a moved base."""
    run = context.run
    if _has_user_changes(context):
        return True
    if context.is_elsewhere and not run.portable:
        return changes.update
    if not (run.pipeline.has_branch and context.repository.git.cwd.is_dir()):
        return False
    try:
        if _has_pushed_commits(context, changes):
            return True
        if run.pipeline.is_integration:
            return integration.has_news(context)
        return changes.update and _is_behind(context, changes)
    except GitError as error:
        raise InputError(str(error)) from None


def _has_pushed_commits(context: Context, changes: Overrides) -> bool:
    try:
        return pushed.has_new_commits(context)
    except GitError as error:
        cause = one_line(str(error), 300)
        changes.warn(f"{context.config.remote} could not be asked for new commits: {cause}")
        return False


def _is_behind(context: Context, changes: Overrides) -> bool:
    """Return whether `--update` has something to merge, and tell the user if it has not."""
    run, parents = context.run, base.parent_tips(context)
    if any(parent.row.state not in states.STOPPED for parent in parents):
        return True  # it is being updated first
    trunk, warning = base.fetch_trunk(context)
    if branch_status.is_merged(context.git, run.created.base, run.progress.head, trunk.base):
        changes.warn(f"{trunk.base_branch} has all of {run.created.name} already.")
        return False
    moved = update.moved_bases(context, parents, trunk)
    if not moved:
        note = f"{run.created.name} is up to date with {run.created.base_branch}."
        if parents and not context.git.is_ancestor(trunk.base, run.created.base):
            ids = " ".join(parent.row.id for parent in parents)
            note += f" To update that first: loopd resume {ids} {run.id} --update"
        changes.warn(f"{warning}. {note}" if warning else note)
    return bool(moved)


def _has_user_changes(context: Context) -> bool:
    """Return whether the user has committed or edited since the run stopped."""
    if context.is_elsewhere:
        return False
    journaled_head = context.run.progress.head
    if context.branch.tip() not in (None, journaled_head):
        return True
    try:
        if not context.workspace.exists:
            return False
        status = context.workspace.status()
    except (GitError, SandboxUnavailable):
        return False
    return status.dirty or status.head != journaled_head
