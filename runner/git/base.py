"""Chooses a run's base commit.

A queued run gets its base when it starts, because its parent or the default branch may gain commits
while it waits.
"""

from typing import NamedTuple

from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.queries import branch_status
from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.runner.git import conflicts, upstream
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.events import RunStarted
from loopd.statemachine.merges import Incoming
from loopd.storage import run_queries
from loopd.storage.rows import RunRow
from loopd.workspace import clones, merging, remotes
from loopd.workspace.forges import ForgeError
from loopd.workspace.git import Git, GitError, GitStopped


class Parent(NamedTuple):
    row: RunRow
    commit: str


def start(context: Context) -> RunStarted:
    """Return the event that starts a queued run, with its base if it has none yet."""
    run = context.run
    if not run.needs_base:
        return RunStarted()
    parents = parent_tips(context)
    if parents:
        first, *others = parents
        to_merge = (
            Incoming(kind="parent", branch=row.branch, commit=commit, run=row.id)
            for row, commit in others
        )
        new_base = at(context.git, first.row.branch, first.commit)
        return RunStarted(new_base=new_base, to_merge=tuple(to_merge))
    new_base, warning = fetch_base(context, context.config.base_branch, run.created.base_branch)
    return RunStarted(new_base=new_base, warning=warning)


def fetch_base(
    context: Context, named: str | None, fallback: str, *, only_remote: bool = False
) -> tuple[RunBase, str | None]:
    """Return the tip of the named branch or of the default one, and a warning if it may be old.

    `fallback` is the branch to use if the remote does not supply one.
    """
    git = context.git
    remote = context.config.remote
    warning = None
    try:
        tip = _fetch_tip(context, git, named, only_remote=only_remote)
    except GitStopped:
        raise
    except GitError as error:  # an old base is better than a queue that stops overnight
        commit = (
            None
            if named and not only_remote
            else git.commit_of(f"refs/remotes/{remote}/{fallback}")
        )
        tip = (fallback, commit) if commit else None
        warning = f"{remote} could not be fetched, so the base may be old: {one_line(str(error))}"
    return (at(git, *tip) if tip else _local_base(context, fallback)), warning


def fetch_trunk(context: Context) -> tuple[RunBase, str | None]:
    """Return the tip of the branch that the run's work is meant for, and any warning."""
    name = _trunk_name(context)
    return fetch_base(context, name, name, only_remote=_follows_the_remote(context))


def known_trunk(context: Context) -> RunBase:
    """Return what `fetch_trunk` would for a new run, if the remote had not moved since a fetch."""
    git, name = context.git, context.run.created.base_branch
    local = _local_base(context, name)
    fetched = git.commit_of(f"refs/remotes/{context.config.remote}/{name}")
    if fetched and (_follows_the_remote(context) or git.is_ancestor(local.base, fetched)):
        return at(git, name, fetched)
    return local.replace(base_branch=name)


def refs_of(context: Context, branch: str) -> list[str]:
    """Return the refs that may have commits of a base branch. Not all of them exist."""
    remote = context.config.remote
    tracking = f"refs/remotes/{remote}/{branch.removeprefix(f'{remote}/')}"
    return [f"refs/heads/{branch}", tracking, context.workspace.ref("base")]


def merged_by_hand(context: Context, old_head: str, head: str) -> RunBase | None:
    """Return the run's new base, if a person has merged the old one's branch or rebased on it."""
    git, created = context.git, context.run.created
    branches = dict.fromkeys([created.base_branch, _trunk_name(context)])
    base = created.base
    for ref in dict.fromkeys(ref for branch in branches for ref in refs_of(context, branch)):
        shared = git.ask("merge-base", head, ref) if git.commit_of(ref) else None
        if not shared or shared == head or git.is_ancestor(shared, old_head):
            continue
        if git.is_ancestor(base, shared):
            base = shared
        elif not (context.run.portable or git.is_ancestor(shared, base)):
            base = joined(context, base, shared) or base  # other hosts would not get it
    return None if base == created.base else at(git, created.base_branch, base)


def joined(context: Context, base: str, other: str) -> str | None:
    """Return a commit that has two bases, such as a parent and the trunk, unless they conflict."""
    git = context.git
    both = merging.merge(git, base, other, union=conflicts.union(context))
    if both.conflicts:
        return None
    message = commit_messages.with_trailers(context, f"Merge commit '{other[:12]}'")
    commit = merging.commit(git, both.tree, [base, other], message)
    context.workspace.save_ref(f"base-{commit[:12]}", commit)
    return commit


def at(git: Git, branch: str, commit: str) -> RunBase:
    return RunBase(base=commit, base_tree=git.tree_of(commit), base_branch=branch)


def parent_tips(context: Context) -> list[Parent]:
    """Return the runs that this one builds on.

    A parent in another repository only decides the order of the runs.
    """
    queue_entry = context.run.queue_entry
    rows = [
        run_queries.find(context.home, id) for id in (queue_entry.parents if queue_entry else ())
    ]
    tips = ((row, _parent_tip(context, row)) for row in rows)
    return [Parent(row, commit) for row, commit in tips if commit]


def _trunk_name(context: Context) -> str:
    return branch_status.trunk(context.home, run_queries.find(context.home, context.run.id))


def _follows_the_remote(context: Context) -> bool:
    """Return whether the user's own copy of the base is ignored, or its commits would be pushed."""
    run, config = context.run, context.config
    if run.created.adoption:
        return bool(run.created.adoption.pr_url) or config.publish != "none"
    from_default = (run.queue_entry or run.pipeline.is_integration) and not config.base_branch
    return bool(from_default or run.following.is_under_way) and config.publish != "none"


def _parent_tip(context: Context, parent: RunRow) -> str | None:
    run, git = context.run, context.git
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
    return git.commit_of(f"{refs}/{parent.branch}") or parent.head


def _fetch_tip(
    context: Context, git: Git, named: str | None, *, only_remote: bool
) -> tuple[str, str] | None:
    """Fetch the base branch, and return its name and commit if the remote's copy is to be used.

    For a branch that the user has named, that is so only if their own copy has no other commits.
    """
    remote = context.config.remote
    if not remotes.exists(git, remote):
        return None
    wanted = named.removeprefix(f"{remote}/") if named else None
    fetched = remotes.fetch(git, _trunks_remote(context), wanted, context.workspace.ref("base"))
    if fetched and named and not (only_remote or context.repository.url):
        local_commit = git.commit_of(f"refs/heads/{named}")
        if local_commit and not git.is_ancestor(local_commit, fetched[1]):
            return None
    return fetched


def _trunks_remote(context: Context) -> str:
    """Return where the base is. A fork's copy of it is only as new as its last sync."""
    git, config, adoption = context.git, context.config, context.run.created.adoption
    try:
        if adoption and adoption.upstream:
            return upstream.beside(git, config.remote, adoption.upstream)
        return upstream.of(git, upstream.forge_of(git, config), config.remote)
    except ForgeError:  # git may answer although the API does not
        return config.remote


def _local_base(context: Context, branch: str) -> RunBase:
    try:
        context.repository.require_present()
        base = context.repository.base(branch, context.config.remote)
    except InputError as error:
        raise GitError(str(error)) from None
    return RunBase(base=base.commit, base_tree=base.tree, base_branch=base.branch)
