"""Runs the user's `pre-push` hook in the workspace.

The push itself starts in the user's repository, which has their login. There the hook would test
their own files, and not those of the branch.
"""

from dataclasses import replace

from loopd.runner.base.context import Context
from loopd.workspace.git import GitError, without_logins


def run_hook(context: Context, head: str, remote_tip: str | None) -> None:
    """Raise if the hook refuses to move the remote's branch from `remote_tip` to `head`."""
    workspace, remote, ref = context.workspace, context.config.remote, context.branch.ref
    workspace.settings.restore()
    hook = workspace.hook("pre-push")
    if hook is None:
        return
    url = without_logins(workspace.repository_git("remote", "get-url", "--push", "--", remote))
    git = replace(workspace.git, timeout=context.commit_timeout, give_up=workspace.give_up)
    git = git.with_env(GIT_LFS_SKIP_PUSH="1")  # loopd pushes those files itself
    update = (
        f"{ref} {head} refs/heads/{context.run.remote_branch} {remote_tip or '0' * len(head)}\n"
    )
    result = git.run_hook(hook, remote, url, stdin=update)
    if result.code != 0:
        said = "\n".join(filter(None, (result.out, result.err)))
        raise GitError(f"The pre-push hook said:\n{said[-8000:] or '(nothing)'}")
