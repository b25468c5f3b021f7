"""What the gates say of a change's tests when they run without the rest of the change."""

from typing import Literal, Self

from loopd.statemachine.records import MaskedText, Record

ProofOutcome = Literal[
    "untried", "red", "proven", "green", "only_tests", "no_tests", "base_red", "unknown"
]
_PROVEN: dict[ProofOutcome, bool] = {"proven": True, "green": False, "only_tests": False}


class Proof(Record):
    """The result of `prove_tests`."""

    kind: Literal["proof"] = "proof"
    tree: str
    base: str
    """The commit over which the test files are laid."""
    outcome: ProofOutcome = "untried"
    """`red` becomes `proven` or `base_red` once the base's own result is known."""
    files: tuple[MaskedText, ...] = ()
    """The first of the test files that the change adds or edits."""
    tests: str = ""
    """A digest of the change to the test files."""
    inputs: str = ""
    """A digest of the base, the commands and the `copy` files."""
    baselines: dict[str, bool] = {}
    """Whether each gate passes on the base alone, as far as that is known."""
    failure: MaskedText = ""
    """The command that was red with the test files, or why the outcome is `unknown`."""
    tail: MaskedText = ""
    reused: bool = False
    """The base and the test files were the same as before, so nothing was run."""

    @property
    def needs_step(self) -> bool:
        return self.outcome in ("untried", "red")

    @property
    def is_proven(self) -> bool | None:
        return _PROVEN.get(self.outcome)

    def unknown(self, why: str) -> Self:
        return self.replace(outcome="unknown", failure=why, tail="")
