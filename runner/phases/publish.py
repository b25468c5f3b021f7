"""`git`: checks that the branch is what was judged, describes it, and publishes it."""

from loopd.runner.base import commit_messages
from loopd.runner.base.context import Context, Launch
from loopd.runner.forge import replies
from loopd.runner.git import change_summary, changes, publish, screening, squash
from loopd.runner.git.pulls import PublishError
from loopd.runner.prompts import exchange
from loopd.runner.prompts.pull_request import describe
from loopd.statemachine import guards
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import PhaseCompleted, StepEnded, StepFailed
from loopd.statemachine.kinds import StopReason
from loopd.statemachine.results import Delivered, Work
from loopd.statemachine.table import next_state
from loopd.workspace import diffs, files
from loopd.workspace.git import GitError, GitStopped
from loopd.workspace.remotes import RemoteUnavailable
from loopd.workspace.steps import Exit


def build(context: Context) -> Launch:
    return Launch(context.intent())


def conclude(context: Context, exit: Exit) -> StepEnded:
    run, progress = context.run, context.run.progress
    status = changes.take(context)
    ours = status.head == progress.head or status.head == squash.existing_commit(context)
    judged = ours and not status.dirty
    # Nothing leaves the machine that could not be `done`.
    if not (judged and guards.proven(run, PhaseCompleted(result=Delivered(tree=progress.tree)))):
        return _not_delivered(context, is_untouched=judged)
    head = status.head
    try:
        if head == progress.head and _is_to_be_squashed(context):
            head = squash.squash(context)
        _move_users_branch(context, head)
        event: StepEnded = PhaseCompleted(result=_deliver(context, head))
    except GitStopped:
        raise
    except GitError as error:
        reason: StopReason = "git_failed" if context.config.publish == "none" else "publish_failed"
        if isinstance(error, screening.UnsafeCommit):
            reason = "unsafe_commit"
        remedy = error.remedy if isinstance(error, PublishError) else ""
        stop = Stop(reason=reason, detail=str(error), remedy=remedy)
        event = StepFailed(stop=stop, transient=isinstance(error, RemoteUnavailable))
    if head == progress.head:
        return event
    return event.replace(work=Work(head=head, tree=progress.tree, protected=progress.protected))


def _not_delivered(context: Context, *, is_untouched: bool) -> StepEnded:
    """Return the event that sends the run back to what it lacks. It must not come here for ever."""
    run, event = context.run, PhaseCompleted(result=Delivered(tree=None))
    if not (is_untouched and next_state(run, event) == run.state) or run.progress.rebase_onto:
        return event
    detail = "the run lacks evidence for `done`, and no phase is left that would give it"
    return StepFailed(stop=Stop(reason="fault", detail=detail, remedy="--from address"))


def _move_users_branch(context: Context, head: str) -> None:
    """Make sure that the user's copy of the branch is at the commit, or raise."""
    branch = context.branch
    branch.advance(context.run.progress.head, head)
    if not branch.is_at(head):
        branch.refuse_if_checked_out_elsewhere()
        raise GitError(f"the branch {branch.name} is being changed. Finish that, then resume.")


def _is_to_be_squashed(context: Context) -> bool:
    fresh = context.config.squash and not (
        context.run.delivered or context.run.progress.integration or context.run.created.adoption
    )
    return fresh and publish.remote_tip(context) is None


def _deliver(context: Context, head: str) -> Delivered:
    """Write the pull request's description, and publish the commit if the config says so."""
    workspace = context.workspace
    run = context.run.replace(progress=context.run.progress.replace(head=head))
    tree = run.progress.tree  # a squash keeps it
    diff = diffs.save(
        workspace.repository_git, run.created.base, tree, context.step_folder / exchange.DIFF
    )
    changed = diffs.read(diff)
    git = workspace.repository_git
    change = change_summary.summarize(git, run, tree, changed)
    text = context.secrets.mask(describe(context.home, git, run, changed, change.weakened))
    result = Delivered(
        tree=tree,
        description=str(files.write(context.step_folder / "pull-request.md", text)),
        binaries=change.binaries,
        change=change,
    )
    # The last gate and approval come after the last commit, so this anchors them in git too.
    message = commit_messages.with_trailers(context, "Ready")
    anchor = context.git("commit-tree", "--no-gpg-sign", "-p", head, tree, stdin=message)
    workspace.save_ref(f"step-{context.step_number}", anchor)
    if context.config.publish == "none":
        return result
    url = publish.publish(context, head, text)
    comments = replies.post(context, url, head) if url else ()
    return result.replace(pr_url=url, pushed=head, comments=comments)
