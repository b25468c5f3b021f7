"""Keeps this process alive in Procrastinate's eyes, whether it is a daemon or a command."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from loopd.common.errors import DatabaseUnavailable
from loopd.storage import clock
from loopd.storage.home import Home
from loopd.storage.postgres import client
from loopd.storage.postgres.jobs import Jobs

BEATS_IN_A_TIMEOUT, LONGEST_PAUSE_SECONDS = 6, 5
RECONNECT_SECONDS = 15
FORGOTTEN_AFTER_SECONDS = 2 * client.LONGEST_TIMEOUT_SECONDS
_ENTER = "INSERT INTO workers (id, host, pid, timeout, started_at) VALUES (%s, %s, %s, %s, %s)"


class Heartbeat:
    """It has a connection of its own, so that no wait for a lock makes the process look dead."""

    def __init__(self, home: Home) -> None:
        self._url, self._host, self.timeout = home.url or "", home.host, client.worker_timeout()
        self._connection: client.Connection | None = None
        self._stopped, self._turn = threading.Event(), threading.Lock()
        self._last = time.monotonic()
        # It may have started because an outage has just ended.
        self._doubtful_until = self._last + min(self.timeout, RECONNECT_SECONDS)
        self._owed: deque[Callable[[], None]] = deque()
        with self._connected() as connection:
            self.worker = self._register(connection)
        threading.Thread(target=self._keep_beating, daemon=True).start()
        atexit.register(self.stop)

    @property
    def can_judge(self) -> bool:
        """If the database was out of our reach, the others may need time to reach it too."""
        return self._doubtful_until <= time.monotonic() < self._last + self.timeout * 2 / 3

    def owe(self, write: Callable[[], None]) -> None:
        """To be done once the database is back."""
        self._owed.append(write)

    def stop(self, *, keep_runs: bool = False) -> None:
        """With `keep_runs` it only falls silent, so no other host takes them until the timeout."""
        if not self._stopped.is_set():
            self._stopped.set()
            with suppress(DatabaseUnavailable), self._connected() as connection, connection:
                if keep_runs:
                    Jobs(connection).beat(self.worker)
                else:
                    Jobs(connection).unregister(self.worker)
                    connection.execute("DELETE FROM workers WHERE id = %s", [self.worker])

    def _keep_beating(self) -> None:
        pause = min(self.timeout / BEATS_IN_A_TIMEOUT, LONGEST_PAUSE_SECONDS)
        while not self._stopped.wait(pause):
            with suppress(DatabaseUnavailable), self._connected() as connection:
                if not self._stopped.is_set():
                    self._beat(connection)
            with suppress(DatabaseUnavailable):
                while self._owed:
                    self._owed[0]()
                    self._owed.popleft()

    def _beat(self, connection: client.Connection) -> None:
        Jobs(connection).beat(self.worker)
        if not connection.execute("SELECT 1 FROM workers WHERE id = %s", [self.worker]).rowcount:
            old, self.worker = self.worker, self._register(connection)  # after a long sleep
            connection.execute("UPDATE runs SET worker = %s WHERE worker = %s", [self.worker, old])
        if (now := time.monotonic()) > self._last + self.timeout * 2 / 3:
            self._doubtful_until = now + self.timeout
        self._last = now

    def _register(self, connection: client.Connection) -> int:
        with connection.transaction():
            if gone := Jobs(connection).prune(FORGOTTEN_AFTER_SECONDS):
                connection.execute("DELETE FROM workers WHERE id = ANY(%s)", [gone])
            worker = Jobs(connection).register()
            connection.execute(
                _ENTER, [worker, self._host, os.getpid(), self.timeout, clock.stamp()]
            )
        return worker

    @contextmanager
    def _connected(self) -> Iterator[client.Connection]:
        with self._turn:
            try:
                if self._connection is None or self._connection.closed:
                    self._connection = client.connect(self._url)
                yield self._connection
            except client.Error as error:
                raise client.fault(error, self._url) from None
