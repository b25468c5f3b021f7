"""What ties a driver to the database while it works: requests to stop, and in a team its hold."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from loopd.common.errors import DatabaseUnavailable
from loopd.common.text import plain
from loopd.runner.base.observer import Observer
from loopd.statemachine.records import storable
from loopd.storage import log_tails, stop_requests
from loopd.storage.journal import Journal
from loopd.storage.stop_requests import StopRequest

# A team's database hears from every run, so each asks less often than it would ask a file.
ASK_SECONDS, TAIL_SECONDS = 1, 5
TAIL_LINES, TAIL_WIDTH = 40, 200
# So many faults in a row with the database in reach are no outage, and will not pass.
MOST_FAULTS = 5


class Control:
    def __init__(self, journal: Journal, observer: Observer) -> None:
        self._journal, self._watcher, self._shared = journal, observer, journal.database.home.shared
        self._stored: StopRequest | None = None
        self._next_ask = self._next_tail = 0.0
        self._tail, self._unsaved = deque[str](maxlen=TAIL_LINES), False
        self._faults = 0

    def request(self) -> StopRequest | None:
        self._stored = stop_requests.strongest(self._journal.database, self._journal.run.id)
        return self._strongest()

    def glance(self) -> StopRequest | None:
        """For loops that wait. It raises if the run is no longer ours."""
        if not self._shared:
            return self.request()
        if time.monotonic() >= self._next_ask:
            with suppress(DatabaseUnavailable):
                self.request()
                self._journal.confirm()
            self._next_ask = time.monotonic() + ASK_SECONDS
        return self._strongest()

    def is_urgent(self) -> bool:
        return (request := self.glance()) is not None and request.urgent

    def start_tail(self) -> None:
        self._tail.clear()
        self._unsaved, self._next_tail = False, 0

    def hear(self, lines: Sequence[str], *, last: bool = False) -> None:
        """Keep the end of the step's output where other hosts can read it."""
        if not self._shared:
            return
        self._tail.extend(storable(plain(line[:TAIL_WIDTH])) for line in lines[-TAIL_LINES:])
        self._unsaved |= bool(lines)
        if self._unsaved and (last or time.monotonic() >= self._next_tail):
            run, text = self._journal.run, "".join(f"{line}\n" for line in self._tail)
            with suppress(DatabaseUnavailable):
                log_tails.save(self._journal.database, run.id, run.steps, text)
                self._unsaved = False
            self._next_tail = time.monotonic() + TAIL_SECONDS

    def holding_on(self, act: Callable[[], None]) -> None:
        """Sit out an outage of a team's database. The caller then goes on as after a crash."""
        try:
            act()
            self._faults = 0
        except DatabaseUnavailable as error:
            self._faults += 1
            if not self._shared or self._faults > MOST_FAULTS:
                raise
            self._watcher.note(f"{error} Trying again; no work is lost.")
            while not self._is_back():
                if self._watcher.request:
                    raise

    def _is_back(self) -> bool:
        for _ in range(5):
            self._watcher.activity(self._journal.run, [])
            time.sleep(0.1)
        try:
            self._journal.confirm()
        except DatabaseUnavailable:
            return False
        return True

    def _strongest(self) -> StopRequest | None:
        stored = self._stored
        return stored if stored and stored.urgent else self._watcher.request or stored
