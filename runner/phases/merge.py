"""`merge`: merges into the run's branch in the object store, and then moves the workspace.

The outcome is saved before the step begins. So the step only has to put the branch and the files
where that says, which it can do any number of times.
"""

from loopd.runner.base.context import Context, Launch
from loopd.runner.merges import integration, update
from loopd.statemachine.events import StepEnded, StepInterrupted
from loopd.statemachine.events.merges import BranchMerged
from loopd.statemachine.records import Record
from loopd.workspace import files
from loopd.workspace.checkout import lfs
from loopd.workspace.steps import Exit

_FILE = "merge.json"


class _Outcome(Record):
    event: BranchMerged
    workspace_head: str | None
    """Where the workspace was before. It may have a coder's commits that were withheld."""


def build(context: Context) -> Launch:
    run, workspace = context.run, context.workspace
    event = integration.merge(context) if run.pipeline.is_integration else update.merge(context)
    context.branch.create(run.progress.head)
    workspace.save_ref(f"merge-{context.step_number}", event.work.draft or event.work.head)
    outcome = _Outcome(event=event, workspace_head=_workspace_head(context))
    files.write(context.step_folder / _FILE, outcome.masked(context.secrets).model_dump_json())
    return Launch(context.intent().replace(moves_to=event.work.head))


def conclude(context: Context, exit: Exit) -> StepEnded:
    path, branch = context.step_folder / _FILE, context.branch
    if not path.exists():
        return StepInterrupted(detail="its outcome is lost")
    outcome = _Outcome.model_validate_json(path.read_bytes())
    old, new, here = context.run.progress.head, outcome.event.work.head, _workspace_head(context)
    if here not in (None, outcome.workspace_head, new) or branch.has_other_commit(old, new):
        return StepInterrupted(detail="the branch was changed by hand")
    branch.advance(old, new)
    if here:
        _move_workspace(context, outcome.event)
    return outcome.event


def _workspace_head(context: Context) -> str | None:
    has_workspace = context.run.checked_out and context.workspace.exists
    return context.workspace.git.commit_of("HEAD") if has_workspace else None


def _move_workspace(context: Context, event: BranchMerged) -> None:
    """Give the workspace the new commit and any conflicts. Other changes in it are set aside."""
    workspace, progress = context.workspace, context.run.progress
    git, newest = workspace.repository_git, event.work.draft or event.work.head
    workspace.settings.restore()
    saved = {git.tree_of(progress.newest), git.tree_of(newest)}
    if progress.withheld or workspace.snapshot() not in saved:
        workspace.restore(context.aside)
    workspace.source.fetch_missing_blobs(newest)
    lfs.fetch(workspace.source, context.config.remote, newest)
    context.branch.check_out(event.work.head, newest)
    workspace.set_merge_head(event.merging.source if event.merging else None)
