"""Distinguishes a git URL from a local path."""

import re

# As in git, a colon before the first slash makes it a URL: https://host/a, git@host:a.
_URL = re.compile(r"[a-z][a-z0-9+.-]*://|\w[\w.@-]*:[^:\s]", re.IGNORECASE)


def is_url(repo: str) -> bool:
    return _URL.match(repo) is not None


def is_web_url(text: str) -> bool:
    """Return whether the text may become a link, in HTML or between < and > in Markdown."""
    return text.isprintable() and bool(re.fullmatch(r"https?://[^\s<>]+", text))
