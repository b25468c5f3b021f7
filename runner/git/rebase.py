"""`--onto`: the run's own commits are replayed on another base, and it goes on on a new branch."""

import itertools
import re

from loopd.common.errors import InputError
from loopd.common.text import shorten
from loopd.queries import branch_status
from loopd.runner.base.context import Context
from loopd.runner.git import base, changes
from loopd.statemachine.events import BranchMoved
from loopd.statemachine.progress import Conflict
from loopd.statemachine.results import Work
from loopd.workspace import rebase
from loopd.workspace.git import Git, GitError


def check(context: Context, onto: str, *, more_to_do: bool) -> None:
    run, repository = context.run, context.repository
    if run.pipeline.product != "branch":
        raise InputError(f"run {run.id} only makes a {run.pipeline.product}, so it has no commits.")
    repository.require_present()
    if not onto.strip():
        raise InputError("--onto takes a branch, such as main.")
    try:
        target, git = base.fresh(context, onto, onto)[0].base, repository.git
    except GitError as error:
        raise InputError(str(error)) from None
    if not rebase.can_merge(git):
        raise InputError(f"{rebase.TOO_OLD}.")
    head = context.branch.tip() or run.progress.head
    if (
        not more_to_do
        and not run.progress.draft
        and branch_status.is_merged(git, run.created.base, head, target)
    ):
        raise InputError(f"{onto} has all of this change already. Add --message to ask for more.")


def move(context: Context) -> BranchMoved:
    """Replay the run's commits and its unfinished work on the branch that `--onto` has named."""
    run, progress = context.run, context.run.progress
    assert progress.rebase_onto is not None
    git, name = context.git, f"moved-{run.seq + 1}"
    new, warning = base.fresh(context, progress.rebase_onto, progress.rebase_onto)
    head, rest = rebase.replay(git, run.created.base, progress.head, new.base)
    if progress.draft:
        rest = _with_draft(git, rest, head, progress.head, progress.draft)
    draft = None
    if rest:
        message = context.message("Unfinished work")
        draft = git("commit-tree", "--no-gpg-sign", "-p", head, rest.tree, stdin=message)
    context.worktree.keep(name, draft or head)
    conflict = progress.conflict
    if rest and rest.conflicts:
        paths = {*changes.printable(rest.conflicts), *(conflict.paths if conflict else ())}
        # A binary or deleted file has no marks, so the worktree shows only one side of it.
        before = f"The task's work before the replay: {progress.draft or progress.head}"
        said = f"{shorten(rest.messages, 8000)}\n{before}"
        conflict = Conflict(paths=tuple(sorted(paths)), message=said)
    return BranchMoved(
        work=Work(head=head, tree=git.tree_of(head), draft=draft, protected=progress.protected),
        new_base=new,
        branch=_new_branch(context, new.base_branch) if run.steps else run.created.branch,
        conflict=conflict,
        warning=warning,
    )


def is_all_adopted(context: Context) -> bool:
    """Return whether the journal knows all the commits on the branch and in the worktree.

    If not, a worktree is made to adopt them. That is avoided, since setup may fail on the old base.
    """
    run, worktree, tip = context.run, context.worktree, context.branch.tip()
    if run.checked_out or tip is None:
        return True
    here = worktree.status().head if worktree.exists else tip
    return run.steps > 0 and here == tip == run.progress.head


def _with_draft(
    git: Git, rest: rebase.Merge | None, tip: str, head: str, draft: str
) -> rebase.Merge:
    merged = rebase.merge(git, rest.tree if rest else tip, draft, head)
    if rest is None:
        return merged
    said = f"{rest.messages}\n{merged.messages}".strip()
    return rebase.Merge(merged.tree, [*rest.conflicts, *merged.conflicts], said)


def _new_branch(context: Context, onto: str) -> str:
    run, target = context.run, re.sub(r"\W+", "-", onto).strip("-")[:40]
    taken = (*run.former_branches, run.created.branch)
    stem = f"{taken[0][:180]}-on-{target}"
    names = (stem + f"-{n}" * (n > 1) for n in itertools.count(1))
    return next(name for name in names if name not in taken and context.repository.is_free(name))
