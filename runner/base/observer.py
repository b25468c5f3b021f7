"""How a run talks to whoever is driving it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from loopd.statemachine.events import Entry, Stop
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.plans.model import Plan
from loopd.statemachine.run import Run
from loopd.storage.stop_requests import StopRequest

Answer = Literal["run", "skip", "pause"]
PlanAnswer = Literal["accept", "edited", "pause"]


class Observer:
    """This one shows nothing and agrees to everything."""

    request: StopRequest | None = None
    """Set from a signal handler or another thread, to stop the run."""

    def entry(self, entry: Entry, run: Run) -> None:
        """An event was journaled."""

    def activity(self, run: Run, lines: Sequence[str]) -> None:
        """Called several times a second during a step, with what it has printed since."""

    def note(self, text: str) -> None:
        """Something that the user should know, and that is no event."""

    def reason_to_defer(self, run: Run) -> Stop | None:
        """Why the next step is to be left for later, if it is."""
        return None

    def require_answers(self) -> None:
        """Raise an `InputError` if nobody is there to be asked."""

    def ask(self, phase: Phase, give_up: Callable[[], bool]) -> Answer | None:
        """Whether to start a phase. Returns None as soon as `give_up` holds."""
        return "run"

    def ask_about_plan(
        self, path: Path, plan: Plan | None, problem: str | None, give_up: Callable[[], bool]
    ) -> PlanAnswer | None:
        """`path` is the plan's file, to be edited. With a `problem`, it cannot be accepted."""
        return "accept"
