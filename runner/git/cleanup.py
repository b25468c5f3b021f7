"""Cleans up between steps, and before a run stops."""

from contextlib import suppress

from loopd.runner.base.context import Context
from loopd.workspace import files, processes
from loopd.workspace.git import GitError


def end_processes(context: Context) -> None:
    """End any process that has outlived its step, and remove the locks of dead git processes."""
    processes.end_survivors(context.workspace.mark)
    with suppress(GitError):  # the repository is gone, which its next use will report
        context.workspace.clear_locks(context.branch.name)


def after_step(context: Context) -> None:
    """Remove the folders that last for one step."""
    files.remove(context.fresh_checkout)
    context.sandbox.clear_step()


def before_stopping(context: Context) -> None:
    """Leave nothing half made. Errors are ignored, since a run must always be able to stop."""
    end_processes(context)
    context.workspace.remove_unfinished()
    if not context.run.step:
        after_step(context)
    if not context.workspace.exists:
        with suppress(GitError):
            context.workspace.remove_link()
