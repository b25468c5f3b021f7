"""Chooses among the commands that a project declares, so that each check runs once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from loopd.config.detect.analysis import Analysis
from loopd.config.detect.model import KINDS, Candidate, CheckKind, Kind, Skipped


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    analysis: Analysis

    @property
    def kind(self) -> Kind:
        return min((check.kind for check in self.analysis.checks), key=KINDS.index)


class Selection:
    def __init__(self, missing_program: Callable[[Choice], str | None]) -> None:
        self.chosen: list[Choice] = []
        self._refused: list[tuple[Choice, str]] = []
        self._in_ci: list[Choice] = []
        self._missing_program = missing_program

    def offer(self, choice: Choice) -> None:
        """Take the command if it adds a check and is fit for a gate."""
        if choice.candidate.earlier:
            self._in_ci.append(choice)
        if not self._adds_a_check(choice):
            return
        reason = self._objection(choice)
        if reason:
            self._refused.append((choice, reason))
            return
        checks = choice.analysis.checks
        self.chosen = [each for each in self.chosen if not each.analysis.checks <= checks]
        self.chosen.append(choice)

    def has(self, kind: Kind) -> bool:
        return any(check.kind == kind for check in self._checks())

    def run_earlier_in_ci(self) -> list[Candidate]:
        """Return what CI runs before each chosen check, in the first job that has that check."""
        earlier = []
        for choice in self.chosen:
            checks = choice.analysis.checks
            jobs = [each.candidate for each in self._in_ci if each.analysis.checks & checks]
            for job in jobs[:1]:
                earlier += [Candidate(command, job.source) for command in job.earlier]
        return earlier

    def skipped(self) -> list[Skipped]:
        """Return the refused commands whose checks no other command has taken over."""
        skipped: dict[frozenset[CheckKind], Skipped] = {}
        for choice, reason in self._refused:
            if self._adds_a_check(choice):
                entry = Skipped(choice.candidate.command, choice.candidate.source, reason)
                skipped.setdefault(frozenset(choice.analysis.checks), entry)
        return list(skipped.values())

    def _objection(self, choice: Choice) -> str | None:
        if choice.analysis.hazards:
            return choice.analysis.hazards[0]
        if choice.candidate.obstacle:
            return choice.candidate.obstacle
        # The tests are worth installing a program for. A linter that is absent would only block.
        program = None if choice.kind == "test" else self._missing_program(choice)
        return f"{program} is not installed" if program else None

    def _checks(self) -> set[CheckKind]:
        return {check for choice in self.chosen for check in choice.analysis.checks}

    def _adds_a_check(self, choice: Choice) -> bool:
        taken = self._checks()
        return any(not _is_among(check, taken) for check in choice.analysis.checks)


def _is_among(check: CheckKind, others: Iterable[CheckKind]) -> bool:
    """Return whether one of the others may be the same check. An unknown tool may be any."""
    return any(
        other.kind == check.kind and (other.tool == check.tool or None in (other.tool, check.tool))
        for other in others
    )
