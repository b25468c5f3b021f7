"""The schema revision, and what else all connections share: SQLite's settings and errors."""

import sqlite3
from pathlib import Path

from loopd.common.errors import DatabaseUnavailable, LoopdError
from loopd.storage import damage
from loopd.storage.home import Home

# Revisions are numbered, so that they can be compared without loading Alembic.
REVISION = "0012"
BUSY_SECONDS = 60


def refuse_newer(found: str | None, database: object) -> None:
    if found is not None and found > REVISION:
        raise LoopdError(
            f"{database} was written by a newer loopd (schema {found}; this one knows {REVISION}). "
            "Upgrade loopd."
        )


def connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    """Open SQLite's file. There is no transaction unless the caller begins one."""
    uri = f"{path.as_uri()}?mode={mode}"
    connection = sqlite3.connect(
        uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    # A damaged row must still be readable, or `verify` could not name it.
    connection.text_factory = lambda data: data.decode(errors="replace")
    # On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore these.
    connection.execute("PRAGMA fullfsync=ON")
    connection.execute("PRAGMA checkpoint_fullfsync=ON")
    return connection


def is_damage(error: BaseException | None) -> bool:
    """Return whether SQLite's error says that the file is not what it wrote."""
    name = getattr(error, "sqlite_errorname", "")
    return name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or "no such table" in str(error)


def database_error(error: BaseException | None, home: Home) -> LoopdError:
    if is_damage(error):
        return damage.damaged(home, error)
    if isinstance(error, FileNotFoundError):
        advice = "Put it back, or stop loopd and run `loopd restore BACKUP`."
    elif "full" in str(error) or "disk I/O" in str(error):
        advice = "Free some disk space, then run `loopd resume --all`. Nothing is lost."
    else:
        advice = "Check the file and its permissions, or choose another folder with LOOPD_HOME."
    return DatabaseUnavailable(f"cannot use the database {home.database}: {error}. {advice}")
