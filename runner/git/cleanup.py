"""Cleans up between steps, and before a run stops."""

from contextlib import suppress

from loopd.config import sandboxing
from loopd.runner.base import engine_home
from loopd.runner.base.context import Context
from loopd.workspace import files, processes
from loopd.workspace.git import GitError
from loopd.workspace.sandbox import container_client


def end_processes(context: Context) -> None:
    """End any process or container that has outlived its step, and remove git's stale locks."""
    processes.end_survivors(context.workspace.mark)
    container_client.remove_leftovers(context.sandbox.containers)
    with suppress(GitError):  # the repository is gone, which its next use will report
        context.workspace.clear_locks(context.branch.name)


def after_step(context: Context) -> None:
    """Remove the folders that last for one step, unless an open one still needs them."""
    if context.run.open_steps:
        return
    files.remove(context.fresh_checkout)
    context.sandbox.clear_step()
    engine_home.clear_all(context.run_folder / sandboxing.ENGINE_HOMES)


def before_stopping(context: Context) -> None:
    """Leave nothing half made. Errors are ignored, since a run must always be able to stop."""
    end_processes(context)
    context.workspace.remove_unfinished()
    after_step(context)
    if not context.workspace.exists:
        with suppress(GitError):
            context.workspace.remove_link()
