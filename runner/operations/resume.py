"""Takes a run up again, for a person or for the scheduler."""

import os

from loopd.common.errors import InputError
from loopd.common.redaction import Secrets
from loopd.queries import wait_reasons
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.driver import handoff
from loopd.runner.driver.fallback import EngineSelector, logins_needed
from loopd.runner.driver.loop import Driver
from loopd.runner.operations import overrides
from loopd.runner.operations.overrides import Overrides
from loopd.statemachine import states
from loopd.statemachine.events import (
    Event,
    QueueEntry,
    RunResumed,
    Stop,
)
from loopd.statemachine.fold import apply_event
from loopd.statemachine.run import Run
from loopd.statemachine.table import next_state
from loopd.storage import rate_limits, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.journal import Journal, user
from loopd.workspace.git import GitError

SCHEDULER = "scheduler"


def wake(journal: Journal, observer: Observer) -> Run:
    """A waiting run's time has come."""
    return Driver(journal, observer).drive(RunResumed(), SCHEDULER)


def work_on(journal: Journal, observer: Observer, *, try_logins: bool) -> Run:
    """As a worker does. From now on the run has a ticket, so a daemon resumes it after a crash."""
    run, selector = (
        journal.run,
        EngineSelector(journal.database, try_logins=try_logins, wait_for_login=True),
    )
    resumed = (
        None
        if run.state == states.QUEUED
        else RunResumed(queue_entry=run.queue_entry or QueueEntry())
    )
    return Driver(journal, observer, selector).drive(resumed, SCHEDULER)


def record_without_driving(
    journal: Journal, event: Event, observer: Observer, actor: str = SCHEDULER
) -> None:
    """Say why a run does not go on, without touching its files, which may be what is wrong."""
    dest = next_state(journal.run, event)
    observer.entry(journal.append(event, dest, actor, Secrets(os.environ)), journal.run)


def resume_run(
    journal: Journal,
    changes: Overrides,
    observer: Observer,
    *,
    now: bool = False,
    alone: bool = False,
    queue: bool = False,
) -> Run:
    """With `now` it does not wait for a time, and with `alone` not for its `after` run."""
    run, database = journal.run, journal.database
    context = Context(database.home, run)
    elsewhere = context.is_elsewhere
    _require_reachable(context, changes, queue=queue)
    if run.state == states.DONE or changes.config or changes.onto:
        _catch_up(context)
    event, inputs = overrides.resume_event(
        context, changes, here=not (queue and (elsewhere or run.portable))
    )
    if run.state == states.CANCELLED:
        return run
    if run.state == states.DONE and not (changes.reopens or _touched(context)):
        return run
    if not (elsewhere or context.repository.url):
        context.repository.require_present()
    if run.state == states.DONE:
        _require_own_branch(context)
    event = _with_queue_entry(journal, event, now=now, alone=alone, queue=queue)
    if apply_event(run, event).interactive:
        observer.require_answers()
    _require_free_branch(context)
    stop_requests.withdraw(database, run.id)
    if now and queue:
        _lift_limits(database, context)
    if elsewhere and queue:
        _queue_on_other_host(
            journal, overrides.freeze_for_other_host(context, event, inputs), observer
        )
        return journal.run
    selector = EngineSelector(database, try_logins=True, try_limits=now)
    event = overrides.freeze(context, event, inputs)
    if queue and run.portable and run.stopped and _may_have_edits(context):
        # The next host sees only what is journaled and saved, so the edits are taken in now.
        Driver(journal, _TakingStock()).drive(event.replace(queue=False), user())
        if journal.run.state == states.WAITING:
            record_without_driving(journal, RunResumed(queue=True), observer, user())
        return journal.run
    return Driver(journal, observer, selector).drive(event, user())


class _TakingStock(Observer):
    def reason_to_defer(self, run: Run) -> Stop:
        return Stop(detail="it is left to a worker")


