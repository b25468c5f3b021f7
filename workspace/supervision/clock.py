"""Measures time without the periods in which this process was frozen."""

import time

LONGEST_GAP_SECONDS = 0.5


class RunningClock:
    """The seconds since it was made. Read it several times a second.

    A long gap between two readings means SIGSTOP, a paused virtual machine or a suspended laptop.
    No system clock leaves out all of those. A gap still counts a little, so that a deadline is
    reached on a machine that is only slow.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._read_at = time.monotonic()

    def now(self) -> float:
        previous, self._read_at = self._read_at, time.monotonic()
        self._seconds += min(self._read_at - previous, LONGEST_GAP_SECONDS)
        return self._seconds
