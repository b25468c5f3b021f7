"""The events of setup, checks and side steps. Each docstring's first line goes into the manual."""

from loopd.statemachine.events import Event, StepEnded
from loopd.statemachine.records import MaskedText
from loopd.statemachine.results import (
    Gated,
    TakenOut,
)


class CheckFailedOnce(StepEnded):
    """A gate or the clean check is red, and is run once more before a coder is paid."""

    type = "check_failed_once"
    result: Gated


class GateChangedFiles(StepEnded):
    """A gate has rewritten or built files of the commit. There is a new commit, to be checked."""

    type = "gate_changed_files"
    committed: tuple[MaskedText, ...] = ()
    made: tuple[MaskedText, ...] = ()
    taken_out: TakenOut | None = None
    put_back: tuple[MaskedText, ...] = ()
    """Files that were taken for built ones, and that the gate has not made again."""


class SetupOutdated(Event):
    """What setup has left no longer fits the code or the slot, so it runs again."""

    type = "setup_outdated"
    detail: MaskedText


class BaselineChecked(StepEnded):
    """A gate that is red has been tried on the base commit too."""

    type = "baseline_checked"
    passed: bool | None
    """None if it could not be tried."""
    failure: Gated | None = None


class SideStepDropped(StepEnded):
    """A step that ran beside a reviewer has ended before its turn, with no result to keep."""

    type = "side_step_dropped"
    detail: MaskedText
