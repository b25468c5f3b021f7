"""Tests whether two configurations differ on the same tasks, and by how much they may.

The test is McNemar's exact one. The interval is Fay and Lumbard's melded one (Statistics in
Medicine, 2021), which leaves out 0 exactly when that test finds a difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import comb
from typing import Self

LEVEL = 0.05
FEWEST_TO_DIFFER = 6
"""With fewer tasks on which two differ, not even all of them going one way is significant."""
_CELLS = 200


@dataclass(frozen=True)
class PairedDifference:
    """How often something is true of a configuration, less how often it is of the baseline.

    The fields are the keys of its JSON.
    """

    more: int
    """The tasks on which it is true only of the configuration."""
    fewer: int
    """The tasks on which it is true only of the baseline."""
    difference: float
    """As a share of all the tasks, from -1 to 1."""
    low: float
    high: float
    """The ends of the 95% confidence interval."""
    p_value: float
    significant: bool

    @classmethod
    def of(cls, pairs: Sequence[tuple[bool, bool]]) -> Self:
        """Return the difference. Each pair is one task: the configuration, then the baseline."""
        tasks, more, fewer = len(pairs), pairs.count((True, False)), pairs.count((False, True))
        p_value = min(1, 2 * _at_least(max(more, fewer), more + fewer, 0.5))
        return cls(
            more=more,
            fewer=fewer,
            difference=round((more - fewer) / tasks, 4),
            low=round(_lowest(tasks, more, fewer), 4),
            high=round(-_lowest(tasks, fewer, more), 4),
            p_value=round(p_value, 6),
            significant=p_value <= LEVEL,
        )


def _lowest(tasks: int, more: int, fewer: int) -> float:
    """Return the interval's lower end.

    The difference is `share * (2 * lead - 1)`. The share is that of the tasks on which the two
    differ, and the lead is the part of those that go to the first. Each has the distribution of
    its own exact confidence limit, and this finds the quantile of their product.
    """
    differing = more + fewer
    is_positive = _at_least(more, differing, 0.5) <= LEVEL / 2
    least = differing if is_positive else differing + 1  # whichever limit gives the lower end
    below = [*(_at_least(least, tasks, edge / _CELLS) for edge in range(_CELLS)), 1]
    shares = {(cell + 0.5) / _CELLS: b - a for cell, (a, b) in enumerate(pairwise(below))}
    low, high = -1.0, 1.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        chance = sum(
            weight * _at_least(more, differing, (middle / share + 1) / 2)
            for share, weight in shares.items()
            if weight > 1e-9
        )
        low, high = (middle, high) if chance <= LEVEL / 2 else (low, middle)
    return (low + high) / 2


def _at_least(successes: int, trials: int, chance: float) -> float:
    """Return the upper tail of the binomial distribution. No chance below 0 reaches it."""
    if chance < 0:
        return 0
    chance = min(chance, 1)
    counts = range(successes, trials + 1)
    return sum(comb(trials, k) * chance**k * (1 - chance) ** (trials - k) for k in counts)
