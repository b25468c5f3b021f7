"""Has the daemon apply `auto_clean`, in a thread that takes a small share of a core."""

import resource
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from loopd.common.errors import DatabaseUnavailable
from loopd.runner.base.observer import Observer
from loopd.scheduler.clean_passes import CleanPasses
from loopd.scheduler.errors import report_error
from loopd.storage import clock
from loopd.storage.database import Database

CPU_SHARE = 0.001
MIN_PAUSE_SECONDS = 10
# Processor time that was not used is saved up for this long, and a debt lasts no longer either.
_ACCOUNT_SECONDS = 3 * 3600
_STOP_SECONDS = 1


class Cleaner:
    def __init__(self, database: Database, observer: Observer) -> None:
        self._home = database.home
        self._is_stopping = False
        self._passes = CleanPasses(database, observer, give_up=lambda: self._is_stopping)
        self._thread: threading.Thread | None = None
        self._ended_at = 0.0
        self._paid_until = 0.0
        """When the share will have covered the processor time of all passes so far."""

    def tick(self) -> None:
        """Start a pass if one is due."""
        if self._thread and self._thread.is_alive():
            return
        now = clock.now().timestamp()
        pause = max(MIN_PAUSE_SECONDS, self._paid_until - self._ended_at)
        if not 0 <= now - self._ended_at < pause:
            self._start()

    def finish(self, give_up: Callable[[], bool]) -> None:
        """Make one last pass, for a daemon that has nothing else left to do."""
        self._wait(give_up)
        if not give_up():
            self._start()
            self._wait(give_up)

    def stop(self) -> None:
        """End the pass. The next daemon completes a removal that takes longer."""
        self._is_stopping = True
        if self._thread:
            self._thread.join(_STOP_SECONDS)

    def _wait(self, give_up: Callable[[], bool]) -> None:
        while self._thread and self._thread.is_alive() and not give_up():
            self._thread.join(0.1)

    def _start(self) -> None:
        thread = threading.Thread(target=self._clean, name="auto_clean", daemon=True)
        thread.start()
        self._thread = thread

    def _clean(self) -> None:
        began = _cpu_seconds()
        try:
            with suppress(DatabaseUnavailable):  # the daemon's own poll reports it
                self._passes.run()
        except Exception as error:  # cleaning must not stop the daemon
            if not self._is_stopping:
                self._passes.say_once("", f"has failed: {report_error(error, self._home)}")
        now = clock.now().timestamp()
        owed = (_cpu_seconds() - began) / CPU_SHARE
        paid_until = max(self._paid_until, now - _ACCOUNT_SECONDS) + owed
        self._paid_until, self._ended_at = min(paid_until, now + _ACCOUNT_SECONDS), now


def _cpu_seconds() -> float:
    """Return this thread's time, and that of all child processes. A busy daemon so cleans later."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime
