"""Connects to the shared PostgreSQL server, and never shows its password."""

import os
import re
from contextlib import suppress
from functools import cache
from typing import Any

from loopd.common.errors import DatabaseUnavailable, InputError, LoopdError
from loopd.common.text import one_line, parse_duration
from loopd.storage.damage import DatabaseDamaged

try:
    import psycopg

    from loopd.storage.postgres.watchdog import Watchdog
except ImportError:
    raise InputError(
        "LOOPD_DATABASE_URL is set, which needs the `postgres` extra. Install loopd with it, as in "
        "`pipx install --force '.[postgres]'`, or unset the variable to use SQLite."
    ) from None

Connection = psycopg.Connection[Any]
Error = psycopg.Error
MAX_TIMEOUT_SECONDS = 12 * 3600
_FORM = "postgresql://USER:PASSWORD@HOST/DATABASE"
_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://")
# The keepalives stop a firewall from forgetting an idle connection.
_DEFAULTS: dict[str, Any] = {
    "application_name": "loopd",
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 20_000,
}
_SESSION = """SELECT
    set_config('idle_in_transaction_session_timeout', %(idle)s, false),
    set_config('tcp_user_timeout', '30s', false),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'),
        false)"""


def worker_timeout() -> float:
    """Return for how many seconds this process keeps its runs without a heartbeat."""
    text = os.environ.get("LOOPD_WORKER_TIMEOUT", "").strip() or "30s"
    with suppress(ValueError):
        seconds = parse_duration(float(text) if text.isdecimal() else text)
        if 1 <= seconds <= MAX_TIMEOUT_SECONDS:
            return seconds
    raise InputError(f"LOOPD_WORKER_TIMEOUT takes a time from 1s to 12h, not {text!r}.")


def connect(url: str) -> Connection:
    """Open a connection with an idle timeout, so that a frozen worker loses its locks."""
    idle = f"{max(worker_timeout(), 3) * 1000:.0f}"
    connection = _watchdog(url).connect()
    connection.execute(_SESSION, {"idle": idle})
    return connection


def describe(url: str) -> str:
    """Return the URL without its password and its options."""
    given = {key: str(value) for key, value in _settings(url).items()}
    user = f"{given['user']}@" if "user" in given else ""
    port = f":{given['port']}" if "port" in given else ""
    return f"postgresql://{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"


def database_error(error: BaseException | None, url: str) -> LoopdError:
    cause = one_line(str(error).partition("\n")[0].rpartition("failed: ")[2], 300).rstrip(".")
    if isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted):
        return DatabaseDamaged(
            f"cannot use the database {describe(url)}: it is damaged ({cause}). Load its last dump "
            "into a new database with `pg_restore`, and name that in LOOPD_DATABASE_URL."
        )
    is_unanswered = type(error) is psycopg.OperationalError and _watchdog(url).abandoned
    if is_unanswered:
        cause = "the server does not answer"
        advice = "Check it and any proxy before it. A change that was under way may have been made."
    elif isinstance(error, psycopg.errors.InsufficientPrivilege):
        advice = "Make this user the owner of the database."
    elif isinstance(error, psycopg.errors.DiskFull):
        advice = "Free some disk space on the server. Nothing is lost."
    else:
        advice = "Check that the server is up, and that LOOPD_DATABASE_URL is right."
    return DatabaseUnavailable(f"cannot use the database {describe(url)}: {cause}. {advice}")


@cache
def _watchdog(url: str) -> Watchdog:
    return Watchdog(_DEFAULTS | _settings(url) | {"client_encoding": "utf8"})


def _settings(url: str) -> dict[str, Any]:
    """Parse the URL. The driver's errors would quote it, or show part of a password as the host."""
    scheme = _SCHEME.match(url)
    if scheme:
        rest = url[scheme.end() :]
        if not re.search("[/?@]", rest.rpartition("@")[0]):
            with suppress(psycopg.Error, UnicodeError):
                settings = psycopg.conninfo.conninfo_to_dict(f"postgresql://{rest}")
                if re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
                    return settings
    raise InputError(
        f"LOOPD_DATABASE_URL is not of the form {_FORM}. In a password, write @ as %40, / as %2F, "
        "? as %3F and % as %25."
    )
