"""What lists and reports say of a run's whole change."""

from loopd.statemachine.records import MaskedText, Record


class ChangeSummary(Record):
    """The diff from `base` to `tree`, summed up. It holds only while the run has those two."""

    base: str
    tree: str
    gates: str
    """A digest of the gates' commands, which decide what counts as weakened."""
    files: int
    added: int
    removed: int
    paths: tuple[MaskedText, ...]
    """Those of the first files. This list and the next two have a limit."""
    weakened: tuple[MaskedText, ...]
    binaries: tuple[MaskedText, ...]
