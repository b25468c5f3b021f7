"""Removes the sandboxes' package caches that no run needs any more."""

import os
from datetime import datetime

from loopd.config import sandboxing
from loopd.config.schema import SandboxConfig
from loopd.queries import disk_usage, run_sandbox
from loopd.storage import ended_runs, run_queries
from loopd.storage.home import Home
from loopd.workspace import files


def remove(home: Home, *, used_since: str | None = None) -> int:
    """Delete each cache that only cleaned runs have used, and return the bytes that it took.

    With `used_since`, one also stays if it was made, or a run that used it has ended, since then.
    """
    caches = list(home.caches.glob("[!.]*"))
    if not caches:
        return 0
    needed = _needed(home, used_since)
    if used_since:
        since = datetime.fromisoformat(used_since).timestamp()
        needed |= {cache.stem for cache in caches if cache.lstat().st_mtime >= since}
    # All are renamed first, so that no step starts from half a cache.
    trash = [
        cache.rename(home.caches / f"{os.urandom(4).hex()}.removed")
        for cache in caches
        if cache.stem not in needed
    ]
    freed = disk_usage.size(*trash)
    for path in trash:
        files.remove(path)
    return freed


def _needed(home: Home, used_since: str | None) -> set[str]:
    """Return the names of the caches in use. What belongs to a cache has that name as its stem."""
    unfinished = run_queries.unfinished(home)  # first, or one that ends now is in neither list
    users = [
        (run.id, run.repo, run.base)
        for run in ended_runs.listed(home)
        if run.host == home.host
        and (not run.cleaned or (used_since and run.updated_at >= used_since))
    ]
    users += [
        (row.id, row.repo, row.base) for row in unfinished if row.any_host or not row.elsewhere
    ]
    names = set()
    for run_id, repo, base in users:
        table = run_sandbox.table_of(home, run_id)
        if table:
            config = SandboxConfig.model_validate(table)
            names.add(sandboxing.cache_folder(home, repo, config, base).name)
    return names
