"""`prepare`: the worktree, its branch, the copied files and setup."""

import shutil

from loopd.config.schema import argv, shown
from loopd.runner.base.context import Context, Launch
from loopd.runner.git import changes, leftovers, publish
from loopd.statemachine.events import PhaseCompleted, StepEnded, StepFailed, StepInterrupted, Stop
from loopd.statemachine.results import Prepared
from loopd.workspace import copies, output
from loopd.workspace.steps import Exit, Job


def build(context: Context) -> Launch:
    worktree, config = context.worktree, context.config
    if context.run.pipeline.product != "branch":
        worktree.save_ref(
            "start", context.run.progress.head
        )  # whatever the user does to the branch
        return Launch(context.intent())
    if context.run.queue_entry:  # the daemon's tools and logins may not be those that were checked
        publish.check_again(context)
    if not context.run.checked_out:
        _check_out(context)
    # A coder's unfinished work goes into the index, to tell it from what setup leaves.
    worktree.git("add", "--all")
    copies.copy_in(config.copy_, context.repository.root, worktree.path)
    job = Job(
        list(map(argv, config.setup)),
        cwd=str(worktree.path / (config.workdir or "")),
        timeout=config.timeout,
    )
    return Launch(context.intent(), job if config.setup else None)


def conclude(context: Context, exit: Exit) -> StepEnded:
    if context.run.pipeline.product != "branch":
        return PhaseCompleted(result=Prepared())
    worktree = context.worktree
    status = worktree.status()
    options = ("--name-only", "--no-renames", "--ignore-submodules")
    rewritten = worktree.git.paths("diff", *options) if status.changed else []
    if rewritten:
        worktree.set_aside(rewritten, context.aside)
        worktree.git("checkout-index", "--all", "--force", "--index")
        status = worktree.status()  # a .gitignore may have come back
    untracked = worktree.untracked(status)
    if exit.succeeded or not context.config.setup:
        # Also what is ignored now, since a coder may rewrite .gitignore.
        left = [*untracked, *status.ignored]
        leftovers.save(context, left)
        result = Prepared(leftovers=changes.printable(left), rewritten=changes.printable(rewritten))
        return PhaseCompleted(result=result)
    if context.run.checked_out:  # or they would be taken for the user's edits
        worktree.set_aside(untracked, context.aside)
    if exit.interrupted:
        return StepInterrupted()
    command = shown(context.config.setup[len(exit.codes) - 1])
    how = "timed out" if exit.ended == "timeout" else f"failed with exit code {exit.code}"
    detail = f"`{command}` {how}\n{output.excerpt(context.step_folder, head=0, tail=15)}"
    return StepFailed(stop=Stop(reason="setup_failed", detail=detail.strip()))


def _check_out(context: Context) -> None:
    """Make the worktree. One that is there already may be half made, so it is never reused."""
    worktree, progress = context.worktree, context.run.progress
    if context.run.steps and worktree.path.exists():  # the user may have worked in it
        if worktree.exists and context.branch.tip() not in (None, worktree.status().head):
            context.branch.take(progress.head)  # their commits go on the branch, to be adopted
        context.run_folder.mkdir(exist_ok=True)
        shutil.move(worktree.path, context.run_folder / f"worktree-{context.run.seq}")
    worktree.remove()
    context.branch.create(progress.head)
    worktree.add(progress.head)
    if progress.draft:
        worktree.git("read-tree", "--reset", "-u", progress.draft)
    context.branch.take(progress.head)
