"""Describes the events of a pull request in a few words."""

from loopd.cli.terminal import formatting
from loopd.queries.run_view import PullView
from loopd.statemachine import feedback
from loopd.statemachine.events.forge import (
    FollowUpDropped,
    FollowUpLimitHit,
    FollowUpQueued,
    ForgeEvent,
    PullRequestChanged,
    PullRequestRead,
)


def describe(event: ForgeEvent) -> str:
    match event:
        case PullRequestRead(status=status):
            pull = PullView(status.state, status.checks, status.review)
            return formatting.pull_summary(pull, status.note)
        case PullRequestChanged(is_ready=True):
            return "its checks have passed, so the pull request is no draft any more"
        case PullRequestChanged():
            if event.landed_with:
                return f"closed the pull request, since {event.landed_with} has landed with it"
            if event.base:
                return f"the pull request is now for {event.base}"
            return "said on the pull request what is left to a person"
        case FollowUpQueued():
            return f"reopened for {feedback.describe(event.follow_up)}"
        case FollowUpLimitHit():
            return event.stop.detail
        case FollowUpDropped():
            return "the follow-up is not needed any more"
