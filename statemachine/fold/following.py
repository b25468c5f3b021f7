"""The fold's part for following a pull request, and for the user's own comments."""

from loopd.statemachine.events import RunResumed
from loopd.statemachine.events.forge import (
    ChangesRequested,
    FollowUpDropped,
    FollowUpLimitHit,
    FollowUpQueued,
    ForgeEvent,
    PullRequestChanged,
    PullRequestRead,
)
from loopd.statemachine.fold.resume import resumed
from loopd.statemachine.forge_parts import FollowUp, PullStatus
from loopd.statemachine.results import Delivered
from loopd.statemachine.run import Run
from loopd.statemachine.states import BLOCKED, DONE


def apply(run: Run, event: ForgeEvent) -> Run:
    match event:
        case PullRequestRead():
            return run.replace(pr=event.status)
        case PullRequestChanged():
            return run.replace(following=run.following.having_handled(event.keys))
        case FollowUpQueued():
            return _begun(resumed(_with_way_back(run), event), event.follow_up)
        case FollowUpLimitHit():
            run = _with_way_back(run)
            following = run.following.replace(postponed=event.follow_up)
            return run.replace(following=following, stop=event.stop)
        case FollowUpDropped():
            if run.following.when_done is None:
                return run
            progress, following = run.following.when_done
            return run.replace(progress=progress, following=following)


def started(run: Run) -> Run:
    """Note that the run has left the queue, so that its follow-up can no longer be dropped."""
    return run.replace(following=run.following.replace(when_done=None))


def resumed_plainly(run: Run, event: RunResumed) -> Run:
    """Apply a resume that is no follow-up. A person's starts their count anew."""
    following = run.following.replace(when_done=None)
    if run.state in (BLOCKED, DONE) and run.stop.reason != "login":
        following = following.replace(count=0)
    run = resumed(run.replace(following=following), event)
    if following.postponed:
        run = _begun(run, following.postponed)
    if not isinstance(event, ChangesRequested):
        return run
    progress = run.progress.replace(feedback=(*run.progress.feedback, event.feedback))
    return run.replace(progress=progress, following=run.following.replace(count=0))


def delivered(run: Run, result: Delivered) -> Run:
    """Note that the run's work is delivered, and with it the answers to its comments."""
    if result.tree is None:
        return run
    answered = len(run.progress.feedback) - len(run.progress.open_feedback)
    progress = run.progress.replace(feedback_delivered=answered)
    following = run.following.having_handled(result.comments).replace(is_under_way=False)
    run = run.replace(progress=progress, following=following)
    if not result.pr_url:
        return run
    review = run.pr.review if run.pr and run.pr_url == result.pr_url else None
    return run.replace(pr_url=result.pr_url, pr=PullStatus(review=review))


def _with_way_back(run: Run) -> Run:
    if run.state != DONE:
        return run
    return run.replace(following=run.following.replace(when_done=(run.progress, run.following)))


def _begun(run: Run, follow_up: FollowUp) -> Run:
    progress, following = run.progress, run.following
    if follow_up.feedback:
        progress = progress.replace(feedback=(*progress.feedback, follow_up.feedback))
    if follow_up.update and not progress.integration:  # that looks at its base on every resume
        progress = progress.replace(wants_update=True)
    following = following.having_handled(follow_up.keys).replace(
        count=0 if follow_up.is_from_a_person else following.count + 1,
        postponed=None,
        is_under_way=True,
    )
    return run.replace(progress=progress, following=following)
