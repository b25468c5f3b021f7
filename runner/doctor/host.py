"""Checks git, the sandbox and the database."""

import re
import shutil
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from sqlalchemy import text

from loopd.common.errors import LoopdError
from loopd.config import sandboxing
from loopd.config.schema import SandboxConfig
from loopd.queries import outages, wait_reasons
from loopd.runner.doctor.check import Check
from loopd.statemachine import states
from loopd.storage import clock, damage, run_queries
from loopd.storage.database import Database
from loopd.workspace.git import Git
from loopd.workspace.sandbox import landlock
from loopd.workspace.sandbox.bubblewrap import Bubblewrap

MIN_GIT_VERSION = (2, 31)
GIT_VERSION_FOR_MERGES = (2, 38)
LOW_DISK_BYTES = 1 << 30
RECENT = timedelta(days=1)


def check_git() -> Check:
    try:
        version = Git(Path("/"))("--version")
    except LoopdError as error:
        return Check.from_message("git", "failed", error)
    numbers = tuple(map(int, re.findall(r"\d+", version)[:2]))
    fix = "Install git {}.{} or later.".format(*GIT_VERSION_FOR_MERGES)
    if numbers < MIN_GIT_VERSION:
        return Check("git", "failed", version, fix)
    if numbers < GIT_VERSION_FOR_MERGES:
        return Check("git", "warning", f"{version} is too old for `integrate` and `--update`", fix)
    return Check("git", "ok", version)


def check_sandbox(config: SandboxConfig) -> Iterator[Check]:
    """Try the configured sandbox. With none, say how to get one."""
    if config.kind != "none":
        problem = sandboxing.of_kind(config).problem()
        if problem:
            yield Check.from_message("sandbox", "failed", f"{problem}.")
        else:
            yield Check("sandbox", "ok", f'The kind "{config.kind}" works here.')
        return
    if "kind" not in config.model_fields_set:
        detail = "There is none, so agents, setup and the gate have all your rights"
        yield Check("sandbox", "warning", detail, how_to_get_a_sandbox())
    if landlock.is_available():
        yield Check("sandbox", "ok", "Landlock is available.")
    else:
        yield Check(
            "sandbox",
            "warning",
            "There is no Landlock here, so loopd cannot sandbox a custom reviewer, agy or a coder",
            "Use Linux 6.2 or later, or review with claude, codex, gemini or a model API.",
        )


def how_to_get_a_sandbox() -> str:
    if sys.platform != "linux":
        return 'With Podman or Docker, set kind = "container" and an `image` under [sandbox].'
    problem = Bubblewrap().problem()
    return (
        f"{problem}." if problem else "bubblewrap works here. `loopd doctor --learn` turns it on."
    )


def check_storage(database: Database) -> Iterator[Check]:
    """Check the database, the free disk space, the daemon and any interrupted runs."""
    home = database.home
    with database.writing() as connection:
        integrity = "ok" if home.shared else connection.scalar(text("PRAGMA quick_check(1)"))
    if integrity != "ok":
        raise damage.damaged(home, str(integrity).splitlines()[-1])
    as_host = f", as the host {home.host}" if home.shared else ""
    yield Check("database", "ok", f"{database.name}{as_host}")
    free = shutil.disk_usage(home.root).free
    if free < LOW_DISK_BYTES:
        detail = f"Only {free >> 20} MiB of disk are free"
        yield Check("database", "warning", detail, "Free some disk space.")
    warning = wait_reasons.missing_daemon(home)
    if warning:
        yield Check.from_message("daemon", "warning", warning)
    for row in run_queries.newest(home, statuses=[states.INTERRUPTED]):
        if row.elsewhere:
            continue
        yield Check(
            "runs", "warning", f"The run {row.id} is interrupted.", f"loopd resume {row.id}"
        )


def check_outages(database: Database) -> Iterator[Check]:
    """Show the outages that last, and those of the last day."""
    for outage in outages.since(database.home, clock.stamp(clock.now() - RECENT)):
        if not outage.ongoing:
            yield Check("outage", "ok", str(outage))
        else:
            fix = "Log in again." if outage.reason == "login" else "Its runs go on when it ends."
            yield Check("outage", "warning", str(outage), fix)
