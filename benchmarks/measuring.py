"""What the benchmarks share. Each module has `measure(folder)`, which yields measurements."""

import statistics
import time
from typing import NamedTuple


class Measurement(NamedTuple):
    title: str
    figures: str
    """loopd's figure and its baseline's, from the same run."""
    value: float
    """The ratio of the two, or whatever else the title names."""
    target: float | None = None
    """None for a value that is only reported."""
    at_most: bool = True

    @property
    def misses_target(self):
        if self.target is None:
            return False
        return self.value > self.target if self.at_most else self.value < self.target

    def __str__(self):
        if self.target is None:
            result = "no target"
        else:
            limit = "at most" if self.at_most else "at least"
            result = f"{limit} {self.target:g}: {'MISSED' if self.misses_target else 'met'}"
        return f"{self.title}\n  {self.figures}\n  {self.value:.3g}, {result}"


def medians(*calls, times=9):
    """Return the median seconds of each call. They take turns, so load affects all alike."""
    taken = [[] for _ in calls]
    for _ in range(times):
        for call, timings in zip(calls, taken, strict=True):
            began = time.perf_counter()
            call()
            timings.append(time.perf_counter() - began)
    return [statistics.median(timings) for timings in taken]
