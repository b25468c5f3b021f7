"""What the benchmarks share. Each module has `measure(folder)`, which yields its rows."""

import statistics
import time
from typing import NamedTuple


class Row(NamedTuple):
    what: str
    found: str
    """loopd's figure and its baseline's, from the same run."""
    value: float
    """The ratio, or whatever else the target is about."""
    target: float
    at_most: bool = True

    @property
    def met(self):
        return self.value <= self.target if self.at_most else self.value >= self.target


def medians(*calls, times=9):
    """The seconds that each takes. They take turns, so a busy moment hits all alike."""
    taken = [[] for _ in calls]
    for _ in range(times):
        for call, own in zip(calls, taken, strict=True):
            began = time.perf_counter()
            call()
            own.append(time.perf_counter() - began)
    return [statistics.median(own) for own in taken]
