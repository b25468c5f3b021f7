"""The database as a SQLite file in the home."""

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from sqlalchemy import Connection, NullPool, UpdateBase, create_engine, exc
from sqlalchemy.dialects import sqlite

from loopd.common.errors import LoopdError
from loopd.storage import locks, reserve
from loopd.storage.home import Home
from loopd.storage.revision import BUSY_SECONDS, connect, database_error

_READ = "BEGIN"
_MAX_SPARE_CONNECTIONS = 6
# All the files of a process share one engine, since each engine compiles every statement anew.
_opener: ContextVar[Callable[[], sqlite3.Connection]] = ContextVar("opener")
_ENGINE = create_engine("sqlite://", creator=lambda: _opener.get()(), poolclass=NullPool)


class SQLiteBackend:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.database
        self._mode = "rwc"
        self._inode: int | None = None
        self.name = str(self._path)
        self._spare: list[Connection] = []

    def transaction(self, mode: str) -> AbstractContextManager[Connection]:
        """Open a transaction. A writer locks first, since after a read SQLite would not wait."""
        if mode != "read":
            reserve.make_room(self._home)
        return self._transaction(_READ if mode == "read" else "BEGIN IMMEDIATE")

    def change(
        self, connection: Connection, statement: UpdateBase, values: Mapping[str, object]
    ) -> int:
        """Run the statement on the driver, since SQLAlchemy takes longer than SQLite itself."""
        sql = _compiled(statement, *values)
        cursor = connection.connection.cursor()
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
        reserve.refill(self._home)
        self._mode = "rw"  # if the file goes away, an empty one must not take its place
        with suppress(OSError):  # a full disk must not keep anyone from reading
            self._home.runs.mkdir(exist_ok=True)
        self._reconnect_if_replaced()

    def close(self) -> None:
        """Close the connections. One that is in use returns to the old list, and is not reused."""
        spare, self._spare = self._spare, []
        while True:
            connection = _take(spare)
            if connection is None:
                break
            connection.close()

    @contextmanager
    def _transaction(self, *first: str) -> Iterator[Connection]:
        if self._mode == "rw":
            self._reconnect_if_replaced()
        try:
            with self._connection() as connection, connection.begin():
                for statement in first:
                    connection.connection.cursor().execute(statement)
                yield connection
                if first == (_READ,):  # a commit would fail if a query has met damage
                    connection.rollback()
        except exc.IntegrityError:
            raise
        except exc.DatabaseError as error:
            raise database_error(error.orig, self._home) from error
        except sqlite3.Error as error:
            raise database_error(error, self._home) from error

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        """Lend a connection, and keep it for reuse: a pool adds a sixth to an append's time."""
        spare = self._spare
        connection = _take(spare) or self._new_connection()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        if len(spare) < _MAX_SPARE_CONNECTIONS:
            spare.append(connection)
        else:
            connection.close()

    def _new_connection(self) -> Connection:
        token = _opener.set(self._connect)
        try:
            return _ENGINE.connect().execution_options(home=self._home)
        finally:
            _opener.reset(token)

    def _reconnect_if_replaced(self) -> None:
        """Close the connections if the file was moved or replaced. They would still write to it."""
        known = self._inode
        self._inode = _inode(self._path)
        if known not in (None, self._inode):
            self.close()
        if self._inode is None:
            raise database_error(FileNotFoundError("the file is gone"), self._home)

    def _connect(self) -> sqlite3.Connection:
        connection = connect(self._path, self._mode)
        connection.execute("PRAGMA synchronous=FULL")
        connection.execute("PRAGMA foreign_keys=ON")
        return connection

    def _prepare(self, found: str | None) -> None:
        """Switch to write-ahead logging, and back up a database that is about to be upgraded."""
        try:
            with closing(self._connect()) as connection:
                _switch_to_wal(connection)
                # Another process may have done the upgrade while this one waited.
                if found and _has_revision(connection, found):
                    with closing(sqlite3.connect(f"{self._path}.{found}.bak")) as backup:
                        connection.backup(backup)
        except sqlite3.Error as error:
            raise database_error(error, self._home) from error


@lru_cache
def _compiled(statement: UpdateBase, *names: str) -> str:
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=names))


def _has_revision(connection: sqlite3.Connection, revision: str) -> bool:
    return connection.execute("SELECT * FROM alembic_version").fetchall() == [(revision,)]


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
    """Retry the switch, which ignores the busy timeout and fails while another process reads."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
