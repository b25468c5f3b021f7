"""What the driver clears away between steps, and before a run rests."""

from contextlib import suppress

from loopd.runner.base.context import Context
from loopd.workspace import files, processes
from loopd.workspace.git import GitError


def end_processes(context: Context) -> None:
    """Nothing outlives its step, and the locks of dead git processes go with them."""
    processes.end_survivors(context.worktree.mark)
    with suppress(GitError):  # the repository is gone, which its next use will report
        context.worktree.clear_locks(context.branch.name)


def release_branch(context: Context, head: str) -> None:
    """Free the branch for the user. A run must be able to rest even if that fails."""
    end_processes(context)
    with suppress(GitError):
        if context.worktree.exists:
            context.branch.release(head)
        elif not context.run.checked_out:  # half made, which can break the user's `git fetch`
            files.remove(context.worktree.git_dir)
