"""Follows the feedback on a run's pull request: each comment's number, and its answer."""

import re
from dataclasses import dataclass

from loopd.common.text import count, listing
from loopd.statemachine.forge_parts import Feedback, FollowUp, ReviewComment
from loopd.statemachine.progress import Progress
from loopd.statemachine.results import Coded

_LABEL = re.compile(r"^[^\w\n]{0,12}(?:\d{1,3}[.)] +\W{0,4})?(C\d+)\b", re.MULTILINE)


@dataclass(frozen=True)
class NumberedComment:
    label: str
    comment: ReviewComment
    answer: str | None
    is_delivered: bool
    """The work for it has been pushed, and its answer posted."""


def numbered(progress: Progress) -> list[NumberedComment]:
    """Return all the comments that the run has been given, oldest first."""
    found: list[NumberedComment] = []
    for index, feedback in enumerate(progress.feedback):
        general, *parts = _LABEL.split(feedback.answer or "")
        answers = dict(zip(parts[::2], parts[1::2], strict=True))
        for comment in feedback.comments:
            label = f"C{len(found) + 1}"
            answer = answers.get(label, general).strip().lstrip("*_`):.-\u2013\u2014 \n")
            is_delivered = index < progress.feedback_delivered
            found.append(NumberedComment(label, comment, answer or None, is_delivered))
    return found


def answered(progress: Progress, result: Coded) -> Progress:
    """Return the progress with the coder's answers, of which a later one replaces an earlier.

    Its summary stands in for any that it has not written.
    """
    feedback = list(progress.feedback)
    for index in range(progress.feedback_delivered, len(feedback)):
        earlier = feedback[index].answer
        if earlier is None and not _LABEL.match(result.replies):
            answer = result.replies or result.summary
        else:
            answer = f"{result.summary if earlier is None else earlier}\n{result.replies}"
        feedback[index] = feedback[index].replace(answer=answer)
    return progress.replace(feedback=tuple(feedback))


def describe(follow_up: FollowUp) -> str:
    """Return what a follow-up is for, in a few words."""
    feedback = follow_up.feedback or Feedback()
    authors = list(dict.fromkeys(comment.author for comment in feedback.comments))
    names = [check.name for check in feedback.checks]
    parts = [
        follow_up.pushed and f"the pushed commit {follow_up.pushed[:10]}",
        authors and f"{count(len(feedback.comments), 'comment')} from {listing(authors)}",
        names and f"{count(len(names), 'failed check')} ({listing(names)})",
        follow_up.update and "an update from its base",
    ]
    return "; ".join(part for part in parts if isinstance(part, str))
