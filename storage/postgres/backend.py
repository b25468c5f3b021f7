"""The database on a PostgreSQL server, with Procrastinate's schema beside loopd's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from sqlalchemy import Connection, UpdateBase, create_engine, exc, insert, select, text

from loopd.common.errors import InputError, LoopdError
from loopd.storage.postgres import client
from loopd.storage.tables import queue_migrations

# Whatever the number of runs. With the heartbeat's and the lists', a worker has six.
CONNECTIONS = 4
# All others wait for this lock, so a holder that freezes loses it sooner than its runs.
_TAKE_TURNS = f"""SELECT pg_advisory_xact_lock({int.from_bytes(b"loopd")}),
    set_config('idle_in_transaction_session_timeout', '5s', true)"""
_FIRST = {"read": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "alone": _TAKE_TURNS}
_IN_THE_WAY = ("runs", "journal", "procrastinate_jobs", "alembic_version")


class PostgresBackend:
    def __init__(self, url: str) -> None:
        self._url, self.name = url, client.describe(url)
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="READ COMMITTED",
            pool_size=CONNECTIONS,
            max_overflow=0,
            pool_timeout=600,
            pool_pre_ping=True,
            use_native_hstore=False,
        )
        with self.transaction("read") as connection:
            self._require_our_own(connection)

    @contextmanager
    def transaction(self, mode: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                if mode in _FIRST:
                    connection.exec_driver_sql(_FIRST[mode])
                yield connection
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, exc.TimeoutError, client.Error) as error:
            raise client.fault(getattr(error, "orig", error), self._url) from None

    def change(
        self, connection: Connection, statement: UpdateBase, values: Mapping[str, object]
    ) -> int:
        return connection.execute(statement, values).rowcount

    @contextmanager
    def upgrading(self, found: str | None = None) -> Iterator[Connection]:
        with self.transaction("alone") as connection:
            # Loading Alembic may take a busy machine longer than a worker's timeout.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
            yield connection
            self._upgrade_the_queue(connection)

    def finish_opening(self) -> None:
        with self.transaction("read") as connection:
            owed = self._owed_by_the_queue(connection)
        if owed:
            with self.upgrading():
                pass

    def close(self) -> None:
        self.engine.dispose()

    def _connect(self) -> client.Connection:
        connection = client.connect(self._url)
        connection.autocommit = False
        return connection

    def _require_our_own(self, connection: Connection) -> None:
        def has(table: str) -> bool:
            return connection.scalar(text("SELECT to_regclass(:name)"), {"name": table}) is not None

        fix = "Give loopd one of its own: CREATE DATABASE loopd ENCODING 'UTF8' TEMPLATE template0."
        if connection.scalar(text("SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise InputError(f"the database {self.name} cannot hold all of Unicode. {fix}")
        others = [] if has("one_unfinished_run_on_a_branch") else list(filter(has, _IN_THE_WAY))
        # Another worker may be creating it at this moment.
        if others and not has("one_unfinished_run_on_a_branch"):
            raise InputError(f"{self.name} has another program's table {others[0]}. {fix}")

    def _owed_by_the_queue(self, connection: Connection) -> list[Path]:
        """Procrastinate ships its migrations as files, and does not note which have run."""
        known = {path.name: path for path in (_queue_sql() / "migrations").glob("*.sql")}
        done = set(connection.scalars(select(queue_migrations.c.name)))
        if max(done, default="") > max(known):
            raise LoopdError(
                f"{self.name} was written by a newer Procrastinate than this loopd has. "
                "Upgrade loopd with its `postgres` extra."
            )
        return [known[name] for name in sorted(known) if name > max(done, default="")]

    def _upgrade_the_queue(self, connection: Connection) -> None:
        if not (owed := self._owed_by_the_queue(connection)):
            return
        begun = connection.scalar(select(queue_migrations.c.name).limit(1))
        for script in owed if begun else [_queue_sql() / "schema.sql"]:
            connection.connection.cursor().execute(script.read_text("utf-8"))
        connection.execute(insert(queue_migrations), [{"name": script.name} for script in owed])


def _queue_sql() -> Path:
    """Found without importing it, which commands that only read would pay for."""
    if not ((spec := find_spec("procrastinate")) and spec.origin):
        raise InputError("Procrastinate is missing. Install loopd with its `postgres` extra.")
    return Path(spec.origin).with_name("sql")
