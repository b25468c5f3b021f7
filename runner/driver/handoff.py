"""A run on a git URL. In a team each of its commits is on the remote, so any host can carry on."""

import time
from collections.abc import Callable
from dataclasses import replace

from loopd.common.errors import InputError
from loopd.config import repos
from loopd.config.pipelines import ROLES, agent_phases
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.driver.step_process import StepProcess
from loopd.runner.git import cleanup, publish
from loopd.statemachine.events import HostChanged
from loopd.statemachine.run import Run
from loopd.storage.home import Home
from loopd.workspace import clones
from loopd.workspace.git import GitError, GitStopped

# A remote that hiccups must not stop the night. These are multiples of `retry_delay`.
_PAUSES = (0.5, 2, 8, 20, 30)
# Even `pause --now` waits this long for a push, so that the paused run can move.
_GRACE_SECONDS = 8


def require_reachable(home: Home, run: Run, advice: str) -> None:
    if run.host != home.host and not run.portable:
        raise InputError(f"run {run.id} is bound to the host {run.host}. {advice}")


def missing_requirement(context: Context) -> str | None:
    """Why this host cannot drive the run. A script in the repository may not be fetched yet."""
    config, root = context.config, str(context.repository.root)
    for phase in agent_phases(context.run.pipeline):
        adapter = config.adapters.get(config.choice(phase.name, ROLES[phase.kind]).name or "")
        try:
            engine_choice.first_choice(config, phase)
        except InputError as error:
            if not (context.is_elsewhere and adapter and root in repr(adapter)):
                return str(error)
    return _missing_copy(context) if context.repository.root.is_dir() else None


def _missing_copy(context: Context) -> str | None:
    """Without it the gate would be red, and a coder would be paid to find out why."""
    root, wanted = (
        context.repository.root,
        [] if context.run.prepared and not context.is_elsewhere else context.config.copy_,
    )
    missing = next((pattern for pattern in wanted if not any(root.glob(pattern))), None)
    return missing and f"`copy` names {missing}, which is not in {root}. Put it there."


def fetch(context: Context) -> None:
    """Fetch. A run that has all that it needs here goes on without, if the remote is down."""
    run, url = context.run, context.repository.url
    if url is None:
        return
    try:
        repos.refresh(context.home, url, *repos.sources(run), give_up=context.worktree.give_up)
    except GitError:
        stacked = run.needs_base and run.queue_entry and run.queue_entry.after
        if context.is_elsewhere or stacked or not context.repository.root.is_dir():
            raise
    if not context.is_elsewhere:
        _follow_the_remote(context)


def take_over(context: Context) -> HostChanged:
    """All that can fail comes first, so that a host which cannot do the work never gets it."""
    home, run = context.home, context.run
    require_reachable(home, run, "Run this there.")
    fetch(context)
    for phase in agent_phases(run.pipeline):
        engine_choice.first_choice(context.config, phase)
    if missing := _missing_copy(context):
        raise InputError(missing)
    publish.check(context.repository, context.config)
    newest = run.progress.newest
    if not (run.needs_base or context.git.commit_of(newest)):
        raise GitError(f"{run.created.repo} lacks the commit {newest}. Resume it on {run.host}.")
    remove_stale_workspace(context)
    if run.steps:
        fence = clones.Fence(context.git, run.id)
        context.confirm()
        fence.push(f"Run {run.id} is now on {home.host}, after entry {run.seq}")
    _follow_the_remote(context)
    return HostChanged(host=home.host, worktree=str(context.worktree.path))


def push_checkpoint(context: Context, epoch: int, commit: str, give_up: Callable[[], bool]) -> None:
    hurried = time.monotonic() + _GRACE_SECONDS
    git = replace(context.git, give_up=lambda: time.monotonic() > hurried and give_up())
    for pause in (*_PAUSES, None):
        try:
            clones.save(git, context.run.id, epoch, commit)
            return
        except GitStopped:
            raise
        except GitError as error:
            if pause is None or give_up():
                raise GitError(
                    f"the step's work cannot be saved on {context.run.created.repo}, where other "
                    f"hosts would find it. It is kept on {context.home.host}. {error}"
                ) from None
            deadline = time.monotonic() + pause * context.config.retry_delay
            while time.monotonic() < deadline and not give_up():
                time.sleep(0.05)


def abandon(context: Context) -> None:
    """The run was taken from this host, or stopped from another, while a step was at work here."""
    StepProcess(context.home, context.run.id).halt()
    cleanup.release_branch(context, context.run.progress.head)


def remove_stale_workspace(context: Context) -> None:
    """Clear what an earlier stay has left. No journal knows of that work, so refs keep it."""
    worktree, branch, name = context.worktree, context.branch, f"left-{context.run.seq}"
    StepProcess(context.home, context.run.id).halt()
    cleanup.end_processes(context)
    for plan in (context.records / "plan.md", context.records / "split.md"):
        if plan.exists():  # or it would pass for the user's edit of a later version
            plan.rename(plan.with_name(f"plan-{name}-{plan.name}"))
    if worktree.exists:
        status = worktree.status()
        parent = context.run.created.base if status.head == "(initial)" else status.head
        worktree.keep_tree(name, worktree.snapshot(), parent, "Left behind when the run moved")
    worktree.remove()
    if tip := branch.tip():
        worktree.keep(f"{name}-branch", tip)
        worktree.outside("update-ref", "-d", branch.ref, tip)


def pushed_by_hand(context: Context) -> str | None:
    """The remote's tip of the run's branch, if someone has added to it there."""
    run, git = context.run, context.worktree.outside
    tip = git.commit_of(f"refs/remotes/{clones.REMOTE}/{run.created.branch}")
    added = run.progress.head not in (tip, run.created.base)
    return tip if added and tip and git.is_ancestor(run.progress.head, tip) else None


def _follow_the_remote(context: Context) -> None:
    """On the local branch those commits are adopted, like any that the user makes."""
    git, branch = context.worktree.outside, context.branch
    if tip := pushed_by_hand(context):
        here = branch.create(context.run.progress.head)
        if git.is_ancestor(here, tip):
            git("update-ref", "-m", "loopd: follow the remote", branch.ref, tip, here)
