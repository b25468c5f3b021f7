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
        """Return a check for one of loopd's errors or warnings.

        These give the cause in their first sentence, and the fix after it.
        """
        cause, _, fix = str(message).partition(". ")
        return cls(name, status, cause, fix or None)
