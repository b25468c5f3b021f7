"""What a run has taken from another run's check of the same base."""

from loopd.statemachine.records import Record
from loopd.statemachine.results import Gated


class SharedBaseResult(Record):
    run: str
    step: int
    """That run's step which has checked the base."""
    green: tuple[str, ...] = ()
    """The gates that have passed there."""
    red: dict[str, Gated] = {}

    def __str__(self) -> str:
        return f"with the result of step {self.step} of run {self.run}"
