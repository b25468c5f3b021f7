"""Opens the database, and brings its schema up to date on first use."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

from sqlalchemy import Connection, UpdateBase, inspect, text

from loopd.storage.home import Home
from loopd.storage.revision import REVISION, refuse_newer
from loopd.storage.sqlite import SQLiteBackend

if TYPE_CHECKING:
    from loopd.storage.postgres.heartbeat import Heartbeat

MIGRATIONS = "loopd.migrations"
# With `alone`, no other such transaction runs anywhere, so it may act on what it has read.
Mode = Literal["read", "write", "alone"]


class Backend(Protocol):
    name: str

    def transaction(self, mode: Mode) -> AbstractContextManager[Connection]: ...

    def change(
        self, connection: Connection, statement: UpdateBase, values: Mapping[str, object]
    ) -> int:
        """Run an insert or update that is kept in a constant, quickly. Returns the rows changed."""

    def upgrading(self, found: str | None) -> AbstractContextManager[Connection]:
        """One transaction, so an interrupted upgrade leaves the old schema whole."""

    def finish_opening(self) -> None: ...

    def close(self) -> None: ...


class Database:
    def __init__(self, home: Home) -> None:
        home.create()
        self.home, self._backend = home, _backend(home)
        self.name, self.change = self._backend.name, self._backend.change
        self._heartbeat: Heartbeat | None = None
        self._starting = threading.Lock()
        with self.reading() as connection:
            found = self._revision(connection)
        if found != REVISION:
            with self._backend.upgrading(found) as connection:
                if self._revision(connection) != REVISION:
                    _migrate(connection)
        self._backend.finish_opening()

    def reading(self) -> AbstractContextManager[Connection]:
        """One consistent view, which holds up no writer."""
        return self._backend.transaction("read")

    @contextmanager
    def writing(self, *, alone: bool = True) -> Iterator[Connection]:
        """Writers take turns, as SQLite has it. What touches only one run's rows need not."""
        with self._backend.transaction("alone" if alone else "write") as connection:
            yield connection

    @property
    def heartbeat(self) -> "Heartbeat":
        """Only in a team. From its first use on, other hosts can see that this process lives."""
        from loopd.storage.postgres.heartbeat import Heartbeat

        with self._starting:
            self._heartbeat = self._heartbeat or Heartbeat(self.home)
        return self._heartbeat

    @property
    def worker(self) -> int:
        """This process, among the owners of runs."""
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


def _backend(home: Home) -> Backend:
    if home.url is None:
        return SQLiteBackend(home)
    from loopd.storage.postgres.backend import PostgresBackend

    return PostgresBackend(home.url)


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    folder = next(path for path in import_module(MIGRATIONS).__path__ if Path(path).is_dir())
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, "head")
