"""Reads a repository's branches for `status`, which has no time to load all of `git.py`."""

import os
import subprocess
from pathlib import Path

from loopd.workspace.environment import clean_environment

_TIMEOUT_SECONDS = 10


def branch_tips(repository: Path) -> dict[str, str]:
    """Return each local branch's commit, or nothing if git cannot read the repository."""
    listing = ("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
    try:
        done = subprocess.run(
            ["git", "-C", repository, *listing],
            env=clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return {}
    lines = filter(None, os.fsdecode(done.stdout).split("\n"))
    return dict(line.split(" ") for line in lines)
