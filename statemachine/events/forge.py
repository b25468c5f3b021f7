"""The events of feedback and pull requests. Each docstring's first line goes into the manual."""

from loopd.statemachine.events import Event, RunBlocked, RunResumed
from loopd.statemachine.forge_parts import Feedback, FollowUp, PullStatus


class PullRequestRead(Event):
    """The forge says something new of the pull request's state, checks or reviews."""

    type = "pull_request_read"
    status: PullStatus


class PullRequestChanged(Event):
    """loopd has taken the pull request out of draft, or has moved, closed or commented on it."""

    type = "pull_request_changed"
    is_ready: bool = False
    base: str | None = None
    landed_with: str | None = None
    """It is closed, since its base has its work through this integration."""
    keys: tuple[str, ...] = ()
    """Identify what is not to be done again, and the comment."""


class FollowUpQueued(RunResumed):
    """The run is reopened for comments, failed checks, a conflict or pushed commits."""

    type = "follow_up_queued"
    follow_up: FollowUp


class FollowUpLimitHit(RunBlocked):
    """Another follow-up is due after `max_follow_ups` in a row. A resume starts it."""

    type = "follow_up_limit_hit"
    follow_up: FollowUp


class FollowUpDropped(Event):
    """A follow-up that has not begun is no longer needed, so the run is done again."""

    type = "follow_up_dropped"


class ChangesRequested(RunResumed):
    """The run is resumed with the user's comments on its change, from `--comment` or `loopd ui`."""

    type = "changes_requested"
    feedback: Feedback


ForgeEvent = (
    PullRequestRead | PullRequestChanged | FollowUpQueued | FollowUpLimitHit | FollowUpDropped
)
