"""Backs up a home while it is in use.

The database is copied first. Files are written before the entry that names them, so those that
are copied afterwards include all that its journals name.
"""

import os
import sqlite3
import tempfile
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from loopd.common.errors import InputError
from loopd.common.urls import is_url
from loopd.config import sandboxing
from loopd.runner.operations.backups import backup_archive, unsaved_work
from loopd.runner.operations.backups.backup_archive import ArchiveWriter, BackupManifest
from loopd.statemachine.kinds import CODER_KINDS
from loopd.statemachine.run import Run
from loopd.storage import chain, clock, damage, raw_sql, run_queries
from loopd.storage.damage import salvage
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.revision import REVISION, connect, database_error
from loopd.workspace import files
from loopd.workspace.supervision.process_tree import SESSIONS_FILE
from loopd.workspace.workspace import EXPORTS_GIT, FRESH_CHECKOUT

NAME_PATTERN = "loopd-{}.tar.gz"
# These are made anew from a commit when they are needed.
_REPRODUCIBLE = (FRESH_CHECKOUT, "checkout.new", EXPORTS_GIT, "review/code", "review/intact")


@dataclass(frozen=True)
class BackupSummary:
    """The fields are the keys of its JSON."""

    path: str
    bytes: int
    created_at: str
    runs: int
    repos: list[str]
    """The user's repositories, whose commits the backup does not have."""
    server: str | None
    warnings: list[str]


@dataclass(frozen=True)
class _Journaled:
    """A run as it was at the start, and the home that tells whether it has moved on."""

    id: str
    run: Run | None
    live: Home


def back_up(home: Home, path: str) -> BackupSummary:
    """Write a backup to a new file, or under a name with the time into a folder."""
    if not (home.shared or damage.has_file(home) or damage.had_database(home)):
        raise InputError(f"{home.root} has nothing to back up. Check LOOPD_HOME.")
    target = _target(home, path)
    with ExitStack() as stack:
        draft_folder = tempfile.TemporaryDirectory(".partial", f".{target.name}.", target.parent)
        scratch = Path(stack.enter_context(draft_folder)).resolve()
        runs, server = [], None
        if home.shared:
            database = stack.enter_context(closing(Database(home)))
            runs, server = _journaled(database, home), database.name
        if damage.has_file(home) or not home.shared:
            runs += _copy_database(Home(home.root), Home(scratch))
        manifest = BackupManifest(
            format=backup_archive.FORMAT,
            revision=REVISION,
            created_at=clock.stamp(),
            home=str(home.root),
            server=server,
            entries={each.id: each.run.seq for each in runs if each.run},
        )
        draft = scratch / "backup"
        with backup_archive.writing(draft, manifest) as writer:
            _add_home(writer, home, runs)
            writer.add(Home(scratch).database, home.database.name)
        files.sync(draft)
        _require_new(target)
        draft.rename(target)
        files.sync(target)
    repos = {each.run.created.repo for each in runs if each.run and each.run.host == each.live.host}
    return BackupSummary(
        path=str(target),
        bytes=target.stat().st_size,
        created_at=manifest.created_at,
        runs=len(runs),
        repos=sorted(repo for repo in repos if not is_url(repo)),
        server=server,
        warnings=[f"{path} cannot be read, so the backup lacks it." for path in writer.unreadable],
    )


def _target(home: Home, path: str) -> Path:
    """Return the file to write. A path that ends in a slash is a folder, which is made if new."""
    target = Path(os.path.expanduser(path)).absolute()
    if Path(os.path.realpath(target)).is_relative_to(home.root):
        raise InputError(f"a backup in {home.root} would be lost with it. Name a path outside it.")
    if path.endswith("/") and not os.path.lexists(target):
        _require_writable(target.parent)
        target.mkdir(mode=0o700)
    if target.is_dir():
        target /= NAME_PATTERN.format(f"{clock.now():%Y%m%dT%H%M%S.%fZ}")
    _require_new(target)
    _require_writable(target.parent)
    return target


def _require_writable(folder: Path) -> None:
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{folder} is not a folder that you can write to. Name another.")


def _require_new(target: Path) -> None:
    if os.path.lexists(target):
        raise InputError(f"{target} exists already. Name a new file, or a folder to put one in.")


def _copy_database(home: Home, copy: Home) -> list[_Journaled]:
    """Copy SQLite's file as it is at one instant, check the copy, and return its runs."""
    Database(home).close()  # it names a missing one, and upgrades an old one
    try:
        with (
            closing(connect(home.database)) as source,
            closing(connect(copy.database, "rwc")) as target,
        ):
            source.backup(target)
        copy.database.chmod(0o600)
        problem = salvage.first_problem(copy.database)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise InputError(f"there is no room for a backup in {copy.root.parent}.") from None
        raise database_error(error, home) from error
    if problem:
        raise damage.damaged(home, problem)
    with closing(Database(copy)) as database:
        return _journaled(database, home)


def _journaled(database: Database, live: Home) -> list[_Journaled]:
    """Return the runs, with those first that are most likely to move on."""
    rows = list(raw_sql.select(database.home, "SELECT id FROM runs ORDER BY updated_at DESC"))
    found = []
    for row in rows:
        with database.reading() as connection:
            history = chain.valid_prefix(connection, row["id"])
        found.append(_Journaled(row["id"], history[-1][1] if history else None, live))
    return found


def _add_home(writer: ArchiveWriter, home: Home, runs: list[_Journaled]) -> None:
    for each in runs:
        if each.run and each.run.host == each.live.host:
            _add_run(writer, each.live, each.run)
        else:
            sandbox = home.run(each.id) / sandboxing.FOLDER
            writer.add(home.run(each.id), f"runs/{each.id}", sandbox.__eq__)
    for path in (home.host_file, home.restoration_file, home.evaluations):
        writer.add(path, path.name)
    writer.add(home.root / "repos", "repos", _is_git_lock_or_draft)


def _add_run(writer: ArchiveWriter, home: Home, run: Run) -> None:
    """Add a run's files, without the steps that it has begun since.

    An open step counts as ended only if its files cannot have changed while they were copied.
    """
    folder, name = home.run(run.id), f"runs/{run.id}"
    exit_record = home.step(run.id, run.step.step if run.step else run.steps) / "exit.json"
    has_ended = run.step is not None and exit_record.exists()
    has_coders_result = has_ended and run.kind in CODER_KINDS
    is_needed = has_coders_result or (run.conversation is not None and not run.step)
    unsaved_work.save(writer, home, run, even_if_none=is_needed and run.checked_out)
    # A sandbox's folder has caches, and during a step a copy of the engine's login.
    left_out = {folder / part for part in (*_REPRODUCIBLE, sandboxing.FOLDER)}
    # With a step's list of sessions, a restored home would end the original's processes.
    for step in run.open_steps:
        left_out |= {home.step(run.id, step.step) / each for each in ("exit.json", SESSIONS_FILE)}

    def is_left_out(path: Path) -> bool:
        is_step = path.parent == folder / "steps" and path.name.isdecimal()
        return path in left_out or (is_step and int(path.name) > run.steps)

    writer.add(folder, name, is_left_out)
    if has_ended and run_queries.find(home, run.id).seq == run.seq:
        writer.add(exit_record, f"{name}/{exit_record.relative_to(folder)}")


def _is_git_lock_or_draft(path: Path) -> bool:
    is_half_cloned = path.suffix == ".new" and path.parent.name == "repos"
    return is_half_cloned or (path.suffix == ".lock" and ".git" in path.parts)
