"""Opens the database, and brings its schema up to date on first use."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, exc, inspect, text

from loopd.statemachine.errors import LoopdError
from loopd.storage import locks
from loopd.storage.home import Home
from loopd.storage.revision import BUSY_SECONDS, REVISION, database_fault, refuse_newer

MIGRATIONS = "loopd.migrations"


class Database:
    def __init__(self, home: Home) -> None:
        home.create()
        self.home, self._mode = home, "rwc"
        self._inode: int | None = None
        url = URL.create("sqlite", database=str(home.database))
        self._engine = create_engine(url, creator=self._connect, max_overflow=-1)
        if self._revision() != REVISION:
            self._upgrade()
        self._mode = "rw"  # if the file goes away, an empty one must not take its place
        self._follow_the_file()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view, which holds up no writer."""
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Takes the write lock first: SQLite does not wait for it after a transaction has read."""
        with self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str, *, foreign_keys: bool = True) -> Iterator[Connection]:
        if self._mode == "rw":
            self._follow_the_file()
        try:
            with self._engine.begin() as connection:
                if not foreign_keys:
                    connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
                connection.exec_driver_sql(begin)
                yield connection
        except exc.IntegrityError:
            raise
        except exc.DatabaseError as error:
            raise database_fault(error.orig, self.home.database) from error

    def _follow_the_file(self) -> None:
        """Open connections would go on writing to one that was moved or replaced."""
        known, self._inode = self._inode, _inode(self.home.database)
        if known not in (None, self._inode):
            self._engine.dispose()
        if self._inode is None:
            raise database_fault(FileNotFoundError("the file is gone"), self.home.database)

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self.home.database.as_uri()}?mode={self._mode}"
        connection = sqlite3.connect(
            uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        # A damaged row must still be readable, or `verify` could not name it.
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")
        return connection

    def _revision(self) -> str | None:
        with self.reading() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
        refuse_newer(found, self.home.database)
        return found

    def _upgrade(self) -> None:
        """All of it is one transaction, so an interrupted upgrade leaves the old schema whole."""
        lock = locks.acquire(self.home.lock("schema"), seconds=10 * BUSY_SECONDS)
        if lock is None:
            raise LoopdError("another loopd is still upgrading the database. Try again later.")
        with lock:
            found = self._revision()
            if found == REVISION:
                return
            self._prepare_file(found)
            # With foreign keys on, rebuilding a table would empty the tables that refer to it.
            with self._transaction("BEGIN IMMEDIATE", foreign_keys=False) as connection:
                _migrate(connection)
            self._engine.dispose()

    def _prepare_file(self, found: str | None) -> None:
        try:
            with closing(self._connect()) as connection:
                _switch_to_wal(connection)
                if found:
                    with closing(sqlite3.connect(f"{self.home.database}.{found}.bak")) as backup:
                        connection.backup(backup)
        except sqlite3.Error as error:
            raise database_fault(error, self.home.database) from error


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """The switch fails at once while another process reads, whatever the busy timeout is."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _migrate(connection: Connection) -> None:
    from importlib import import_module

    from alembic import command
    from alembic.config import Config

    folder = next(path for path in import_module(MIGRATIONS).__path__ if Path(path).is_dir())
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", folder.replace("%", "%%"))
    command.upgrade(config, "head")
