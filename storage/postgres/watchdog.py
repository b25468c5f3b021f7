"""Ends the statements that the server will never answer.

TCP notices nothing if a proxy acknowledges the traffic and drops it, or if the server is stopped.
A fixed deadline would also end an honest wait for a lock, or a long upgrade. So once a statement
has waited for a while, a thread asks the server over a new connection whether it is at work on it.
"""

import os
import selectors
import socket
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus

Connection = psycopg.Connection[Any]
TICK_SECONDS = 0.5
# These count ticks and not time, since an answer may have come while this process was frozen.
ASK_AFTER_TICKS = 4
END_AFTER_TICKS = 8
# How long the server gets to accept a connection, unless the URL says otherwise, and to answer.
ANSWER_SECONDS = 10
# A process that has no connection yet has nothing else to do, so it waits out a short stall.
FIRST_CONNECT_SECONDS = 35
# A pid alone may be reused, or be that of another server after a failover.
_BACKEND = "pid || ' ' || extract(epoch FROM backend_start)"
_OWN_BACKEND = f"SELECT {_BACKEND} FROM pg_stat_activity WHERE pid = pg_backend_pid()"
_AT_WORK = f"""SELECT {_BACKEND} FROM pg_stat_activity
    WHERE wait_event IS DISTINCT FROM 'ClientRead' OR state_change > now() - interval '1 second'"""
_TERMINATE = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {_BACKEND} = ANY(%s)"


@dataclass
class _Watched:
    backend: str = ""
    """The server's process for the connection, once that is known."""
    silent_ticks: int = 0


class Watchdog:
    """Makes and watches all of this process's connections to one database."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._watched: WeakKeyDictionary[Connection, _Watched] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._has_connected = False
        self._is_server_silent = False
        self.abandoned: set[str] = set()
        """The server's processes for the connections that were ended here. They may hold locks."""
        threading.Thread(target=self._watch, name="database watchdog", daemon=True).start()

    def connect(self) -> Connection:
        """Open a connection. While the server is silent this fails at once, so no loop is held up.

        Abandoned processes are ended first. That frees their locks, and means that a commit which
        is still on its way cannot take effect later.
        """
        if self._is_server_silent:
            raise psycopg.OperationalError("the server does not answer")
        try:
            connection = self._open(
                ANSWER_SECONDS if self._has_connected else FIRST_CONNECT_SECONDS
            )
        except psycopg.errors.ConnectionTimeout:
            self._is_server_silent = True
            raise
        self._has_connected = True
        watched = _Watched()
        with self._lock:
            self._watched[connection] = watched
        [(watched.backend,)] = connection.execute(_OWN_BACKEND).fetchall()
        abandoned = self.abandoned.copy()
        if abandoned:
            connection.execute(_TERMINATE, [list(abandoned)])
            self.abandoned -= abandoned
        return connection

    def _open(self, seconds: int) -> Connection:
        settings: dict[str, Any] = {"connect_timeout": seconds} | self._settings
        return psycopg.connect(autocommit=True, **settings)

    def _watch(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            self._tick()

    def _tick(self) -> None:
        with self._lock:
            everyone = dict(self._watched)
        for connection, watched in everyone.items():
            watched.silent_ticks = watched.silent_ticks + 1 if _is_waiting(connection) else 0
        late = {c: w for c, w in everyone.items() if w.silent_ticks >= ASK_AFTER_TICKS}
        if not (late or self._is_server_silent):
            return
        at_work = self._backends_at_work()
        self._is_server_silent = at_work is None
        for connection, watched in late.items():
            if watched.backend in (at_work or ()) or not _is_waiting(connection):
                watched.silent_ticks = 0
        if at_work is None:
            lost = {c for c in everyone if _is_waiting(c)}
        else:
            lost = {c for c, watched in late.items() if watched.silent_ticks >= END_AFTER_TICKS}
        if lost:
            # The idle ones have gone the same way, and each would cost another wait.
            idle = {c for c in everyone if c.info.transaction_status == TransactionStatus.IDLE}
            for connection in lost | idle:
                self.abandoned.add(everyone[connection].backend)
                _shut_down(connection)

    def _backends_at_work(self) -> set[str] | None:
        """Return the server's processes that are at work, or None if the server is silent."""
        try:
            with closing(self._open(ANSWER_SECONDS)) as connection:
                return _first_column(connection, _AT_WORK)
        except psycopg.errors.ConnectionTimeout:
            return None
        except (psycopg.Error, OSError):  # a refusal is no silence, and each caller should see it
            return set()


def _is_waiting(connection: Connection) -> bool:
    return connection.info.transaction_status == TransactionStatus.ACTIVE


def _shut_down(connection: Connection) -> None:
    """Wake the thread that waits on the connection, with an error. That thread then closes it."""
    with suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(connection.fileno())) as own:
        own.shutdown(socket.SHUT_RDWR)


def _first_column(connection: Connection, query: str) -> set[str] | None:
    """Run a query through libpq, where the wait can have a limit. Return None at that limit."""
    libpq = connection.pgconn
    libpq.send_query(query.encode())
    with selectors.DefaultSelector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        while libpq.is_busy():
            is_readable = selector.select(ANSWER_SECONDS)
            if not is_readable:
                return None
            libpq.consume_input()
    result = libpq.get_result()
    if result is None or result.status != ExecStatus.TUPLES_OK:
        return set()
    values = (result.get_value(row, 0) for row in range(result.ntuples))
    return {value.decode() for value in values if value}
