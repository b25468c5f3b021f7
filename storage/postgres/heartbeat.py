"""Sends this process's heartbeats to Procrastinate, whether it is a daemon or a command."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from loopd.common.errors import LoopdError
from loopd.storage import clock
from loopd.storage.home import Home
from loopd.storage.postgres import client
from loopd.storage.postgres.jobs import Jobs

BEATS_PER_TIMEOUT = 6
MAX_INTERVAL_SECONDS = 5
RECONNECT_SECONDS = 15
PRUNE_AFTER_SECONDS = 2 * client.MAX_TIMEOUT_SECONDS
_INSERT = "INSERT INTO workers (id, host, pid, timeout, started_at) VALUES (%s, %s, %s, %s, %s)"


class Heartbeat:
    """Beats on a connection of its own, so that no wait for a lock makes the process look dead."""

    def __init__(self, home: Home) -> None:
        self.timeout = client.worker_timeout()
        self._url = home.url or ""
        self._host = home.host
        self._connection: client.Connection | None = None
        self._connection_lock = threading.Lock()
        self._stopped = threading.Event()
        self._last_beat = time.monotonic()
        # This process may have started because an outage has just ended.
        self._grace_until = self._last_beat + min(self.timeout, RECONNECT_SECONDS)
        self._pending_writes: deque[Callable[[], None]] = deque()
        with self._connected() as connection:
            self.worker = self._register(connection)
        threading.Thread(target=self._keep_beating, name="heartbeat", daemon=True).start()
        atexit.register(self.stop)

    @property
    def can_detect_dead_workers(self) -> bool:
        """Whether missing heartbeats prove that another worker is dead.

        If this process could not reach the database, the others may need time to reach it too.
        """
        now = time.monotonic()
        return now >= self._grace_until and not self._is_overdue(now)

    def retry_later(self, write: Callable[[], None]) -> None:
        """Do a write once the database is reachable again."""
        self._pending_writes.append(write)

    def stop(self, *, keep_runs: bool = False) -> None:
        """Stop the heartbeats, and unregister.

        With `keep_runs` it stays registered, so no other host takes its runs before the timeout.
        """
        if self._stopped.is_set():
            return
        self._stopped.set()
        with suppress(LoopdError), self._connected() as connection, connection:
            if keep_runs:
                Jobs(connection).beat(self.worker)
            else:
                Jobs(connection).unregister(self.worker)
                connection.execute("DELETE FROM workers WHERE id = %s", [self.worker])

    def _is_overdue(self, now: float) -> bool:
        return now >= self._last_beat + self.timeout * 2 / 3

    def _keep_beating(self) -> None:
        interval = min(self.timeout / BEATS_PER_TIMEOUT, MAX_INTERVAL_SECONDS)
        while not self._stopped.wait(interval):
            with suppress(LoopdError), self._connected() as connection:
                if not self._stopped.is_set():
                    self._beat(connection)
            with suppress(LoopdError):
                while self._pending_writes:
                    self._pending_writes[0]()
                    self._pending_writes.popleft()

    def _beat(self, connection: client.Connection) -> None:
        Jobs(connection).beat(self.worker)
        own_row = connection.execute("SELECT 1 FROM workers WHERE id = %s", [self.worker])
        if not own_row.rowcount:  # it was pruned during a long sleep
            old = self.worker
            self.worker = self._register(connection)
            connection.execute("UPDATE runs SET worker = %s WHERE worker = %s", [self.worker, old])
        now = time.monotonic()
        if self._is_overdue(now):
            self._grace_until = now + self.timeout
        self._last_beat = now

    def _register(self, connection: client.Connection) -> int:
        with connection.transaction():
            pruned = Jobs(connection).prune(PRUNE_AFTER_SECONDS)
            if pruned:
                connection.execute("DELETE FROM workers WHERE id = ANY(%s)", [pruned])
            worker = Jobs(connection).register()
            values = [worker, self._host, os.getpid(), self.timeout, clock.stamp()]
            connection.execute(_INSERT, values)
        return worker

    @contextmanager
    def _connected(self) -> Iterator[client.Connection]:
        with self._connection_lock:
            try:
                if self._connection is None or self._connection.closed:
                    self._connection = client.connect(self._url)
                yield self._connection
            except client.Error as error:
                raise client.database_error(error, self._url) from None
