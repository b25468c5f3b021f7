"""Takes in the commits that other people have pushed to a run's branch."""

from contextlib import suppress

from loopd.runner.base.context import Context
from loopd.runner.git import base, remote_branch
from loopd.statemachine.events.merges import BranchFetched
from loopd.workspace import remotes
from loopd.workspace.git import GitError, GitStopped


def fetch(context: Context) -> str | None:
    """Fetch the run's branch, and return its commit on the remote if the journal has another.

    A branch that only has the same name, and none of the run's commits, does not count.
    """
    run, git, remote = context.run, context.git, context.config.remote
    if not (_may_be_there(context) and remotes.exists(git, remote)):
        return None
    known = run.remote_tips.get(run.remote_branch)
    if remote_branch.tip(context) in (None, known):
        return None
    fetched = remote_branch.fetch(context)
    if fetched is None or fetched == known:
        return None
    shared = git.ask("merge-base", fetched, run.progress.head)
    is_the_runs = known or (shared and not git.is_ancestor(shared, run.created.base))
    return fetched if is_the_runs else None


def has_new_commits(context: Context) -> bool:
    tip = fetch(context)
    return tip is not None and not _is_taken_in(context, tip)


def take_in(context: Context) -> BranchFetched | None:
    """Move the local branch to the remote's commits, or have them merged, and return the event.

    A remote that fails is asked again before the next push. A rebase cannot wait for that, since
    it leaves the branch behind.
    """
    try:
        tip = fetch(context)
    except GitError as error:
        if isinstance(error, GitStopped) or context.run.progress.rebase_onto:
            raise
        return None
    if tip is None:
        return None
    if _is_taken_in(context, tip):
        return BranchFetched(commit=tip)
    with suppress(GitError):  # they may have merged a base that is not here yet
        base.fetch_trunk(context)
    is_followed = _follow(context, tip)
    if is_followed or not _has_dropped_commits(context, tip):
        return BranchFetched(commit=tip, is_to_be_merged=not is_followed)
    run = context.run
    if run.progress.rebase_onto:
        return BranchFetched(commit=tip)
    raise GitError(
        f"{run.remote_branch} was force-pushed, and the repairs on {run.created.branch} build on "
        f"commits that it has dropped. Cancel this run with `loopd cancel {run.id}`, and start a "
        "new one. The repairs stay on that branch."
    )


def _is_taken_in(context: Context, tip: str) -> bool:
    is_known = context.git.is_ancestor(tip, context.run.progress.head)
    return is_known and not (_is_rewound(context, tip) or _has_dropped_commits(context, tip))


def _is_rewound(context: Context, tip: str) -> bool:
    """Return whether someone has dropped the last commits, which a follow-up would push again."""
    run = context.run
    is_all_pushed = run.progress.head == run.remote_tips.get(run.remote_branch)
    return context.config.follow and is_all_pushed and tip != run.progress.head and not run.adopted


def _has_dropped_commits(context: Context, tip: str) -> bool:
    """Return whether an adopted branch has lost commits that a push or a merge would bring back."""
    run, git = context.run, context.git
    known = run.remote_tips.get(run.remote_branch)
    if not (run.adopted and known):
        return False
    # A pull request's ref shows loopd's own push only after a delay.
    if run.adopted.pull_ref and run.delivered and git.is_ancestor(tip, known):
        return False
    shared = git.ask("merge-base", known, run.progress.head)
    return shared is not None and not git.is_ancestor(shared, tip)


def _may_be_there(context: Context) -> bool:
    run, config = context.run, context.config
    if not run.pipeline.has_branch:
        return False
    if run.remote_branch in run.remote_tips or (run.may_be_pushed and config.publish != "none"):
        return True
    by_hand = f"refs/remotes/{config.remote}/{run.remote_branch}"
    return context.workspace.repository_git.commit_of(by_hand) is not None


def _follow(context: Context, tip: str) -> bool:
    """Put the local branch at the remote's commit if that loses nothing. Return whether it is."""
    run, branch = context.run, context.branch
    progress = run.progress
    is_all_pushed = progress.head == run.remote_tips.get(run.remote_branch)
    if progress.has_unfinished_work or progress.merging:
        return False
    if not (is_all_pushed or context.git.is_ancestor(progress.head, tip)):
        return False
    if branch.create(progress.head) == progress.head:
        branch.advance(progress.head, tip)
    return branch.tip() == tip
