"""`git`: checks that the branch is what was judged, and writes the pull request description."""

from loopd.runner import diffs, exchange
from loopd.runner.context import Context, Launch
from loopd.runner.description import describe
from loopd.statemachine.events import PhaseCompleted, StepEnded
from loopd.statemachine.results import Delivered
from loopd.workspace import files
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    return Launch(context.intent())


def conclude(context: Context, exit: Exit) -> StepEnded:
    run, worktree = context.run, context.worktree
    status = context.branch.take(run.progress.head)
    if status.dirty or status.head != run.progress.head:
        return PhaseCompleted(result=Delivered(tree=None))
    tree = worktree.git.tree_of(context.branch.ref)

    diff = diffs.save(worktree.outside, run.created.base, tree, context.folder / exchange.DIFF)
    path = files.write(
        context.folder / "pull-request.md", context.secrets.mask(describe(run, diffs.read(diff)))
    )
    # The last gate and approval come after the last commit, so this anchors them in git too.
    worktree.keep_tree(f"step-{context.number}", tree, status.head, context.message("Ready"))
    return PhaseCompleted(result=Delivered(tree=tree, description=str(path)))
