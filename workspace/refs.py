"""Resolves refs for `status`, which starts faster without importing `git.py`."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from loopd.workspace import links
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


def head_of(checkout: Path) -> str | None:
    """Return the commit of a run's checkout. A process for each run would be too slow."""
    try:
        root, git_dir = checkout, checkout / ".git"
        if git_dir.is_file():  # a worktree of release 0.1.0
            root = git_dir = checkout / _read(root, git_dir).removeprefix("gitdir: ")
            if git_dir.parts[-2:] != ("worktrees", checkout.name):
                return None
        head = _read(root, git_dir / "HEAD")
        ref = head.removeprefix("ref: ")
        if ref == head:
            return head
        if (git_dir / ref).exists():
            return _read(root, git_dir / ref)
        lines = _read(root, git_dir / "packed-refs").split("\n")
        packed = (line.partition(" ") for line in lines)
        return next((commit for commit, _, name in packed if name == ref), None)
    except OSError:
        return None


def _read(root: Path, path: Path) -> str:
    if not links.regular_file(root, path):
        raise FileNotFoundError(path)
    return os.fsdecode(path.read_bytes()).strip()
