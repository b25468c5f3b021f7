"""A queued run gets its base when it starts, since its parent or the default branch moves on."""

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.runner.base.context import Context
from loopd.statemachine.events import RunBase, RunStarted
from loopd.storage import run_queries
from loopd.workspace import clones, remotes
from loopd.workspace.git import Git, GitError, GitStopped


def start(context: Context) -> RunStarted:
    if not context.run.needs_base:
        return RunStarted()
    run = context.run
    if parent := _of_parent(context, context.git):
        return RunStarted(new_base=_footing(context.git, *parent))
    new_base, warning = fresh(context, context.config.base_branch, run.created.base_branch)
    return RunStarted(new_base=new_base, warning=warning)


def fresh(context: Context, named: str | None, local: str) -> tuple[RunBase, str | None]:
    """The named branch, or else the default one, as it is now. And a warning, if any."""
    git, remote, warning = context.git, context.config.remote, None
    try:
        found = _fetched(context, git, named)
    except GitStopped:
        raise
    except GitError as error:  # a base that is a day old is better than a night without work
        commit = None if named else git.commit_of(f"refs/remotes/{remote}/{local}")
        found = (local, commit) if commit else None
        warning = f"{remote} could not be fetched, so the base may be old: {one_line(str(error))}"
    return _footing(git, *(found or _local(context, local))), warning


def _footing(git: Git, branch: str, commit: str) -> RunBase:
    return RunBase(base=commit, base_tree=git.tree_of(commit), base_branch=branch)


def _of_parent(context: Context, git: Git) -> tuple[str, str] | None:
    """A parent in another repository only sets the order."""
    run = context.run
    if not (run.queue_entry and run.queue_entry.after):
        return None
    parent = run_queries.find(context.home, run.queue_entry.after)
    if parent.product != "branch":
        return None
    if not git.commit_of(parent.head):
        if parent.repo == context.repository.url:
            raise GitError(f"the work of run {parent.id} could not be fetched from {parent.repo}")
        return None
    if parent.repo != run.created.repo and not git.commit_of(f"refs/loopd/{parent.id}/start"):
        return None
    # A clone's own branch is out of date if the parent has moved on.
    refs = f"refs/remotes/{clones.REMOTE}" if context.repository.url else "refs/heads"
    return parent.branch, git.commit_of(f"{refs}/{parent.branch}") or parent.head


def _fetched(context: Context, git: Git, named: str | None) -> tuple[str, str] | None:
    """A branch that the user has named is taken from the remote only if theirs is behind it."""
    remote = context.config.remote
    if not remotes.exists(git, remote):
        return None
    wanted = named and named.removeprefix(f"{remote}/")
    found = remotes.fetch(git, remote, wanted, f"refs/loopd/{context.run.id}/base")
    own = named and not context.repository.url and git.commit_of(f"refs/heads/{named}")
    return None if found and own and not git.is_ancestor(own, found[1]) else found


def _local(context: Context, branch: str) -> tuple[str, str]:
    try:
        context.repository.require_present()
        base = context.repository.base(branch, context.config.remote)
    except InputError as error:
        raise GitError(str(error)) from None
    return base.branch, base.commit
