"""A sum of money that may be unknown or partial, and the one way to show it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from loopd.common.text import count, dollars


@dataclass(frozen=True, slots=True)
class Cost:
    """What some agent calls have cost. `Cost()` is that of no call at all."""

    usd: float | None = None
    """The sum of the calls that have a price, or None if none has."""
    unpriced_calls: int = 0

    @classmethod
    def of_call(cls, usd: float | None) -> Self:
        return cls(None, 1) if usd is None else cls(usd)

    @classmethod
    def sum(cls, costs: Iterable["Cost"]) -> "Cost":
        parts = list(costs)
        known = [cost.usd for cost in parts if cost.usd is not None]
        return cls(
            round(sum(known), 8) if known else None, sum(cost.unpriced_calls for cost in parts)
        )

    def __add__(self, other: "Cost") -> "Cost":
        return Cost.sum((self, other))

    def without(self, part: "Cost") -> "Cost":
        """Return what is left once a part of these calls is taken out."""
        usd = round((self.usd or 0) - (part.usd or 0), 8)
        return Cost(usd if usd > 0 else None, max(self.unpriced_calls - part.unpriced_calls, 0))

    def times(self, factor: float) -> "Cost":
        """Return a share of the cost, which is as incomplete as the whole."""
        return Cost(None if self.usd is None else self.usd * factor, self.unpriced_calls)

    def per(self, number: int) -> "Cost":
        """Return the mean for each of so many things, if there are any."""
        if not number:
            return Cost()
        return Cost(None if self.usd is None else round(self.usd / number, 6), self.unpriced_calls)

    def __bool__(self) -> bool:
        """Return whether there was any call."""
        return self.usd is not None or self.unpriced_calls > 0

    @property
    def is_unknown(self) -> bool:
        """Whether nothing is known of it. A free call says nothing about those with no price."""
        return self.unpriced_calls > 0 and not self.usd

    @property
    def is_partial(self) -> bool:
        return self.unpriced_calls > 0 and bool(self.usd)

    def __str__(self) -> str:
        """Return `$1.20`, or `$1.20+` if it is partial, or `unknown`, or `-` for no call."""
        if self.is_unknown:
            return "unknown"
        if self.usd is None:
            return "-"
        return dollars(self.usd) + ("+" if self.is_partial else "")

    @property
    def phrase(self) -> str:
        """The cost for a place with no heading, such as a list of facts. Empty for no call."""
        if self.is_unknown:
            return "cost unknown"
        return str(self) if self else ""

    @property
    def note(self) -> str:
        """What the `+` stands for, if there is one."""
        if not self.is_partial:
            return ""
        return f"without {count(self.unpriced_calls, 'call')} of unknown cost"
