"""Distinguishes a git URL from a local path."""

import re

# As in git, a colon before the first slash makes it a URL: https://host/a, git@host:a.
_URL = re.compile(r"[a-z][a-z0-9+.-]*://|\w[\w.@-]*:[^:\s]", re.IGNORECASE)


def is_url(repo: str) -> bool:
    return _URL.match(repo) is not None
