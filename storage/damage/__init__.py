"""Names a damaged or missing database, with the way to restore it. It stays light, for `status`.

Most commands read only a part of the database. So one that meets damage leaves a note in the
home, from which all later ones warn.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loopd.common.errors import LoopdError
from loopd.storage.home import Home

REPAIR = (
    "Stop any daemon, and run `loopd restore BACKUP`, or without a backup "
    "`loopd restore --salvage`. Both keep all that can still be read."
)


class DatabaseDamaged(LoopdError):
    """A part of the database, or all of it, is lost. Unlike an outage, this does not pass."""


def note(home: Home) -> None:
    """Leave the note that the database's file is damaged."""
    with suppress(OSError):
        _note(home).touch()


def damaged(home: Home, cause: object) -> DatabaseDamaged:
    """Leave the note, and return the error for a command that cannot go on."""
    note(home)
    return DatabaseDamaged(
        f"cannot use the database {home.database}: it is damaged ({cause}). {REPAIR}"
    )


def warning(home: Home) -> str | None:
    """Return a warning if some command has met damage, and it has not been repaired since."""
    if home.shared or not os.path.isfile(_note(home)):
        return None
    return f"the database {home.database} is damaged, so runs or entries may be missing. {REPAIR}"


def forget(home: Home) -> None:
    """Remove the note, once the database is known to be sound."""
    _note(home).unlink(missing_ok=True)


@contextmanager
def skipping(home: Home) -> Iterator[None]:
    """Skip the rest of the block if it meets damage that `warning` will name."""
    try:
        yield
    except DatabaseDamaged:
        if not warning(home):
            raise


def had_database(home: Home) -> bool:
    """Return whether the home shows that its database has had tables.

    `runs/` is made with SQLite's tables, since a queued run has no folder of its own. A team's
    home may have that folder from a time when it used SQLite.
    """
    return home.runs.is_dir() and not (home.shared and has_file(home))


def has_file(home: Home) -> bool:
    """Return whether the database's file is there, and is not empty."""
    return home.database.exists() and home.database.stat().st_size > 0


def missing(home: Home, name: object) -> DatabaseDamaged:
    """Return the error for a home that has been used, and has lost its database."""
    if home.shared:
        fix = "Check LOOPD_DATABASE_URL, or load the server's dump with `pg_restore`"
    elif home.host_file.exists():
        fix = (
            "This home has been used with a shared database, so set LOOPD_DATABASE_URL. "
            "If it also had one of its own, run `loopd restore BACKUP`"
        )
    else:
        fix = "Put the file back, or run `loopd restore BACKUP`"
    return DatabaseDamaged(
        f"the database {name} is missing or empty, but {home.root} has been used before. "
        f"{fix}. To start afresh instead, rename the folder {home.root}, or set LOOPD_HOME to a "
        "new one."
    )


def _note(home: Home) -> Path:
    return home.root / "damage-found"
