"""Finds what becomes of a pull request when its parent's, or its integration, has ended."""

from loopd.queries import branch_status, run_view
from loopd.runner.base import other_runs
from loopd.runner.base.context import Context
from loopd.runner.forge.session import ForgeSession
from loopd.runner.git import upstream
from loopd.storage import integration_queries, run_queries
from loopd.storage.rows import RunRow
from loopd.workspace.forges import PullRequest


def new_base(context: Context, session: ForgeSession, pull: PullRequest) -> str | None:
    """Return the base of the ended pull request whose branch this one is for, if there is one."""
    base, parents = pull.base, _parents(context)
    while True:
        ended = (row for row in parents if row.pr_state in ("merged", "closed"))
        parent = next((row for row in ended if _remote_branch(context, row) == base), None)
        if parent is None or parent.pr_url is None:
            return None if base == pull.base else base
        base = session.forge.pull(parent.pr_url).base
        parents = list(run_queries.by_id(context.home, parent.parents).values())


def is_updatable(context: Context, session: ForgeSession, pull: PullRequest) -> bool:
    """Return whether `--update` would merge the branch that the pull request is for.

    It would not once a person has chosen another, or has closed the parent's pull request.
    """
    home, git, parents = context.home, session.git, _parents(context)
    if any(_remote_branch(context, row) == pull.base for row in parents):
        return True
    trunk = branch_status.trunk(home, run_queries.find(home, context.run.id))
    tip = session.tip(pull.base)
    if tip is None or pull.base not in (trunk, upstream.without_remote(git, trunk)):
        return False
    return all(branch_status.has_landed(home, git, row, row.head, tip) for row in parents)


def was_rewritten(context: Context, session: ForgeSession, pull: PullRequest) -> bool:
    """Return whether the parents were squashed or rebased into the base.

    The pull request then shows their changes as its own, until it is updated.
    """
    parents = _parents(context)
    if not parents or any(row.pr_state != "merged" for row in parents):
        return False
    tip = session.tip(pull.base)
    return tip is not None and not all(session.git.is_ancestor(row.head, tip) for row in parents)


def landed_integration(context: Context, session: ForgeSession, pull: PullRequest) -> str | None:
    """Return the id of an integration that has brought the pull request's head into its base.

    A forge leaves such a pull request open, and after a squash it may even conflict. One that
    loopd has not opened is not loopd's to close.
    """
    home, run, git = context.home, context.run, session.git
    for row in () if run.adopted else integration_queries.with_member(home, run.id):
        member = next(each for each in run_view.members_of(row) if each.id == run.id)
        tip = session.tip(pull.base)
        has_it = member.status in ("merged", "repaired") and member.head == pull.head
        if not (has_it and tip and git.commit_of(row.head)):
            continue
        if branch_status.is_merged(git, row.base, row.head, tip):
            return row.id
    return None


def _remote_branch(context: Context, row: RunRow) -> str:
    """Return the name that pull requests know. An adopted branch has another one here."""
    run = other_runs.load(context.home, row.id)
    return run.remote_branch if run else row.branch


def _parents(context: Context) -> list[RunRow]:
    run = context.run
    rows = run_queries.by_id(context.home, run.queue_entry.parents if run.queue_entry else ())
    return [row for row in rows.values() if row.repo == run.created.repo and row.has_branch]
