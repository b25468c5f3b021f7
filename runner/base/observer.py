"""How the driver reports to a terminal or a worker, and asks the user."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import Entry
from loopd.statemachine.pipeline import Phase
from loopd.statemachine.plans.model import Plan
from loopd.statemachine.run import Run
from loopd.storage.stop_requests import StopRequest

Answer = Literal["run", "skip", "pause"]
PlanAnswer = Literal["accept", "edited", "pause"]


class Observer:
    """The default, which shows nothing and agrees to everything."""

    request: StopRequest | None = None
    """Set from a signal handler or another thread, to stop the run."""

    def entry(self, entry: Entry, run: Run) -> None:
        """Take note of an event that was journaled."""

    def activity(self, run: Run, lines: Sequence[str]) -> None:
        """Take a step's new output. This is called several times a second, also with none."""

    def note(self, text: str) -> None:
        """Show something that the user should know, and that is no event."""

    def reason_to_defer(self, run: Run) -> Stop | None:
        """Return why the next step is to be left for later, if it is."""
        return None

    def require_answers(self) -> None:
        """Raise an `InputError` if nobody is there to be asked."""

    def ask(self, phase: Phase, give_up: Callable[[], bool]) -> Answer | None:
        """Ask whether to start a phase. Return None as soon as `give_up` returns true."""
        return "run"

    def ask_about_plan(
        self, path: Path, plan: Plan | None, problem: str | None, give_up: Callable[[], bool]
    ) -> PlanAnswer | None:
        """Ask about the plan in `path`, which the user may edit. A `problem` bars accepting it."""
        return "accept"
