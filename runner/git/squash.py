"""`squash = true`: replaces the run's commits with one that has the same tree."""

from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context
from loopd.workspace import merging


def existing_commit(context: Context) -> str | None:
    """Return the squashed commit if this step has already made it, perhaps before a crash."""
    return context.git.commit_of(f"refs/loopd/{context.run.id}/{_ref_name(context)}")


def squash(context: Context) -> str:
    """Squash the branch, and return its new tip. The old commits stay under the run's refs."""
    run = context.run
    git = context.git
    head = run.progress.head
    base = run.created.base
    commits = git.paths("log", "--reverse", "--format=%aN <%aE>%n%s", head, f"^{base}", "--")
    if len(commits) < 2:
        return head
    squashed = existing_commit(context)
    if not squashed:
        squashed = merging.commit(
            git, run.progress.tree, [base], commit_messages.for_squash(context, commits)
        )
        context.workspace.save_ref(_ref_name(context), squashed)
    context.workspace.git("update-ref", "-m", "loopd: squash", "HEAD", squashed, head)
    return squashed


def _ref_name(context: Context) -> str:
    return f"squash-{context.step_number}"
