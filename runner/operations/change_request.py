"""Checks the user's comments on a run's change, and turns them into feedback for its coder."""

import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from loopd.common.errors import InputError
from loopd.common.markdown import SECTION
from loopd.common.text import one_line
from loopd.queries import branch_status
from loopd.queries.changes import Changes
from loopd.runner.base.context import Context
from loopd.runner.git import excerpts
from loopd.runner.git.excerpts import DiffPlace
from loopd.statemachine.forge_parts import Feedback, ReviewComment
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.statemachine.states import CANCELLED
from loopd.storage import run_queries
from loopd.storage.journal import user

MAX_COMMENTS = 200
MAX_COMMENT_LENGTH = SECTION
_PLACE = re.compile(r"(?P<path>.*?)(?::(?P<first>\d{1,9})(?:-(?P<last>\d{1,9}))?)?", re.DOTALL)


@dataclass(frozen=True)
class DraftComment(DiffPlace):
    """A comment that is not sent yet. Without `base` and `commit`, it is on the run's diff."""

    body: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """A run takes each id only once, so a request may be repeated."""
    code: str | None = None
    """Its lines, if the caller has read them from a store that the run does not have."""

    @classmethod
    def at(cls, place: str, body: str) -> Self:
        """Return a comment on FILE, FILE:LINE, FILE:FIRST-LAST, or with "." on the whole change."""
        if place == ".":
            return cls(body)
        if not place.strip():
            raise InputError('a comment needs a place: FILE, FILE:LINE, or "." for the whole.')
        match = _PLACE.fullmatch(place.removeprefix("./"))
        assert match is not None
        first, last = (int(number) if number else None for number in match.group("first", "last"))
        if last is None:
            return cls(body, path=match["path"], line=first)
        return cls(body, path=match["path"], start_line=first, line=last)

    @property
    def place(self) -> str:
        if self.path is None:
            return "the whole change"
        lines = "-".join(str(line) for line in (self.start_line, self.line) if line is not None)
        return one_line(f"{self.path}:{lines}" if lines else self.path, 300)


def unsent(run: Run, drafts: Sequence[DraftComment]) -> list[DraftComment]:
    sent = {comment.id for each in run.progress.feedback for comment in each.comments}
    return [draft for draft in drafts if draft.id not in sent]


def why_refused(run: Run, *, is_merged: bool) -> str | None:
    """Return why the run takes no comments, and what to do instead."""
    if run.state == CANCELLED:
        return (
            f"run {run.id} is cancelled. To go on from its work, use "
            f'`loopd fork {run.id} --at {run.seq} --message "..."`.'
        )
    if run.pipeline.product == "plan":
        return f"run {run.id} makes a plan, and has no change to comment on. Send it a message."
    if not run.pipeline.has_branch:
        return f"run {run.id} is a review, and has no coder. Start a run for the change."
    if run.progress.newest == run.created.base:
        return f"run {run.id} has no change to comment on yet. Send it a message."
    if is_merged:
        return f"the change of run {run.id} is merged. Start a new run for what is left to do."
    return None


def to_feedback(context: Context, drafts: Sequence[DraftComment]) -> Feedback:
    """Return the comments with their code from git, masked, or raise an `InputError`."""
    home, run = context.home, context.run
    view = branch_status.detailed_view(home, run_queries.find(home, run.id))
    refusal = why_refused(run, is_merged=view.is_merged)
    if refusal:
        raise InputError(refusal)
    if len(drafts) > MAX_COMMENTS:
        raise InputError(f"one request takes at most {MAX_COMMENTS} comments. Join some of them.")
    if len(unsent(run, drafts)) < len(drafts):
        raise InputError("some of these comments have been sent already.")
    is_on_files = any(draft.path is not None for draft in drafts)
    changes = Changes.of(home, run, context.secrets) if is_on_files else None
    comments = []
    for draft in drafts:
        try:
            comments.append(_comment(run, draft, changes))
        except InputError as error:
            place = context.secrets.mask(draft.place)
            raise InputError(f"the comment on {place} cannot be sent: {error}") from None
    return Feedback(comments=tuple(comments), head=run.progress.newest).masked(context.secrets)


def _comment(run: Run, draft: DraftComment, changes: Changes | None) -> ReviewComment:
    # PostgreSQL's text cannot contain a NUL.
    body = storable(draft.body).replace("\0", "").replace("\r\n", "\n").strip("\n").rstrip()
    if not body:
        raise InputError("it is empty. Say what should change.")
    if len(body) > MAX_COMMENT_LENGTH:
        raise InputError(f"it has more than {MAX_COMMENT_LENGTH:,} characters. Shorten it.")
    comment = ReviewComment(
        id=draft.id,
        author=user(),
        body=body,
        is_local=True,
        base=run.created.base,
        commit=run.progress.newest,
    )
    if draft.path is None or changes is None:
        return comment
    # New lines need no old side, and that of a narrowed diff may never have been stored.
    has_base = draft.base and (draft.side == "old" or excerpts.exists(changes, draft.base))
    draft = replace(
        draft, base=draft.base if has_base else comment.base, commit=draft.commit or comment.commit
    )
    return comment.replace(
        path=draft.path,
        line=draft.line,
        start_line=None if draft.start_line == draft.line else draft.start_line,
        side=draft.side,
        base=draft.base,
        commit=draft.commit,
        code=excerpts.read(changes, draft) if draft.code is None else draft.code,
    )
