"""Measures what a home takes on the disk."""

import os
import stat
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopd.storage import ended_runs
from loopd.storage.home import Home

_PARTS = {
    "worktrees": "workspaces",
    "runs": "logs and records",
    "caches": "package caches",
    "repos": "clones",
    "scratch": "evaluations",
    "evaluations": "evaluations",
    "demo": "demos",
    "reserve": "the reserve for a full disk",
}


class HomeUsage(NamedTuple):
    parts: Counter[str]
    """The bytes of each kind of thing, by its name for people."""
    of_finished_runs: int
    """The most that `loopd clean` can free of runs, in bytes."""


def size(*paths: Path) -> int:
    """Return the bytes that these take on the disk. No link is followed, and none counts twice."""
    total = 0
    linked: set[int] = set()
    pending = list(map(str, paths))
    while pending:
        path = pending.pop()
        with suppress(OSError):
            status = os.lstat(path)
            if status.st_ino not in linked:
                total += status.st_blocks * 512
            if stat.S_ISDIR(status.st_mode):
                pending += [entry.path for entry in os.scandir(path)]
            elif status.st_nlink > 1:
                linked.add(status.st_ino)
    return total


def of_home(home: Home) -> HomeUsage:
    finished = {run.id for run in ended_runs.listed(home) if not run.cleaned}
    parts: Counter[str] = Counter()
    of_finished_runs = 0
    for entry in home.root.iterdir():
        is_by_run = entry.name in ("worktrees", "runs", "scratch") and entry.is_dir()
        for path in entry.iterdir() if is_by_run else [entry.resolve()]:
            taken = size(path)
            parts[_part(entry.name)] += taken
            if is_by_run and path.stem in finished:
                of_finished_runs += taken
    return HomeUsage(parts, of_finished_runs)


def _part(name: str) -> str:
    if name.endswith(".bak") or name.startswith("old-database-"):
        return "old copies of the database"
    return "the database" if name.startswith("loopd.db") else _PARTS.get(name, "other files")
