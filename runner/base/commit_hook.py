"""Asks the repository's `commit-msg` hook which of several messages it accepts."""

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
    workspace = context.workspace
    hook = workspace.hook("commit-msg")
    if hook is None:
        return messages[0]
    with workspace.scratch_index() as git, suppress(GitTimeout):
        # The hook must see the work as staged, or pre-commit would stash it while the hook runs.
        git.attempt("add", "--all", "--ignore-errors")
        for message in messages:
            file = files.write(workspace.git_dir.path / "COMMIT_EDITMSG", message)
            limited = replace(git, timeout=context.commit_timeout, give_up=workspace.give_up)
            result = limited.with_env(GIT_EDITOR=":").run_hook(hook, str(file))
            if result.code == 0:
                return message
    return messages[0]
