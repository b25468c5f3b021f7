"""The text of loopd's comment on an issue."""

import hashlib

from loopd.common.markdown import ITEM, fenced, paragraphs
from loopd.common.text import plain, shorten
from loopd.runner.forge import posts
from loopd.runner.forge.issue_claims import Claim
from loopd.statemachine import states
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

_TO_ANSWER = (
    "To answer, add a comment to this issue. loopd takes it from anyone who can write to the "
    "repository, or who is in its list `trusted`."
)


def has_question(row: RunRow) -> bool:
    return row.state == states.BLOCKED and row.reason == "needs_input"


def digest(home: Home, row: RunRow) -> str:
    """Return a value that changes whenever the comment has to, also for a repeated question."""
    parts = [Claim.of(row).key, text(home, row), str(row.seq) if has_question(row) else ""]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def text(home: Home, row: RunRow) -> str:
    """Return what the comment says of a run. It is not masked yet."""
    run = f"loopd run `{row.id}`"
    pull = f"Its pull request is {row.pr_url}" if row.pr_url else None
    detail = shorten(posts.without_folders(home, row.id, row.repo, plain(row.detail)), ITEM)
    if has_question(row):
        question = "\n".join(f"> {line}" for line in detail.splitlines())
        how = f"It takes no answer here, since {row.withdrawal}." if row.withdrawal else _TO_ANSWER
        return paragraphs([f"{run} has a question:", question, how, pull])
    if row.state == states.BLOCKED:
        how = f"`loopd status {row.id}` says how to continue."
        return paragraphs([f"{run} is blocked ({row.reason}):", fenced(detail), how, pull])
    if row.state == states.DONE:
        note = posts.without_folders(home, row.id, row.repo, row.pr_note or "")
        return paragraphs([f"{run} is done. {_result(row)}", note])
    return paragraphs([f"{run} {_progress(row)}", pull])


def _result(row: RunRow) -> str:
    if not row.pr_url:
        return f"The change is on the branch `{row.branch}`."
    if row.pr_state in ("merged", "closed"):
        return f"Its pull request was {row.pr_state}: {row.pr_url}"
    return f"Its pull request is {row.pr_url}"


def _progress(row: RunRow) -> str:
    why = f", since {row.withdrawal}" if row.withdrawal else ""
    if row.state == states.CANCELLED:
        return f"was cancelled{'' if row.phase else why}."
    if row.state == states.PAUSED:
        return f"is paused{why}. `loopd resume {row.id}` continues it."
    if row.status == states.QUEUED and not row.owned:
        return "is queued."
    return "is at work on this issue."
