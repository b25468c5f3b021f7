"""Finds, fetches and pushes a run's branch on the remote, or in the fork that has it."""

from loopd.runner.base.context import Context
from loopd.runner.git import upstream
from loopd.workspace import remotes


def tip(context: Context) -> str | None:
    remote, ref = _source(context)
    return remotes.refs(context.git, remote, ref).get(ref)


def fetch(context: Context) -> str | None:
    """Fetch the branch into one of the run's refs, and return its commit if it is there."""
    remote, ref = _source(context)
    return remotes.fetch_ref(context.git, remote, ref, context.workspace.ref("pushed"))


def destination(context: Context) -> str | None:
    """Return the remote or the URL to push to, or None if the pull request's fork is deleted."""
    adopted, remote = context.run.adopted, context.config.remote
    if not (adopted and adopted.pull_ref):
        return remote
    return adopted.fork and upstream.beside(context.git, remote, adopted.fork)


def _source(context: Context) -> tuple[str, str]:
    """Return where to read the branch. One in a fork is read through its pull request."""
    adopted, remote = context.run.adopted, context.config.remote
    if not (adopted and adopted.pull_ref):
        return remote, f"refs/heads/{context.run.remote_branch}"
    if adopted.upstream:
        remote = upstream.beside(context.git, remote, adopted.upstream)
    return remote, adopted.pull_ref
