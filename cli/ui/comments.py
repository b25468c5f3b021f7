"""The form that sends the user's comments on a run's change as one request for changes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from loopd.cli.ui.diff import subject
from loopd.cli.ui.diff.model import path_of
from loopd.cli.ui.forms import Confirmation, Form
from loopd.cli.ui.rendering import TemplateContext
from loopd.cli.ui.routing import action_route
from loopd.common.errors import InputError
from loopd.common.text import count
from loopd.queries.changes import Changes
from loopd.queries.history import secrets_of
from loopd.queries.live import LiveRuns, RunHistory
from loopd.runner.git import excerpts
from loopd.runner.operations import change_request
from loopd.runner.operations.change_request import DraftComment
from loopd.scheduler.change_requests import request_changes, unsent_drafts
from loopd.statemachine import feedback
from loopd.statemachine.kinds import DiffSide
from loopd.statemachine.records import Record
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.rows import RunRow


class PostedDraft(Record):
    """A draft as comments.js sends it. Its path is percent-encoded, and it has no code."""

    id: Annotated[str, Field(pattern=r"^[0-9a-f-]{8,64}$")]
    body: str
    path: str | None = None
    line: int | None = None
    start_line: int | None = None
    side: DiffSide = "new"
    base: str = ""
    commit: str = ""
    range: str = ""
    """The key of the range that it was written in."""


def context(
    live_runs: LiveRuns, row: RunRow, history: RunHistory, params: Mapping[str, str]
) -> TemplateContext:
    assert history.run is not None
    comments = (each.comment for each in feedback.numbered(history.run.progress))
    return {
        "sent_comment_ids": [comment.id for comment in comments if comment.is_local],
        "why_no_comments": partial(change_request.why_refused, history.run),
        "max_comment_length": change_request.MAX_COMMENT_LENGTH,
    }


def send(database: Database, form: Form) -> Confirmation:
    row = run_queries.find(database.home, form.params["run"])
    drafts = _drafts(database, row, form)
    if unsent_drafts(database, row.id, drafts):  # a repeat is no error, though the run has moved on
        form.require_unchanged(row)
    request_changes(database, row.id, drafts, form.warn)
    sent = count(len(drafts), "comment")
    return Confirmation(f"The run is queued with {sent} for its coder.", runs=(row.id,))


def _drafts(database: Database, row: RunRow, form: Form) -> list[DraftComment]:
    if "drafts" not in form:  # no script has run, so there is only the comment on the whole
        body = form.text("whole")
        id = sha256(ascii((form.text("shown"), body)).encode()).hexdigest()[:32]
        return [DraftComment(body, id=id)] if body else []
    try:
        posted = TypeAdapter(list[PostedDraft]).validate_json(form.text("drafts"))
    except ValidationError:
        raise InputError("the comments cannot be read. Send them again from this page.") from None
    live_runs = LiveRuns(database)
    return [_draft(live_runs, row, each) for each in posted]


def _draft(live_runs: LiveRuns, row: RunRow, posted: PostedDraft) -> DraftComment:
    fields = posted.model_dump(exclude={"path", "range"})
    draft = DraftComment(path=posted.path and path_of(posted.path), **fields)
    if not (posted.range and draft.path and draft.side == "old"):
        return draft
    # After the base has moved, the old side of a narrowed range exists only while that is open.
    home, history = live_runs.database.home, live_runs.history(row)
    if history.run:
        changes = Changes.of(home, history.run, secrets_of(home, history.run))
        # If it is not there either, the operation says so, and names the comment.
        with suppress(InputError), subject.opened(changes, history, posted.range) as shown:
            return replace(draft, code=excerpts.read(shown.changes, draft))
    return draft


ROUTES = [action_route("/runs/{run}/changes", send, page="/runs/{run}")]
