"""The text of loopd's comments, and how it finds them again after a crash."""

import re
from collections.abc import Iterable
from pathlib import Path

from loopd.common.redaction import Secrets
from loopd.common.text import shorten
from loopd.runner.base.context import Context
from loopd.runner.forge.trust import Trust
from loopd.storage.home import Home
from loopd.workspace.forges import inert
from loopd.workspace.forges.model import Comment

MAX_COMMENT_CHARACTERS = 20_000
_MARKER = re.compile(r"<!-- loopd (?P<run>\w+) (?P<key>\S+) -->")


def compose(run_id: str, key: str, text: str, secrets: Secrets) -> str:
    """Return a comment's body. `key` is one word that tells it from the run's other comments."""
    body = inert.markdown(shorten(secrets.mask(text), MAX_COMMENT_CHARACTERS))
    return f"<!-- loopd {run_id} {key} -->\n{body}"


def quoted(context: Context, text: str) -> str:
    """Return an agent's or a program's words as a block quote, without this host's folders."""
    text = without_folders(context.home, context.run.id, str(context.repository.root), text)
    lines = shorten(context.secrets.mask(text), MAX_COMMENT_CHARACTERS // 2).splitlines()
    return "\n".join(f"> {line}".rstrip() for line in lines)


def without_folders(home: Home, run_id: str, repo: str, text: str) -> str:
    """Replace this host's folders, which mean nothing to a forge's readers."""
    names = {home.workspace(run_id): ".", home.root: "$LOOPD_HOME", repo: ".", Path.home(): "~"}
    for folder in sorted(names, key=lambda folder: -len(str(folder))):
        if str(folder).startswith("/") and str(folder) != "/":
            text = re.sub(rf"{re.escape(str(folder))}(?![\w-])", names[folder], text)
    return text


def marker_of(comment: Comment) -> tuple[str, str] | None:
    """Return the run and the key, if the comment begins as loopd's do. A quotation does not."""
    found = _MARKER.match(comment.body)
    return (found["run"], found["key"]) if found else None


def find(comments: Iterable[Comment], run_id: str, key: str, trust: Trust) -> Comment | None:
    """Return a comment whose id a crash has lost. A stranger's imitation does not count."""
    marked = (comment for comment in comments if marker_of(comment) == (run_id, key))
    return next((comment for comment in marked if comment.author in trust), None)
