"""Chooses the comments on a pull request that a coder gets."""

from collections.abc import Collection, Sequence

from loopd.common.markdown import ITEM, SECTION
from loopd.common.redaction import Secrets
from loopd.common.text import shorten
from loopd.runner.forge import posts
from loopd.runner.forge.trust import Trust
from loopd.statemachine.forge_parts import ReviewComment
from loopd.statemachine.kinds import ReviewState
from loopd.workspace.forges.model import Comment

_CODE_LINES = 12


def key_of(comment_id: str) -> str:
    return f"comment:{comment_id}"


def new(comments: Sequence[Comment], handled: Collection[str], trust: Trust) -> list[Comment]:
    """Return the trusted comments that ask for something, and have not been acted on.

    loopd's own are among the handled ones. Its marker covers another run's, and one whose id is
    not journaled yet.
    """
    return [
        comment
        for comment in comments
        if key_of(comment.id) not in handled
        and comment.body.strip()
        and comment.verdict not in ("approved", "dismissed")
        and not (comment.is_resolved or posts.marker_of(comment))
        and comment.author in trust
    ]


def review_state(comments: Sequence[Comment], trust: Trust) -> ReviewState:
    """Return what the latest verdicts of the trusted reviewers come to."""
    latest = {comment.author: comment.verdict for comment in comments if comment.verdict}
    verdicts = {verdict for author, verdict in latest.items() if author in trust}
    if "changes_requested" in verdicts:
        return "changes_requested"
    return "approved" if "approved" in verdicts else "none"


def for_coder(
    comment: Comment, comments: Sequence[Comment], trust: Trust, secrets: Secrets
) -> ReviewComment:
    earlier = [
        f"{'loopd' if posts.marker_of(other) else other.author.login}: {other.body}"
        for other in comments[: comments.index(comment)]
        if comment.thread and other.thread == comment.thread and other.author in trust
    ]
    code = "\n".join(comment.code.splitlines()[-_CODE_LINES:])
    return ReviewComment(
        id=comment.id,
        author=comment.author.login,
        body=shorten(secrets.mask(comment.body.replace("\r\n", "\n").strip()), SECTION),
        url=comment.url,
        path=comment.path,
        line=comment.line,
        code=shorten(secrets.mask(code), ITEM),
        thread=comment.thread,
        earlier=shorten(secrets.mask("\n\n".join(earlier)), ITEM),
    )
