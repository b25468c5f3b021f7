"""Moves a run on a git URL between the hosts of a team, by way of the remote."""

import time
from collections.abc import Callable
from dataclasses import replace

from loopd.common.errors import InputError
from loopd.config import repos, sandboxing
from loopd.config.pipelines import ROLES, engine_phases
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.git import cleanup, publish_checks, recovery, remote_branch, screening
from loopd.statemachine.events import HostChanged
from loopd.statemachine.run import Run
from loopd.storage.home import Home
from loopd.workspace import clones
from loopd.workspace.checkout import lfs
from loopd.workspace.git import GitError, GitStopped
from loopd.workspace.workspace import NO_COMMIT

# Even `pause --now` waits this long for a push, so that the paused run can move.
_GRACE_SECONDS = 8


def require_reachable(home: Home, run: Run, advice: str) -> None:
    """Refuse a run that is pinned to another host."""
    if run.host != home.host and not run.portable:
        raise InputError(f"run {run.id} is pinned to the host {run.host}. {advice}")


def missing_requirement(context: Context) -> str | None:
    """Return why this host cannot drive the run, if it cannot.

    An engine that is a script in the repository may only be missing because it is not fetched yet.
    """
    config, root = context.config, str(context.repository.root)
    try:
        sandboxing.require(config.sandbox)
    except InputError as error:
        return str(error)
    for phase in engine_phases(context.run.pipeline):
        adapter = config.adapters.get(config.choice(phase.name, ROLES[phase.kind]).name or "")
        try:
            engine_choice.first_choice(config, phase)
        except InputError as error:
            if not (context.is_elsewhere and adapter and root in repr(adapter)):
                return str(error)
    return _missing_copy(context) if context.repository.root.is_dir() else None


def _missing_copy(context: Context) -> str | None:
    """Describe a file of `copy` that is missing. A coder would be paid to debug the red gate."""
    if context.run.prepared and not context.is_elsewhere:
        return None
    root = context.repository.root
    for pattern in context.config.copy_:
        if not any(root.glob(pattern)):
            return f"`copy` names {pattern}, which is not in {root}. Put it there."
    return None


def fetch(context: Context) -> None:
    """Fetch the run's repository. If the remote is down, continue where that is possible."""
    run, url = context.run, context.repository.url
    if url is None:
        return
    try:
        repos.refresh(context.home, url, *repos.sources(run), give_up=context.workspace.give_up)
    except GitError:
        stacked = run.needs_base and run.queue_entry and run.queue_entry.after
        if context.is_elsewhere or stacked or not context.repository.root.is_dir():
            raise


def take_over(context: Context) -> HostChanged:
    """Prepare this host to continue the run, and return the event for that.

    All that can fail comes first, so that a host which cannot do the work never gets the run.
    """
    home, run = context.home, context.run
    require_reachable(home, run, "Run this there.")
    fetch(context)
    sandboxing.require(context.config.sandbox)
    for phase in engine_phases(run.pipeline):
        engine_choice.first_choice(context.config, phase)
    missing = _missing_copy(context)
    if missing:
        raise InputError(missing)
    publish_checks.check(context.repository, context.config)
    newest = run.progress.newest
    if run.adopted and not context.git.commit_of(newest):  # a clone has no fork's commits
        remote_branch.fetch(context)
    if not (run.needs_base or context.git.commit_of(newest)):
        raise GitError(f"{run.created.repo} lacks the commit {newest}. Resume it on {run.host}.")
    remove_stale_workspace(context)
    if run.steps:
        fence = clones.Fence(context.git, run.id)
        context.confirm()
        fence.push(f"Run {run.id} is now on {home.host}, after entry {run.seq}")
    return HostChanged(host=home.host, worktree=str(context.workspace.path))


def push_checkpoint(context: Context, epoch: int, commit: str, give_up: Callable[[], bool]) -> None:
    """Push a commit to the run's own ref on the remote."""
    grace_end = time.monotonic() + _GRACE_SECONDS
    git = replace(context.git, give_up=lambda: time.monotonic() > grace_end and give_up())
    try:
        lfs.push(context.workspace.source, git, clones.REMOTE, commit)
        clones.save(git, context.run.id, epoch, commit)
    except GitStopped:
        raise
    except GitError as error:
        raise type(error)(
            f"the step's work cannot be saved on {context.run.created.repo}, where other hosts "
            f"would find it. It is kept on {context.home.host}. {error}"
        ) from None


def abandon(context: Context) -> None:
    """Stop the step and clean up, since another host has taken or stopped the run."""
    StepProcess(context.home, context.run.id).halt()
    cleanup.before_stopping(context)


def remove_stale_workspace(context: Context) -> None:
    """Remove what is left from the run's last time on this host. Refs keep unjournaled work."""
    workspace, branch, name = context.workspace, context.branch, f"left-{context.run.seq}"
    StepProcess(context.home, context.run.id).halt()
    cleanup.end_processes(context)
    for plan in (context.run_folder / "plan.md", context.run_folder / "split.md"):
        if plan.exists():  # or it would look like the user's edit of a later version
            plan.rename(plan.with_name(f"plan-{name}-{plan.name}"))
    if workspace.exists:
        local = _as_known_here(context)
        recovery.take_over(local)
        head = workspace.status().head
        parent = local.run.created.base if head == NO_COMMIT else head
        left = workspace.commit_snapshot(parent, "Left behind when the run moved")
        is_imported = screening.keep_if_safe(local, name, left)
        if not is_imported:
            workspace.path.rename(context.run_folder / f"workspace-{name}")
    workspace.remove()
    tip = branch.tip()
    if tip:
        workspace.save_ref(f"{name}-branch", tip)
        workspace.repository_git("update-ref", "-d", branch.ref, tip)


def _as_known_here(context: Context) -> Context:
    """Return the context with commits that this host has, if it has not fetched the run's own."""
    run, git = context.run, context.workspace.repository_git
    if git.commit_of(run.progress.head):
        return context
    start = git.commit_of(context.workspace.ref("start"))
    base = git.commit_of(run.created.base) or start or run.created.base
    local = run.replace(
        created=run.created.replace(base=base),
        progress=run.progress.replace(head=context.branch.tip() or base),
    )
    return Context(context.home, local, context.inputs)
