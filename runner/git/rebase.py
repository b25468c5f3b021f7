"""`--onto`: replays the run's commits on another base, and continues on a new branch."""

import itertools
import re
import shlex

from loopd.common.errors import InputError
from loopd.queries import branch_status
from loopd.runner.base.context import Context
from loopd.runner.git import base, conflicts
from loopd.statemachine.events import BranchMoved
from loopd.statemachine.results import Work
from loopd.workspace import merging
from loopd.workspace.git import GitError
from loopd.workspace.merging.replay import replay


def require_commits(context: Context) -> None:
    """Raise an `InputError` unless the run has a branch, and git can merge into it."""
    run, repository = context.run, context.repository
    if not run.pipeline.has_branch:
        raise InputError(f"run {run.id} only makes a {run.pipeline.product}, so it has no commits.")
    if not context.is_elsewhere:
        repository.require_present()
        if not merging.can_merge(repository.git):
            raise InputError(f"{merging.TOO_OLD}.")


def check(context: Context, onto: str, *, more_to_do: bool) -> None:
    """Raise an `InputError` if the run cannot be rebased on that branch, or need not be."""
    run = context.run
    repository = context.repository
    git = repository.git
    require_commits(context)
    if run.progress.integration:
        ids = [member.id for member in run.progress.integration.members]
        raise InputError(
            f"run {run.id} is an integration, which a plain resume brings up to date with "
            f"{run.created.base_branch}. For another base, start a new one: "
            + shlex.join(["loopd", "integrate", *ids, "--onto", onto])
        )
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
    head, rest = replay(
        git, run.created.base, progress.head, new_base.base, union=conflicts.union(context)
    )
    note = f"The task's work before the replay: {progress.newest}"
    draft, conflict = conflicts.uncommitted(context, [head], rest, progress.draft, note)
    context.workspace.save_ref(f"moved-{run.seq + 1}", draft or head)
    if progress.conflict:
        paths = {*progress.conflict.paths, *(conflict.paths if conflict else ())}
        conflict = (conflict or progress.conflict).replace(paths=tuple(sorted(paths)))
    is_in_use = run.steps or run.adopted
    return BranchMoved(
        work=Work(
            head=head,
            tree=git.tree_of(head),
            draft=draft,
            protected=progress.protected,
            withheld=progress.withheld,
        ),
        new_base=new_base,
        branch=_new_branch(context, new_base.base_branch) if is_in_use else run.created.branch,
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


def _new_branch(context: Context, onto: str) -> str:
    """Return an unused name for the rebased branch, such as `loopd/job-on-main`."""
    own_branches = (*context.run.former_branches, context.run.created.branch)
    target = re.sub(r"\W+", "-", onto).strip("-")[:40]
    stem = f"{own_branches[0][:180]}-on-{target}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(
        name for name in names if name not in own_branches and context.repository.is_free(name)
    )
