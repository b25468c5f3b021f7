"""The database on a PostgreSQL server, with Procrastinate's schema beside loopd's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import Connection, UpdateBase, create_engine, exc, insert, select, text

from loopd.common.errors import InputError, LoopdError
from loopd.storage.home import Home
from loopd.storage.postgres import client
from loopd.storage.tables import queue_migrations

# This does not grow with the runs. The heartbeat and `raw_sql` have one more each.
CONNECTIONS = 4
# All others wait for this lock, so a holder that freezes loses it sooner than its runs.
_TAKE_TURNS = f"""SELECT pg_advisory_xact_lock({int.from_bytes(b"loopd")}),
    set_config('idle_in_transaction_session_timeout', '5s', true)"""
_FIRST_STATEMENT = {
    "read": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "exclusive": _TAKE_TURNS,
}
_CONFLICTING_TABLES = ("runs", "journal", "procrastinate_jobs", "alembic_version")
# No other program has an index of this name.
_OUR_INDEX = "one_unfinished_run_on_a_branch"


class PostgresBackend:
    def __init__(self, home: Home, url: str) -> None:
        self._url = url
        self.name = client.describe(url)
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="READ COMMITTED",
            pool_size=CONNECTIONS,
            max_overflow=0,
            pool_timeout=600,
            pool_pre_ping=True,
            use_native_hstore=False,
            execution_options={"home": home},
        )
        with self.transaction("read") as connection:
            self._require_usable(connection)

    @contextmanager
    def transaction(self, mode: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                if mode in _FIRST_STATEMENT:
                    connection.exec_driver_sql(_FIRST_STATEMENT[mode])
                yield connection
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, exc.TimeoutError, client.Error) as error:
            raise client.database_error(getattr(error, "orig", error), self._url) from None

    def change(
        self, connection: Connection, statement: UpdateBase, values: Mapping[str, object]
    ) -> int:
        return connection.execute(statement, values).rowcount

    @contextmanager
    def upgrading(self, found: str | None = None) -> Iterator[Connection]:
        with self.transaction("exclusive") as connection:
            # Loading Alembic may take a busy machine longer than a worker's timeout.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
            yield connection
            self._upgrade_queue(connection)

    def finish_opening(self) -> None:
        with self.transaction("read") as connection:
            pending = self._pending_queue_migrations(connection)
        if pending:
            with self.upgrading():
                pass

    def close(self) -> None:
        self.engine.dispose()

    def _connect(self) -> client.Connection:
        connection = client.connect(self._url)
        connection.autocommit = False
        return connection

    def _require_usable(self, connection: Connection) -> None:
        """Refuse a database that has the wrong encoding, or that belongs to another program."""

        def has(table: str) -> bool:
            return connection.scalar(text("SELECT to_regclass(:name)"), {"name": table}) is not None

        fix = "Give loopd one of its own: CREATE DATABASE loopd ENCODING 'UTF8' TEMPLATE template0."
        if connection.scalar(text("SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise InputError(f"the database {self.name} cannot store all of Unicode. {fix}")
        if has(_OUR_INDEX):
            return
        others = [table for table in _CONFLICTING_TABLES if has(table)]
        # Look again, since another worker may be creating the schema at this moment.
        if others and not has(_OUR_INDEX):
            raise InputError(f"{self.name} has another program's table {others[0]}. {fix}")

    def _pending_queue_migrations(self, connection: Connection) -> list[Path]:
        """Return the migration files that have not run. Procrastinate keeps no record of that."""
        known = {path.name: path for path in (_queue_sql() / "migrations").glob("*.sql")}
        done = set(connection.scalars(select(queue_migrations.c.name)))
        if max(done, default="") > max(known):
            raise LoopdError(
                f"{self.name} was written by a newer Procrastinate than this loopd has. "
                "Upgrade loopd with its `postgres` extra."
            )
        return [known[name] for name in sorted(known) if name > max(done, default="")]

    def _upgrade_queue(self, connection: Connection) -> None:
        pending = self._pending_queue_migrations(connection)
        if not pending:
            return
        has_schema = connection.scalar(select(queue_migrations.c.name).limit(1))
        scripts = pending if has_schema else [_queue_sql() / "schema.sql"]
        for script in scripts:
            connection.connection.cursor().execute(script.read_text("utf-8"))
        connection.execute(insert(queue_migrations), [{"name": script.name} for script in pending])


def _queue_sql() -> Path:
    """Return Procrastinate's SQL folder. Importing it would slow the commands that only read."""
    spec = find_spec("procrastinate")
    if spec is None or spec.origin is None:
        raise InputError("Procrastinate is missing. Install loopd with its `postgres` extra.")
    return Path(spec.origin).with_name("sql")
