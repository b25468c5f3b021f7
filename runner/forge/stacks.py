"""Finds what becomes of a stacked pull request when the one under it is merged or closed."""

from loopd.runner.base.context import Context
from loopd.runner.forge.session import ForgeSession
from loopd.storage import run_queries
from loopd.storage.rows import RunRow
from loopd.workspace.forges import PullRequest


def new_base(context: Context, session: ForgeSession, pull: PullRequest) -> str | None:
    """Return the base of the ended pull request whose branch this one is for, if there is one."""
    base, parents = pull.base, _parents(context)
    while True:
        ended = (row for row in parents if row.pr_state in ("merged", "closed"))
        parent = next((row for row in ended if row.branch == base), None)
        if parent is None or parent.pr_url is None:
            return None if base == pull.base else base
        base = session.forge.pull(parent.pr_url).base
        parents = list(run_queries.by_id(context.home, parent.parents).values())


def was_rewritten(context: Context, session: ForgeSession, pull: PullRequest) -> bool:
    """Return whether the parents were squashed or rebased into the base.

    The pull request then shows their changes as its own, until it is updated.
    """
    parents = _parents(context)
    if not parents or any(row.pr_state != "merged" for row in parents):
        return False
    tip = session.tip(pull.base)
    return tip is not None and not all(session.git.is_ancestor(row.head, tip) for row in parents)


def _parents(context: Context) -> list[RunRow]:
    run = context.run
    rows = run_queries.by_id(context.home, run.queue_entry.parents if run.queue_entry else ())
    return [row for row in rows.values() if row.repo == run.created.repo and row.has_branch]
