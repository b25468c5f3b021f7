"""Cleans up between steps, and before a run stops."""

from contextlib import suppress

from loopd.runner.base.context import Context
from loopd.workspace import files, processes
from loopd.workspace.git import GitError


def end_processes(context: Context) -> None:
    """End any process that has outlived its step, and remove the locks of dead git processes."""
    processes.end_survivors(context.worktree.mark)
    with suppress(GitError):  # the repository is gone, which its next use will report
        context.worktree.clear_locks(context.branch.name)


def release_branch(context: Context, head: str) -> None:
    """Free the branch for the user. Errors are ignored, since a run must always be able to stop."""
    end_processes(context)
    with suppress(GitError):
        if context.worktree.exists:
            context.branch.release(head)
        elif not context.run.checked_out:
            # An incomplete worktree can break the user's `git fetch`.
            files.remove(context.worktree.git_dir)
