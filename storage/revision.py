"""The schema revision that this program reads and writes."""

from loopd.common.errors import DatabaseUnavailable, LoopdError

# Revisions are numbered, so that they can be compared without loading Alembic.
REVISION = "0005"
BUSY_SECONDS = 60


def refuse_newer(found: str | None, database: object) -> None:
    if found is not None and found > REVISION:
        raise LoopdError(
            f"{database} was written by a newer loopd (schema {found}; this one knows {REVISION}). "
            "Upgrade loopd."
        )


def database_error(error: BaseException | None, database: object) -> DatabaseUnavailable:
    if "full" in str(error) or "disk I/O" in str(error):
        advice = "Free some disk space, then run `loopd resume --all`. Nothing is lost."
    else:
        advice = "Check the file and its permissions, or choose another folder with LOOPD_HOME."
    return DatabaseUnavailable(f"cannot use the database {database}: {error}. {advice}")
