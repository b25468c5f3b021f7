"""Tells a git URL from a path."""

import re

# As for git itself, a colon before the first slash makes it one: https://host/a, git@host:a.
_URL = re.compile(r"[a-z][a-z0-9+.-]*://|\w[\w.@-]*:[^:\s]", re.IGNORECASE)


def is_url(repo: str) -> bool:
    return _URL.match(repo) is not None
