"""Restores a backup into an empty home, or repairs a home whose database is damaged or gone.

All is unpacked and checked in a staging folder, and the database is put in place last. So a
restore that fails or is interrupted can simply be repeated.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from loopd.common.errors import InputError, OwnedError
from loopd.common.text import count, listing
from loopd.runner.operations.backups import backup, backup_archive, restored_runs
from loopd.runner.operations.backups.backup_archive import BackupManifest
from loopd.storage import clock, damage, locks, raw_sql
from loopd.storage.damage import repair, salvage
from loopd.storage.database import Database
from loopd.storage.home import Home, Restoration
from loopd.workspace import files

_DATABASE_SUFFIXES = ("", "-wal", "-shm")
_LIVE_WORKERS = """SELECT 1 FROM workers JOIN procrastinate_workers USING (id)
    WHERE host = ? AND extract(epoch FROM now() - last_heartbeat) < timeout"""


@dataclass
class RestoreSummary:
    """The fields are the keys of its JSON."""

    home: str
    created_at: str | None = None
    """When the backup was made, or None if none was used."""
    runs: int = 0
    unfinished: int = 0
    old_database: str | None = None
    """The folder that now has the database which was replaced."""
    warnings: list[str] = field(default_factory=list)


def restore(home: Home, path: Path | None) -> RestoreSummary:
    """Restore a backup. Without one, keep what can be read of the home's damaged database."""
    archive = _find_archive(path) if path else None
    _require_idle(home)
    if archive is None:
        _require_salvageable(home)
    summary = RestoreSummary(str(home.root))
    with _staging(home) as staging:
        old = _copy_of_database(home, staging / "old")
        sound_runs = repair.count_runs_if_sound(old) if old else 0
        if sound_runs is not None and archive is None:
            damage.forget(home)
            raise InputError(f"the database {home.database} is sound, so nothing was changed.")
        if sound_runs:
            raise InputError(
                f"{home.root} has {count(sound_runs, 'run')}, and a restore never overwrites runs. "
                "Set LOOPD_HOME to a new folder, or rename that one."
            )
        unpacked = Home(files.empty_folder(staging / "home"))
        manifest = backup_archive.unpack(archive, unpacked.root) if archive else None
        if manifest:
            _check_backup(home, unpacked, manifest)
            summary.created_at = manifest.created_at
        if old:
            _merge(old, unpacked, Home(staging / "merged"), summary)
        _install(home, unpacked, manifest, summary)
    return summary


def _find_archive(path: Path) -> Path:
    """Return the file, or the newest backup in a folder."""
    path = Path(os.path.expanduser(path))
    if path.is_dir():
        path = max(path.glob(backup.NAME_PATTERN.format("*")), default=path)
    if not path.is_file():
        raise InputError(f"there is no backup at {path}. Name a file that `loopd backup` has made.")
    return path


def _require_idle(home: Home) -> None:
    if _is_in_use(home):
        raise OwnedError(
            f"a daemon or a run is at work in {home.root}. End it with Ctrl-C or SIGTERM, and then "
            "restore. Or set LOOPD_HOME to a new folder."
        )


def _is_in_use(home: Home) -> bool:
    owner_locks = home.lock("").glob("*.owner")
    return locks.is_shared(home.daemon_lock()) or any(map(locks.is_held, owner_locks))


def _require_salvageable(home: Home) -> None:
    if home.shared:
        raise InputError("--salvage is for SQLite. Restore PostgreSQL's dump with `pg_restore`.")
    if not damage.has_file(home) and not damage.had_database(home):
        raise InputError(f"{home.root} has no database to salvage. Check LOOPD_HOME.")
    if not damage.has_file(home):
        raise damage.missing(home, home.database)


@contextmanager
def _staging(home: Home) -> Iterator[Path]:
    """Yield a private folder on the home's disk. A home that was made only for it goes with it."""
    new_folders = [folder for folder in (home.root, *home.root.parents) if not folder.exists()]
    home.create()
    try:
        with tempfile.TemporaryDirectory(prefix="restoring-", dir=home.root) as folder:
            yield Path(folder)
    finally:
        with suppress(OSError):
            for folder_made in new_folders:
                folder_made.rmdir()


def _copy_of_database(home: Home, folder: Path) -> Path | None:
    """Copy the present database, if there is one, since even reading it could change it."""
    if not damage.has_file(home):
        return None
    for path in _database_files(home):
        files.copy(path, folder / path.name, follow=True)
    return folder / home.database.name


def _database_files(home: Home) -> list[Path]:
    paths = (Path(f"{home.database}{suffix}") for suffix in _DATABASE_SUFFIXES)
    return [path for path in paths if path.exists()]


def _check_backup(home: Home, unpacked: Home, manifest: BackupManifest) -> None:
    """Check the backup's database and upgrade it, and check that it fits this home."""
    if manifest.server:
        _check_server(home, unpacked, manifest)
    elif home.shared:
        raise InputError("this backup has a database of its own. Unset LOOPD_DATABASE_URL.")
    if damage.has_file(unpacked) or not manifest.server:
        is_sound = damage.has_file(unpacked) and not salvage.first_problem(unpacked.database)
        if not is_sound:
            raise InputError("the database in this backup is missing or damaged. Use another.")
        Database(unpacked).close()


