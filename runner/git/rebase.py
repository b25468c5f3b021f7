"""`--onto`: replays the run's commits on another base, and continues on a new branch."""

import itertools
import re

from loopd.common.errors import InputError
from loopd.common.text import shorten
from loopd.queries import branch_status
from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.runner.git import base
from loopd.runner.git.paths import printable
from loopd.statemachine.events import BranchMoved
from loopd.statemachine.progress import Conflict
from loopd.statemachine.results import Work
from loopd.workspace import merging
from loopd.workspace.git import Git, GitError
from loopd.workspace.merging.replay import replay


def check(context: Context, onto: str, *, more_to_do: bool) -> None:
    """Raise an `InputError` if the run cannot be rebased on that branch, or need not be."""
    run = context.run
    repository = context.repository
    git = repository.git
    if not run.pipeline.has_branch:
        raise InputError(f"run {run.id} only makes a {run.pipeline.product}, so it has no commits.")
    repository.require_present()
    if run.progress.withheld:
        raise InputError(
            f"run {run.id} has work that is only in its workspace, and would be left behind. "
            f"`loopd status {run.id}` says why. Resume without --onto first."
        )
    if not onto.strip():
        raise InputError("--onto takes a branch, such as main.")
    try:
        target, _warning = base.fetch_base(context, onto, onto)
    except GitError as error:
        raise InputError(str(error)) from None
    if not merging.can_merge(git):
        raise InputError(f"{merging.TOO_OLD}.")
    head = context.branch.tip() or run.progress.head
    if (
        not more_to_do
        and not run.progress.draft
        and branch_status.is_merged(git, run.created.base, head, target.base)
    ):
        raise InputError(f"{onto} has all of this change already. Add --message to ask for more.")


def replay_onto_new_base(context: Context) -> BranchMoved:
    """Replay the run's commits and its unfinished work on the branch that `--onto` has named."""
    run = context.run
    progress = run.progress
    assert progress.rebase_onto is not None
    git = context.git
    new_base, warning = base.fetch_base(context, progress.rebase_onto, progress.rebase_onto)
    head, uncommitted = replay(git, run.created.base, progress.head, new_base.base)
    if progress.draft:
        uncommitted = _with_draft(git, uncommitted, head, progress.head, progress.draft)
    draft = None
    if uncommitted:
        message = commit_messages.with_trailers(context, "Unfinished work")
        draft = git("commit-tree", "--no-gpg-sign", "-p", head, uncommitted.tree, stdin=message)
    context.workspace.save_ref(f"moved-{run.seq + 1}", draft or head)
    conflict = progress.conflict
    if uncommitted and uncommitted.conflicts:
        paths = {*printable(uncommitted.conflicts), *(conflict.paths if conflict else ())}
        # A binary or deleted file has no marks, so the workspace shows only one side of it.
        before = f"The task's work before the replay: {progress.draft or progress.head}"
        messages = f"{shorten(uncommitted.messages, 8000)}\n{before}"
        conflict = Conflict(paths=tuple(sorted(paths)), message=messages)
    return BranchMoved(
        work=Work(
            head=head,
            tree=git.tree_of(head),
            draft=draft,
            protected=progress.protected,
            withheld=progress.withheld,
        ),
        new_base=new_base,
        branch=_new_branch(context, new_base.base_branch) if run.steps else run.created.branch,
        conflict=conflict,
        warning=warning,
    )


def is_all_adopted(context: Context) -> bool:
    """Return whether the journal knows all the commits on the branch and in the workspace.

    If not, a workspace is made to adopt them. That is avoided: setup may fail on the old base.
    """
    run = context.run
    workspace = context.workspace
    tip = context.branch.tip()
    if run.checked_out or tip is None:
        return True
    workspace_head = workspace.status().head if workspace.exists else tip
    return run.steps > 0 and workspace_head == tip == run.progress.head


def _with_draft(
    git: Git, uncommitted: merging.Merge | None, tip: str, head: str, draft: str
) -> merging.Merge:
    """Return what stays uncommitted after the replay, with the coder's draft merged into it."""
    merged = merging.merge(git, uncommitted.tree if uncommitted else tip, draft, head)
    if uncommitted is None:
        return merged
    messages = f"{uncommitted.messages}\n{merged.messages}".strip()
    return merging.Merge(merged.tree, [*uncommitted.conflicts, *merged.conflicts], messages)


def _new_branch(context: Context, onto: str) -> str:
    """Return an unused name for the rebased branch, such as `loopd/job-on-main`."""
    own_branches = (*context.run.former_branches, context.run.created.branch)
    target = re.sub(r"\W+", "-", onto).strip("-")[:40]
    stem = f"{own_branches[0][:180]}-on-{target}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(
        name for name in names if name not in own_branches and context.repository.is_free(name)
    )
