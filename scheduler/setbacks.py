"""Runs that a worker could not drive at all. They are tried again, and then blocked."""

import errno
import time
from contextlib import suppress
from dataclasses import dataclass

from loopd.runner import control
from loopd.runner.watcher import Watcher
from loopd.statemachine.errors import DatabaseAway, LoopdError, OwnedError
from loopd.statemachine.events import RunBlocked, Stop
from loopd.statemachine.table import Refused
from loopd.storage.database import Database
from loopd.storage.journal import Journal

MOST_TRIES = 3
LONGEST_PAUSE_SECONDS = 60


@dataclass
class _Setback:
    tries: int = 0
    until: float = 0
    hopeless: bool = False


class Setbacks:
    def __init__(self, database: Database, observer: Watcher) -> None:
        self._database, self._observer = database, observer
        self._of: dict[str, _Setback] = {}

    def is_pausing(self, run_id: str) -> bool:
        return run_id in self._of and time.monotonic() < self._of[run_id].until

    def is_hopeless(self, run_id: str) -> bool:
        """Not even the block could be journaled, as when the journal is damaged."""
        return run_id in self._of and self._of[run_id].hopeless

    def forget(self, run_id: str) -> None:
        self._of.pop(run_id, None)

    def add(self, run_id: str, error: Exception) -> None:
        if isinstance(error, OwnedError):
            return
        said = str(error) if isinstance(error, LoopdError | OSError) else repr(error)
        self._observer.note(f"{run_id}: {said}")
        setback = self._of.setdefault(run_id, _Setback())
        setback.until = time.monotonic() + min(0.5 * 2**setback.tries, LONGEST_PAUSE_SECONDS)
        setback.tries = min(setback.tries + 1, 20)
        if setback.tries < MOST_TRIES or may_pass(error):
            return
        setback.hopeless = True
        with suppress(LoopdError, Refused), Journal.claim(self._database, run_id) as journal:
            stop = Stop(reason="fault", detail=f"loopd could not drive it: {said}")
            control.put_off(journal, RunBlocked(stop=stop), self._observer)
            self.forget(run_id)


def may_pass(error: Exception) -> bool:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return full or isinstance(error, DatabaseAway)
