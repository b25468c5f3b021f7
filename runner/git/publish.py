"""Pushes the approved commit, and maintains one pull request for it.

Each effect first checks whether it has already happened, so all of this can be repeated after a
crash.
"""

import shlex
from dataclasses import replace

from loopd.runner.base.context import Context
from loopd.runner.git import pre_push, pulls, pushed, remote_branch, screening
from loopd.runner.git.pulls import PublishError
from loopd.runner.git.upstream import forge_of
from loopd.workspace import clones, remotes
from loopd.workspace.checkout import lfs
from loopd.workspace.forges import ForgeError
from loopd.workspace.git import GitError, GitStopped
from loopd.workspace.remotes import RemoteUnavailable

_ASK_FOR_ACCESS = "Ask the pull request's author to allow edits by maintainers, and resume."


def remote_tip(context: Context) -> str | None:
    """Return the commit of the run's branch on the remote, if the run has been published."""
    return None if context.config.publish == "none" else remote_branch.tip(context)


def publish(context: Context, head: str, description: str) -> str | None:
    """Push the commit, and return the URL of its pull request if the config asks for one."""
    forge = forge_of(context.git, context.config)
    try:
        pull = pulls.existing(context, forge, head) if forge else None
        if pull is None or pull.state == "open":
            _push(context, head)
        return pulls.create_or_update(context, forge, pull, head, description) if forge else None
    except ForgeError as error:
        kind = RemoteUnavailable if isinstance(error, RemoteUnavailable) else PublishError
        raise kind(f"{error} The work is kept on its branch.") from None


def _push(context: Context, head: str) -> None:
    run = context.run
    branch = run.remote_branch
    tip = remote_tip(context)
    git = context.git
    if tip == head:
        return
    if tip and not (git.is_ancestor(tip, head) and _is_the_runs(context, tip)):
        raise PublishError(_why_diverged(context))
    remote = remote_branch.destination(context)
    if not remote:
        raise PublishError(
            f"the pull request has no branch to push to. {_instead_of_fork(context)}"
        )
    # Release 0.1.0 did not screen commits, and more secrets may be known by now.
    screening.refuse_if_unsafe(context, head, since=tip or run.created.base)
    git = replace(git, timeout=context.commit_timeout)
    is_in_a_fork = remote != context.config.remote
    try:
        pre_push.run_hook(context, head, tip)
        lfs.push(context.workspace.source, git, remote, head)
        fence = clones.Fence(git, run.id) if run.portable else None
        context.confirm()
        with_fence = [f"{head}:refs/heads/{branch}"] if fence and not is_in_a_fork else []
        if fence:
            fence.push(f"Run {run.id} pushes {head}", *with_fence)
        if not with_fence:
            remotes.push(git, remote, head, branch)
    except GitStopped:
        raise
    except RemoteUnavailable as error:
        raise RemoteUnavailable(f"the push has failed, and the work is kept. {error}") from None
    except GitError as error:
        advice = f"\n{_ASK_FOR_ACCESS} {_instead_of_fork(context)}" if is_in_a_fork else ""
        raise PublishError(f"the push was refused, and the work is kept. {error}{advice}") from None


def _is_the_runs(context: Context, tip: str) -> bool:
    """A branch that is only behind could be someone's trunk, and pushing there would be a merge."""
    run = context.run
    return bool(run.adopted) or not context.git.is_ancestor(tip, run.created.base)


def _instead_of_fork(context: Context) -> str:
    created = context.run.created
    return (
        f"The repairs are on your branch {created.branch}. To publish the whole change on a new "
        f"branch of {context.config.remote}, resume with --onto {shlex.quote(created.base_branch)}."
    )


def _why_diverged(context: Context) -> str:
    run, remote = context.run, context.config.remote
    branch = run.remote_branch
    start = f"{remote}/{branch} has other commits than this run, and loopd never forces a push."
    if pushed.fetch(context):
        return f"{start} Resume to take them in."
    pull = ["git", "-C", str(context.workspace.path), "pull", "--no-rebase", remote, branch]
    merge = f"{start} Merge them with `{shlex.join(pull)}` and resume"
    if run.pipeline.is_integration:
        return f"{merge}."
    return (
        f"{merge}, or continue on a new branch with --onto {shlex.quote(run.created.base_branch)}."
    )
