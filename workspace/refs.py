"""Resolves refs for `status`, which starts faster without importing `git.py`."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from loopd.workspace.environment import clean_environment

_TIMEOUT_SECONDS = 10


def resolve(repository: Path, refs: Sequence[str]) -> dict[str, str]:
    """Return the commit of each ref that exists, or nothing if git cannot read the repository."""
    try:
        done = subprocess.run(
            ["git", "-C", repository, "cat-file", "--batch-check=%(objectname)"],
            env=clean_environment(),
            input=os.fsencode("".join(f"{ref}\n" for ref in refs)),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return {}
    answers = zip(refs, os.fsdecode(done.stdout).split("\n"), strict=False)
    return {ref: answer for ref, answer in answers if not answer.endswith(" missing")}