def _may_have_edits(context: Context) -> bool:
    planning = context.run.phase in (states.PLAN, states.PLAN_REVIEW)
    return planning or (context.run.checked_out and _touched(context))


def _queue_on_other_host(journal: Journal, event: RunResumed, observer: Observer) -> None:
    run = journal.run
    if run.step and event.voids(run.step):  # what the step has done would pass for the user's edits
        raise InputError(
            f"that change ends the {run.step.phase} step, which is still open on {run.host}. Give "
            f"it there, or after that step: loopd resume {run.id} --queue"
        )
    record_without_driving(journal, event, observer, user())


def _require_reachable(context: Context, changes: Overrides, *, queue: bool) -> None:
    state = context.run.state
    if state == states.CANCELLED or (state == states.DONE and not changes.reopens):
        return
    if changes.config or changes.onto:
        handoff.require_reachable(context.home, context.run, "Give --config or --onto there.")
    if not queue:
        advice = (
            f"Resume it there, or leave it to its worker: loopd resume {context.run.id} --queue"
        )
        handoff.require_reachable(context.home, context.run, advice)


def _catch_up(context: Context) -> None:
    try:
        handoff.fetch(context)
    except GitError as error:
        raise InputError(str(error)) from None


def _require_free_branch(context: Context) -> None:
    run = context.run
    at_hand = not context.is_elsewhere and context.repository.git.cwd.is_dir()
    if at_hand and run.stopped and (run.checked_out or run.cleaned):
        try:
            context.branch.refuse_if_held_elsewhere()
        except GitError as error:
            raise InputError(str(error)) from None


def _lift_limits(database: Database, context: Context) -> None:
    """A worker tries no limit that it knows of. Only its own host knows the run's logins."""
    host = context.run.host
    held = rate_limits.active(database, host)
    for login in held if context.is_elsewhere else logins_needed(context):
        if login in held and held[login].until:
            rate_limits.clear(database, login, host)


def _require_own_branch(context: Context) -> None:
    run, branch = context.run, context.run.created.branch
    if (newest := run_queries.branches(context.home, run.created.repo)[branch]) != run.id:
        raise InputError(
            f"the name {branch} now belongs to run {newest}. To go on from this run's work, use "
            f"`loopd fork {run.id} --at {run.seq}`."
        )


def _with_queue_entry(
    journal: Journal, event: RunResumed, *, now: bool, alone: bool, queue: bool
) -> RunResumed:
    """Queueing by hand overrules the limits that the run's batch has reached, and no others."""
    row, queue_entry = (
        run_queries.find(journal.database.home, journal.run.id),
        journal.run.queue_entry,
    )
    if queue_entry and (parent := wait_reasons.dependency(row)):
        if not (alone or queue):
            raise InputError(f"run {row.id} cannot start: {parent.detail}. --now starts it anyway.")
        queue_entry = queue_entry.replace(after=None) if alone else queue_entry
    if not queue:
        return event.replace(queue_entry=queue_entry)
    queue_entry = queue_entry or QueueEntry()
    if row.batch:
        reached = wait_reasons.reached(run_queries.find_batch(journal.database.home, row.batch))
        overruled = (
            limit for limit, wait_reason in reached.items() if now or not wait_reason.until
        )
        queue_entry = queue_entry.replace(
            exempt_from=tuple(sorted({*queue_entry.exempt_from, *overruled}))
        )
    return event.replace(queue_entry=queue_entry, queue=True, interactive=False)


def _touched(context: Context) -> bool:
    """Whether the user has committed or edited since the run was done."""
    if context.is_elsewhere:
        return context.run.portable and handoff.pushed_by_hand(context) is not None
    known, worktree = context.run.progress.head, context.worktree
    if context.branch.tip() not in (None, known):
        return True
    try:
        return worktree.exists and ((status := worktree.status()).dirty or status.head != known)
    except GitError:
        return False