def _check_server(home: Home, unpacked: Home, manifest: BackupManifest) -> None:
    advice = "Load its dump with `pg_restore` if need be, name it in LOOPD_DATABASE_URL, and retry."
    lacking = InputError(f"this backup's runs are in {manifest.server}. {advice}")
    if not home.shared:
        raise lacking
    member = Home(unpacked.root, url=home.url)
    if home.runs.is_dir() and any(home.runs.iterdir()) and home.host != member.host:
        raise InputError(
            f"{home.root} has the runs of another host, and a restore never overwrites runs. "
            "Set LOOPD_HOME to a new folder."
        )
    member.runs.mkdir(exist_ok=True)  # so that an empty database gets no tables
    try:
        with closing(Database(member)) as database:
            is_same_server = database.name == manifest.server
    except damage.DatabaseDamaged:
        raise lacking from None
    if is_same_server and any(raw_sql.select(member, _LIVE_WORKERS, [member.host])):
        raise OwnedError(
            f"the host {member.host} still sends heartbeats, and two homes must never be one host. "
            "Stop loopd there, wait for LOOPD_WORKER_TIMEOUT to pass, and retry."
        )


def _merge(old: Path, unpacked: Home, merged: Home, summary: RestoreSummary) -> None:
    """Add what can be read of the old database to the unpacked one."""
    has_backup = damage.has_file(unpacked)
    if not (has_backup or repair.has_readable_schema(old)):
        raise InputError(
            "no part of the database can be read, so only `loopd restore BACKUP` helps. "
            f"To start afresh instead, rename the folder {summary.home}."
        )
    shortened = repair.rebuild(merged, old, unpacked.database if has_backup else None)
    merged.database.replace(unpacked.database)
    for run_id, entries in shortened.items():
        lost = f"its entries after number {entries}" if entries else "its whole journal"
        summary.warnings.append(f"run {run_id} has lost {lost}. Its files and commits are kept.")


def _install(
    home: Home, unpacked: Home, manifest: BackupManifest | None, summary: RestoreSummary
) -> None:
    """Move into the home what it lacks, and then the database."""
    _require_idle(home)
    home.root.chmod(0o700)
    home.runs.mkdir(exist_ok=True)
    for folder in (*unpacked.root.glob("repos/*"), *unpacked.evaluations.glob("*")):
        restored_runs.move_if_absent(folder, home.root / folder.relative_to(unpacked.root))
    sources = [unpacked] if damage.has_file(unpacked) else []
    if manifest and manifest.server:
        sources.append(Home(unpacked.root, url=home.url))
    runs = []
    for source in sources:
        with closing(Database(source)) as database:
            runs += restored_runs.install(home, database, manifest, summary.warnings)
    summary.runs, summary.unfinished = len(runs), sum(run.is_unfinished for run in runs)
    _write_restoration(home, unpacked, manifest, runs)
    known = {run.id for run in runs}
    restored_runs.keep_the_rest(home, unpacked, known)
    summary.warnings += _warnings(home, manifest, known)
    files.sync_filesystem(home.root)
    if unpacked.host_file.exists():
        unpacked.host_file.replace(home.host_file)
    if damage.has_file(unpacked):
        summary.old_database = _replace_database(home, unpacked)
    files.sync(home.runs)


def _write_restoration(
    home: Home,
    unpacked: Home,
    manifest: BackupManifest | None,
    runs: list[restored_runs.RestoredRun],
) -> None:
    """Record where each journal was cut, on top of what earlier restores have recorded."""
    earlier = (home.restoration, unpacked.restoration)
    entries = {run.id: run.entries for run in runs}
    without_files = {run.id: run.entries for run in runs if run.lacks_files}
    for each in earlier:
        entries |= {id: min(seq, entries.get(id, seq)) for id, seq in each.entries.items()}
        without_files = each.without_files | without_files
    has_moved = manifest is not None and manifest.home != str(home.root)
    origin = manifest.home if manifest and has_moved else earlier[0].origin or earlier[1].origin
    text = Restoration(origin, entries, without_files).as_json()
    files.replace(home.restoration_file, text.encode(), like=home.restoration_file)


def _warnings(home: Home, manifest: BackupManifest | None, known: set[str]) -> Iterator[str]:
    unknown = sorted(path.name for path in home.runs.iterdir() if path.name not in known)
    if unknown:
        yield (
            f"no journal is left of {listing(unknown)}. Their files stay in {home.runs} and "
            f"{home.workspace('')}, and their branches in your repositories."
        )
    original = Home(Path(manifest.home)) if manifest else home
    if original.root != home.root and os.path.isfile(original.database):
        yield (
            f"{original.root} still has the same runs and schedules, which work on the same "
            "branches. Continue them in only one of the two homes."
        )


def _replace_database(home: Home, unpacked: Home) -> str | None:
    """Put the new database in place, and return the folder that keeps the old one, if any."""
    old_files, kept = _database_files(home), None
    if old_files:
        kept = tempfile.mkdtemp(prefix=f"old-database-{clock.now():%Y%m%d}-", dir=home.root)
        for path in old_files:
            path.rename(Path(kept, path.name))
    unpacked.database.rename(home.database)
    damage.forget(home)
    return kept
