"""The result of one of `doctor`'s checks."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str | None = None

    @classmethod
    def from_message(
        cls, name: str, status: Literal["warning", "failed"], message: object
    ) -> "Check":
        """loopd's errors and warnings give the cause in their first sentence, and then the fix."""
        cause, _, fix = str(message).partition(". ")
        return cls(name, status, cause, fix or None)
