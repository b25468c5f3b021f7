"""A queued run gets its base when it starts, since its parent or the default branch moves on."""

from dataclasses import replace

from loopd.runner.context import Context
from loopd.statemachine.errors import InputError
from loopd.statemachine.events import Footing, RunStarted
from loopd.statemachine.wording import one_line
from loopd.storage import listing
from loopd.workspace import remotes
from loopd.workspace.git import Git, GitError, GitStopped


def start(context: Context) -> RunStarted:
    if not context.run.floating:
        return RunStarted()
    git, warning = replace(context.worktree.outside, give_up=context.worktree.give_up), None
    try:
        found = _of_parent(context, git) or _fetched(context, git)
    except GitStopped:
        raise
    except GitError as error:  # a base that is a day old is better than a night without work
        found, remote = _last_fetched(context, git), context.config.remote
        warning = f"{remote} could not be fetched, so the base may be old: {one_line(str(error))}"
    branch, commit = found or _local(context)
    footing = Footing(base=commit, base_tree=git.tree_of(commit), base_branch=branch)
    return RunStarted(footing=footing, warning=warning)


def _of_parent(context: Context, git: Git) -> tuple[str, str] | None:
    """A parent in another repository only sets the order."""
    run = context.run
    parent = listing.find(context.home, run.ticket.after) if run.ticket and run.ticket.after else {}
    if not parent or parent["product"] != "branch" or not git.commit_of(parent["head"]):
        return None
    if parent["repo"] != run.created.repo and not git.commit_of(f"refs/loopd/{parent['id']}/start"):
        return None
    return parent["branch"], git.commit_of(f"refs/heads/{parent['branch']}") or parent["head"]


def _fetched(context: Context, git: Git) -> tuple[str, str] | None:
    """A branch that the user has named is taken from the remote only if theirs is behind it."""
    remote, named = context.config.remote, context.config.base_branch
    if not remotes.exists(git, remote):
        return None
    wanted = named and named.removeprefix(f"{remote}/")
    found = remotes.fetch(git, remote, wanted, f"refs/loopd/{context.run.id}/base")
    own = named and git.commit_of(f"refs/heads/{named}")
    return None if found and own and not git.is_ancestor(own, found[1]) else found


def _last_fetched(context: Context, git: Git) -> tuple[str, str] | None:
    branch = context.run.created.base_branch
    commit = git.commit_of(f"refs/remotes/{context.config.remote}/{branch}")
    return (branch, commit) if commit and not context.config.base_branch else None


def _local(context: Context) -> tuple[str, str]:
    try:
        context.repository.require_present()
        base = context.repository.base(context.run.created.base_branch, context.config.remote)
    except InputError as error:
        raise GitError(str(error)) from None
    return base.branch, base.commit
