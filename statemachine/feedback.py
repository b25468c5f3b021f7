"""Follows the feedback on a run's change: each comment's number, and its answer."""

import re
from dataclasses import dataclass
from itertools import pairwise

from loopd.common.text import count, listing
from loopd.statemachine.forge_parts import Feedback, FollowUp, ReviewComment
from loopd.statemachine.progress import Progress
from loopd.statemachine.results import Coded

# The start of an answer. A sentence such as "C1 covers this" is none.
_START = re.compile(
    r"""
    ^[^\w\n]{0,12} (?:\d{1,3}[.)]\ +\W{0,4})? _{0,2} (?:[Cc]omment\ )?
    (?P<labels> C\d+ (?: (?:,?\ and\ |,\ ?|\ ?[/&-]\ ?|\ to\ ) C\d+ )* )
    (?: ,\ from\ \S+ (?:,\ on\ \S+)? | \ \([^)\n]*\) )?  # as in the prompt's heading
    [*_`\]]*
    (?: \ *[:.)|\u2013\u2014] [*_`]*(?=\s) | \ *[:\u2013\u2014] | \ -\ | \ *$ | \ (?=[A-Z]) )
    """,
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class NumberedComment:
    label: str
    comment: ReviewComment
    answer: str | None
    is_delivered: bool
    """The run has been done since. On a forge, the work is pushed and the answer posted."""


def numbered(progress: Progress) -> list[NumberedComment]:
    """Return all the comments that the run has been given, oldest first."""
    found: list[NumberedComment] = []
    for index, feedback in enumerate(progress.feedback):
        general, *parts = _START.split(feedback.answer or "")
        answers = list(zip(parts[::2], parts[1::2], strict=True))
        for comment in feedback.comments:
            number = len(found) + 1
            own = (text for labels, text in reversed(answers) if _includes(labels, number))
            answer = next(own, general).strip()
            is_delivered = index < progress.feedback_delivered
            found.append(NumberedComment(f"C{number}", comment, answer or None, is_delivered))
    return found


def split_answers(replies: str) -> list[str]:
    """Cut a coder's replies before each answer. Joined, the parts are the text again."""
    starts = (match.start() for match in _START.finditer(replies))
    return [replies[start:end] for start, end in pairwise((0, *starts, len(replies)))]


def place(comment: ReviewComment) -> str:
    """Return where a comment is, as in "app.py:3-5", or "" if it is on the whole change."""
    lines = "-".join(str(line) for line in (comment.start_line, comment.line) if line)
    return f"{comment.path}:{lines}" if comment.path and lines else comment.path or ""


def with_place(comment: ReviewComment) -> str:
    return f"A comment on {place(comment) or 'the whole change'}: {comment.body}"


def _includes(labels: str, number: int) -> bool:
    """Return whether labels such as "C1, C3 to C5" name the comment with this number."""
    spans = re.findall(r"C(\d{1,6})(?:(?: ?- ?| to )C(\d{1,6}))?", labels)
    return any(int(first) <= number <= int(last or first) for first, last in spans)


def answered(progress: Progress, result: Coded, given: int | None = None) -> Progress:
    """Return the progress with the coder's answers, of which a later one replaces an earlier.

    Its summary stands in for any that it has not written. It has seen only the first `given`
    items of the feedback, so what has come during its step stays open.
    """
    feedback, first = list(progress.feedback), _START.search(result.replies)
    replies = result.replies[first.start() :] if first else result.replies  # without any heading
    for index in range(progress.feedback_delivered, len(feedback[:given])):
        earlier = feedback[index].answer
        if earlier is None and not first:
            answer = replies or result.summary
        else:
            answer = f"{result.summary if earlier is None else earlier}\n{replies}"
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
