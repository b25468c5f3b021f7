"""Exponential back-off, for every retry in loopd."""

import math
import random

# Far beyond any cap, and small enough not to overflow a float.
_LARGEST_EXPONENT = 64


def delay(retries: int, *, first: float, cap: float = math.inf, jitter: bool = False) -> float:
    """Return the seconds to wait, given how many retries there have been already.

    The wait starts at `first` and doubles up to `cap`. With `jitter` it is shortened by up to half,
    so that callers which failed together do not retry together.
    """
    seconds = min(math.ldexp(first, min(retries, _LARGEST_EXPONENT)), cap)
    return seconds * random.uniform(0.5, 1) if jitter else seconds
