"""Chooses a run's base commit.

A queued run gets its base when it starts, because its parent or the default branch may gain commits
while it waits.
"""

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.runner.base.context import Context
from loopd.statemachine.events import RunBase, RunStarted
from loopd.storage import run_queries
from loopd.workspace import clones, remotes
from loopd.workspace.git import Git, GitError, GitStopped


def start(context: Context) -> RunStarted:
    """Return the event that starts a queued run, with its base if it has none yet."""
    run = context.run
    if not run.needs_base:
        return RunStarted()
    parent = _parent_tip(context, context.git)
    if parent:
        return RunStarted(new_base=_run_base(context.git, *parent))
    new_base, warning = fetch_base(context, context.config.base_branch, run.created.base_branch)
    return RunStarted(new_base=new_base, warning=warning)


def fetch_base(context: Context, named: str | None, fallback: str) -> tuple[RunBase, str | None]:
    """Return the tip of the named branch or of the default one, and a warning if it may be old.

    `fallback` is the branch to use if the remote does not supply one.
    """
    git = context.git
    remote = context.config.remote
    warning = None
    try:
        tip = _fetch_tip(context, git, named)
    except GitStopped:
        raise
    except GitError as error:  # an old base is better than a queue that stops overnight
        commit = None if named else git.commit_of(f"refs/remotes/{remote}/{fallback}")
        tip = (fallback, commit) if commit else None
        warning = f"{remote} could not be fetched, so the base may be old: {one_line(str(error))}"
    return _run_base(git, *(tip or _local_tip(context, fallback))), warning


def _run_base(git: Git, branch: str, commit: str) -> RunBase:
    return RunBase(base=commit, base_tree=git.tree_of(commit), base_branch=branch)


def _parent_tip(context: Context, git: Git) -> tuple[str, str] | None:
    """Return the branch and commit of the run that this one builds on, if there is one.

    A parent in another repository only decides the order of the runs.
    """
    run = context.run
    if not (run.queue_entry and run.queue_entry.after):
        return None
    parent = run_queries.find(context.home, run.queue_entry.after)
    if not parent.has_branch:
        return None
    if not git.commit_of(parent.head):
        if parent.repo == context.repository.url:
            raise GitError(f"the work of run {parent.id} could not be fetched from {parent.repo}")
        return None
    if parent.repo != run.created.repo and not git.commit_of(f"refs/loopd/{parent.id}/start"):
        return None
    # A clone's own branch is out of date if the parent has continued on another host.
    refs = f"refs/remotes/{clones.REMOTE}" if context.repository.url else "refs/heads"
    return parent.branch, git.commit_of(f"{refs}/{parent.branch}") or parent.head


def _fetch_tip(context: Context, git: Git, named: str | None) -> tuple[str, str] | None:
    """Fetch the base branch, and return its name and commit if the remote's copy is to be used.

    For a branch that the user has named, that is so only if their own copy has no other commits.
    """
    remote = context.config.remote
    if not remotes.exists(git, remote):
        return None
    wanted = named.removeprefix(f"{remote}/") if named else None
    fetched = remotes.fetch(git, remote, wanted, f"refs/loopd/{context.run.id}/base")
    if fetched and named and not context.repository.url:
        local_commit = git.commit_of(f"refs/heads/{named}")
        if local_commit and not git.is_ancestor(local_commit, fetched[1]):
            return None
    return fetched


def _local_tip(context: Context, branch: str) -> tuple[str, str]:
    try:
        context.repository.require_present()
        base = context.repository.base(branch, context.config.remote)
    except InputError as error:
        raise GitError(str(error)) from None
    return base.branch, base.commit
