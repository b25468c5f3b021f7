"""Asks the repository's `commit-msg` hook which of several messages it accepts."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from loopd.runner.base.context import Context
from loopd.workspace import files
from loopd.workspace.git import GitTimeout


def first_accepted(context: Context, messages: Sequence[str]) -> str:
    """Return the first message that the hook accepts, or else the first of all.

    A hook that refuses them all, or that hangs, is left for `git commit` to report.
    """
    worktree = context.worktree
    # The question fails if hooks are switched off with core.hooksPath=/dev/null.
    hook = worktree.git.ask("rev-parse", "--path-format=absolute", "--git-path", "hooks/commit-msg")
    if not (hook and os.access(hook, os.X_OK)):
        return messages[0]
    deadline = time.monotonic() + context.commit_timeout
    with worktree.scratch_index() as git, suppress(GitTimeout):
        # The hook must see the work as staged, or pre-commit would stash it while the hook runs.
        git.attempt("add", "--all", "--ignore-errors")
        for message in messages:
            file = files.write(worktree.git_dir / "COMMIT_EDITMSG", message)
            seconds_left = max(deadline - time.monotonic(), 0)
            limited = replace(git, timeout=seconds_left, give_up=worktree.give_up)
            # Through a shell, since git also runs a hook that has no #! line.
            command = ["/bin/sh", "-c", '"$0" "$1"', hook, str(file)]
            result = limited.with_env(GIT_EDITOR=":").run_program("commit-msg", command)
            if result.code == 0:
                return message
    return messages[0]
