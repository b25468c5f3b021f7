"""Turns an issue into a task, and decides whether a stranger's text may become one."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from loopd.common.markdown import paragraphs
from loopd.common.text import one_line, plain
from loopd.runner.forge import posts
from loopd.runner.forge.trust import Trust
from loopd.workspace.forges.code_spans import offsets_in_code
from loopd.workspace.forges.model import Comment, Issue, IssueChange

# A forge shows neither an HTML comment, nor a link definition that is written as a comment.
_DEFINITION = r"^ {0,3}\[(?=[^\]\n]+\]: *(?:#\s|<>|//\s))"
_HIDDEN_START = re.compile(f"<!--|{_DEFINITION}", re.M)
_HIDDEN = re.compile(rf"<!--.*?(?:-->|\Z)|{_DEFINITION}[^\n]*", re.S | re.M)
_JOINERS = "\u200c\u200d"  # some scripts need them


def task_of(issue: Issue, comments: Iterable[Comment], trust: Trust, *, by_stranger: bool) -> str:
    """Return the task: the issue's text, and then the trusted comments."""
    said = [
        f"## Comment by {comment.author.login}\n\n{_with_line_feeds(comment.body)}"
        for comment in trusted_comments(comments, trust)
    ]
    return paragraphs([text_of(issue.title, issue.body, by_stranger=by_stranger), *said])


def text_of(title: str, body: str, *, by_stranger: bool) -> str:
    """Return a task's start. It opens with a heading, so no part of it can be front matter."""
    body = _with_line_feeds(body)
    if by_stranger:
        # The markup goes first, since an invisible character can keep a line from being code.
        title, body = _printed(title), _printed(_without_hidden_markup(body))
    return paragraphs([f"# {one_line(plain(title), 1000)}", body.rstrip()])


def trusted_comments(comments: Iterable[Comment], trust: Trust) -> list[Comment]:
    """Return what trusted accounts have said. loopd may post as one, so its own are left out."""
    return [
        comment
        for comment in comments
        if comment.body.strip() and not posts.marker_of(comment) and comment.author in trust
    ]


def is_by_stranger(issue: Issue, changes: Iterable[IssueChange], trust: Trust) -> bool:
    """Return whether someone who is not trusted has written or edited the issue."""
    editors = (change.by for change in changes if change.label is None)
    return any(writer not in trust for writer in (issue.author, *editors))


def last_labelling(changes: Sequence[IssueChange], label: str) -> IssueChange | None:
    same = (change for change in reversed(changes) if (change.label or "").lower() == label.lower())
    return next(same, None)


def why_not_approved(changes: Sequence[IssueChange], label: str, trust: Trust) -> str | None:
    """Return why the label does not vouch for a stranger's text.

    Read the changes after the text, or an edit between the two would go unnoticed.
    """
    labelling = last_labelling(changes, label)
    if labelling is None or labelling.by.is_bot or labelling.by not in trust:
        return "a stranger wrote it, and no trusted person has labelled it"
    # Times are whole seconds, so an edit in the label's own second may have come after it.
    later_edits = (each for each in changes if each.label is None and each.at >= labelling.at)
    if any(edit.by not in trust for edit in later_edits):
        return "a stranger may have edited it since it was labelled. Read it, and label it again"
    return None


def _with_line_feeds(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def _printed(text: str) -> str:
    """Return the text without the characters that a page does not show, and a model reads."""
    return "".join(c for c in plain(text) if c in _JOINERS or unicodedata.category(c) != "Cf")


def _without_hidden_markup(markdown: str) -> str:
    """Remove what is hidden on the issue's page. In code, the same markup is shown."""
    in_code = offsets_in_code(markdown, _HIDDEN_START)
    kept: list[str] = []
    copied = position = 0
    while True:
        found = _HIDDEN.search(markdown, position)
        if found is None:
            return "".join([*kept, markdown[copied:]])
        if found.start() in in_code:
            position = found.start() + 1
        else:
            kept.append(markdown[copied : found.start()])
            copied = position = found.end()
