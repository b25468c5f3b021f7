"""The database as a SQLite file in the home."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from functools import lru_cache
from pathlib import Path

from sqlalchemy import URL, Connection, UpdateBase, create_engine, exc
from sqlalchemy.dialects import sqlite

from loopd.common.errors import LoopdError
from loopd.storage import locks
from loopd.storage.home import Home
from loopd.storage.revision import BUSY_SECONDS, database_fault


class SQLiteBackend:
    def __init__(self, home: Home) -> None:
        self._home, self._path, self._mode = home, home.database, "rwc"
        self._inode: int | None = None
        self.name = str(self._path)
        url = URL.create("sqlite", database=self.name)
        self.engine = create_engine(url, creator=self._connect, max_overflow=-1)
        self._spare: list[Connection] = []

    def transaction(self, mode: str) -> AbstractContextManager[Connection]:
        """A writer takes the lock first: SQLite does not wait for it after a read."""
        return self._transaction("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")

    def change(
        self, connection: Connection, statement: UpdateBase, values: Mapping[str, object]
    ) -> int:
        """Straight on the driver: SQLAlchemy takes longer to run a statement than SQLite does."""
        sql, cursor = _compiled(statement, *values), connection.connection.cursor()
        try:
            cursor.execute(sql, values)
        except sqlite3.IntegrityError as error:
            raise exc.IntegrityError(sql, None, error) from error
        return cursor.rowcount

    @contextmanager
    def upgrading(self, found: str | None) -> Iterator[Connection]:
        lock = locks.acquire(self._home.lock("schema"), seconds=10 * BUSY_SECONDS)
        if lock is None:
            raise LoopdError("another loopd is still upgrading the database. Try again later.")
        with lock:
            self._prepare(found)
            # With foreign keys on, rebuilding a table would empty the tables that refer to it.
            with self._transaction("PRAGMA foreign_keys=OFF", "BEGIN IMMEDIATE") as connection:
                yield connection
            self.close()

    def finish_opening(self) -> None:
        self._mode = "rw"  # if the file goes away, an empty one must not take its place
        self._follow_the_file()

    def close(self) -> None:
        """A connection that is in use goes back to the old list, and so is never used again."""
        spare, self._spare = self._spare, []
        while connection := _take(spare):
            connection.close()
        self.engine.dispose()

    @contextmanager
    def _transaction(self, *first: str) -> Iterator[Connection]:
        if self._mode == "rw":
            self._follow_the_file()
        try:
            with self._connection() as connection, connection.begin():
                for statement in first:
                    connection.connection.cursor().execute(statement)
                yield connection
        except exc.IntegrityError:
            raise
        except exc.DatabaseError as error:
            raise database_fault(error.orig, self._path) from error
        except sqlite3.Error as error:
            raise database_fault(error, self._path) from error

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """One is kept for the next transaction: the pool adds a sixth to an append's work."""
        spare = self._spare
        connection = _take(spare) or self.engine.connect()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        if spare:
            connection.close()
        else:
            spare.append(connection)

    def _follow_the_file(self) -> None:
        """Open connections would go on writing to one that was moved or replaced."""
        known, self._inode = self._inode, _inode(self._path)
        if known not in (None, self._inode):
            self.close()
        if self._inode is None:
            raise database_fault(FileNotFoundError("the file is gone"), self._path)

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode={self._mode}"
        connection = sqlite3.connect(
            uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        # A damaged row must still be readable, or `verify` could not name it.
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")
        return connection

    def _prepare(self, found: str | None) -> None:
        try:
            with closing(self._connect()) as connection:
                _switch_to_wal(connection)
                # Another process may have done the upgrade while this one waited.
                if found and [(found,)] == [*connection.execute("SELECT * FROM alembic_version")]:
                    with closing(sqlite3.connect(f"{self._path}.{found}.bak")) as backup:
                        connection.backup(backup)
        except sqlite3.Error as error:
            raise database_fault(error, self._path) from error


@lru_cache
def _compiled(statement: UpdateBase, *names: str) -> str:
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=names))


def _take(spare: list[Connection]) -> Connection | None:
    try:
        return spare.pop()  # in one step, since threads share the list
    except IndexError:
        return None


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
