"""Checks git, the database and the jail."""

import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sqlalchemy import text

from loopd.common.errors import LoopdError, OwnedError
from loopd.queries import wait_reasons
from loopd.runner.base.context import Context
from loopd.runner.doctor.check import Check
from loopd.runner.git import cleanup
from loopd.statemachine import states
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.journal import Journal
from loopd.storage.rows import RunRow
from loopd.workspace import sandbox
from loopd.workspace.git import Git

OLDEST_GIT = (2, 31)
LOW_DISK_BYTES = 1 << 30


def git() -> Check:
    try:
        version = Git(Path("/"))("--version")
    except LoopdError as error:
        return Check.from_message("git", "failed", error)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        return Check("git", "failed", version, "Install git {}.{} or later.".format(*OLDEST_GIT))
    return Check("git", "ok", version)


def landlock() -> Check:
    if sandbox.is_available():
        return Check("sandbox", "ok", "Landlock is available.")
    return Check(
        "sandbox",
        "warning",
        "There is no Landlock here, so loopd cannot jail a custom reviewer, agy or a coder",
        "Use Linux 6.2 or later, or review with claude, codex, gemini or a model API.",
    )


def storage(database: Database) -> Iterator[Check]:
    home = database.home
    with database.writing() as connection:
        verdict = "ok" if home.shared else connection.scalar(text("PRAGMA quick_check(1)"))
    if verdict != "ok":
        fix = (
            "Restore it from a backup, or move it away to start afresh. Branches are not affected."
        )
        yield Check("database", "failed", f"{home.database} is damaged: {verdict}", fix)
        return
    yield Check("database", "ok", database.name + f", as the host {home.host}" * home.shared)
    if (free := shutil.disk_usage(home.root).free) < LOW_DISK_BYTES:
        yield Check("database", "warning", f"Only {free >> 20} MiB of disk are free", "Free some.")
    if warning := wait_reasons.missing_daemon(home):
        yield Check.from_message("daemon", "warning", warning)
    for row in run_queries.newest(home, statuses=[states.INTERRUPTED]):
        if row.elsewhere:
            continue
        mended = " Its half-made worktree was removed." * _mend(database, row)
        detail = f"The run {row.id} is interrupted.{mended}"
        yield Check("runs", "warning", detail, f"loopd resume {row.id}")


def _mend(database: Database, row: RunRow) -> bool:
    """A crash inside `git worktree add` leaves an entry that can break the user's `git fetch`."""
    if row.state != states.PREPARE or row.step_alive:
        return False
    with suppress(OwnedError), Journal.claim(database, row.id) as journal:
        context = Context(database.home, journal.run)
        if context.worktree.git_dir.exists() and not context.worktree.exists:
            cleanup.release_branch(context, journal.run.progress.head)
            return not context.worktree.git_dir.exists()
    return False
