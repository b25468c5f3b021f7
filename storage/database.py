"""Opens the database, and brings its schema up to date on first use."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from sqlalchemy import Connection, UpdateBase, inspect, text

from loopd.storage import damage
from loopd.storage.home import Home
from loopd.storage.revision import REVISION, refuse_newer
from loopd.storage.sqlite import SQLiteBackend

if TYPE_CHECKING:
    from loopd.storage.postgres.heartbeat import Heartbeat

MIGRATIONS = "loopd.migrations"
# An `exclusive` one is the only such transaction anywhere, so it may act on what it has read.
TransactionMode = Literal["read", "write", "exclusive"]


class Backend(Protocol):
    name: str

    def transaction(self, mode: TransactionMode) -> AbstractContextManager[Connection]: ...

    def change(
        self, connection: Connection, statement: UpdateBase, values: Mapping[str, object]
    ) -> int:
        """Run a constant insert or update quickly, and return the number of changed rows."""

    def upgrading(self, found: str | None) -> AbstractContextManager[Connection]:
        """Open one transaction for an upgrade, so an interrupted one keeps the old schema."""

    def finish_opening(self) -> None: ...

    def close(self) -> None: ...


class Database:
    def __init__(self, home: Home) -> None:
        home.create()
        self.home = home
        had_database = damage.had_database(home)
        if had_database and not (home.shared or damage.has_file(home)):
            raise damage.missing(home, home.database)
        self._backend = _open_backend(home)
        self.name = self._backend.name
        self.change = self._backend.change
        self._heartbeat: Heartbeat | None = None
        self._heartbeat_lock = threading.Lock()
        with self.reading() as connection:
            found = self._revision(connection)
        if had_database and found is None:
            self._backend.close()
            raise damage.missing(home, self.name)
        if found != REVISION:
            with self._backend.upgrading(found) as connection:
                if self._revision(connection) != REVISION:
                    _migrate(connection)
        self._backend.finish_opening()

    def reading(self) -> AbstractContextManager[Connection]:
        """Open a transaction that sees one consistent state, and blocks no writer."""
        return self._backend.transaction("read")

    @contextmanager
    def writing(self, *, exclusive: bool = True) -> Iterator[Connection]:
        """Open a transaction that writes.

        Writers take turns, as they do on SQLite. One that touches only a single run's rows need
        not, and passes `exclusive=False`.
        """
        with self._backend.transaction("exclusive" if exclusive else "write") as connection:
            yield connection

    @property
    def heartbeat(self) -> "Heartbeat":
        """The heartbeat, on PostgreSQL only. Its first use shows other hosts this process."""
        from loopd.storage.postgres.heartbeat import Heartbeat

        with self._heartbeat_lock:
            self._heartbeat = self._heartbeat or Heartbeat(self.home)
        return self._heartbeat

    @property
    def worker(self) -> int:
        """The id of this process as an owner of runs."""
        return self.heartbeat.worker if self.home.shared else os.getpid()

    def close(self) -> None:
        if self._heartbeat:
            self._heartbeat.stop()
        self._backend.close()

    def _revision(self, connection: Connection) -> str | None:
        if not inspect(connection).has_table("alembic_version"):
            return None
        found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        refuse_newer(found, self.name)
        return found


def _open_backend(home: Home) -> Backend:
    if home.url is None:
        return SQLiteBackend(home)
    from loopd.storage.postgres.backend import PostgresBackend

    return PostgresBackend(home, home.url)


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    folder = next(path for path in import_module(MIGRATIONS).__path__ if Path(path).is_dir())
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, "head")
