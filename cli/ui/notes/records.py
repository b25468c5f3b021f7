"""The cards below a run's diff: each verdict, and the output of each check."""

from collections.abc import Iterator
from dataclasses import dataclass

from loopd.cli.ui.notes import ranges, threads
from loopd.queries.live import LiveRuns, RunHistory
from loopd.statemachine import events, findings
from loopd.statemachine.events import Event, StepStarted
from loopd.statemachine.events.checks import BaselineChecked, CheckFailedOnce
from loopd.statemachine.events.merges import CommitProbed
from loopd.statemachine.kinds import FindingStatus
from loopd.statemachine.plans.model import Scope
from loopd.statemachine.progress import Round
from loopd.statemachine.results import Gated, Prepared, Proof, Receipt
from loopd.statemachine.run import Run
from loopd.storage.rows import RunRow

OUTPUT_LINES = 40
MAX_CHECKS = 20


@dataclass(frozen=True)
class RoundCard:
    scope: Scope | None
    round: Round
    is_in_the_diff: bool
    """Whether its findings stand in the diff, so that the card only links to them."""
    statuses: dict[str | None, FindingStatus]
    """The current status of each finding, by its id."""
    response: str
    """The coder's response, unless the answers at those findings have all of it."""


@dataclass(frozen=True)
class CheckOutcome:
    key: tuple[str, str]
    """What the evidence finds it by."""
    passed: bool | None
    """None if it could not finish."""
    remark: str = ""
    receipts: tuple[Receipt, ...] = ()
    tail: str = ""


@dataclass(frozen=True)
class CheckCard:
    step: StepStarted
    at: str
    outcome: CheckOutcome
    output: str


def round_cards(run: Run) -> Iterator[RoundCard]:
    for scope, _, rounds in ranges.stages(run.progress):
        statuses = {item.finding.id: item.status for item in findings.track_findings(rounds)}
        for round in rounds:
            is_in_the_diff, response = ranges.is_about_code(round), round.answer or ""
            own = [threads.own_answer(round, each.id) for each in round.verdict.blocking]
            is_said = is_in_the_diff and _is_covered(response, own)
            yield RoundCard(scope, round, is_in_the_diff, statuses, "" if is_said else response)


def _is_covered(response: str, answers: list[str]) -> bool:
    """Return whether the answers leave no more of the response than a label for each."""
    for answer in answers:
        response = response.replace(answer, "", 1)
    return len(response.split()) <= 2 * len(answers)


def check_cards(live_runs: LiveRuns, row: RunRow, history: RunHistory) -> list[CheckCard]:
    """Return the steps in which a check ran a command, newest first."""
    steps, checks = {step.step: (step, host) for step, host in history.steps()}, []
    step, host = None, ""
    for entry in history.entries:
        if isinstance(entry.event, StepStarted | events.StepEnded) and entry.event.step:
            step, host = steps[entry.event.step]
        outcome = _outcome(step, entry.event) if step else None
        if step and outcome:
            checks.append((step, host, entry.at, outcome))
    cards = []
    for step, host, at, outcome in reversed(checks[-MAX_CHECKS:]):
        # The journal has only a failed check's output.
        output = outcome.tail or "\n".join(live_runs.tail(row, step, host, OUTPUT_LINES))
        cards.append(CheckCard(step, at, outcome, output))
    return cards


def _outcome(step: StepStarted, event: Event) -> CheckOutcome | None:
    match event:
        case events.PhaseCompleted(result=Gated(reused=False) as result):
            return _gated(step.phase, result)
        case events.PhaseCompleted(result=Prepared(failure=Gated() as result)):
            return _gated(step.phase, result)
        case events.PhaseCompleted(result=Proof() as result):
            return _proof(step, result)
        case CheckFailedOnce():
            return _gated(f"flaky {step.phase}", event.result, "the first of two tries")
        case CommitProbed():
            return _gated(step.phase, event.result, f"on {(step.probes or '')[:10]}")
        case BaselineChecked(failure=Gated() as result):
            return CheckOutcome(("base", ""), False, "on the base", result.receipts, result.tail)
        case BaselineChecked(passed=True):
            return CheckOutcome(("base", ""), True, "on the base")
    return None


def _gated(name: str, result: Gated, remark: str = "") -> CheckOutcome | None:
    if not result.receipts:
        return None
    return CheckOutcome((name, result.tree), result.passed, remark, result.receipts, result.tail)


def _proof(step: StepStarted, result: Proof) -> CheckOutcome | None:
    if not (step.proof and step.proof.needs_step):
        return None
    passed = None if result.outcome == "unknown" else result.outcome in ("green", "proven")
    if step.baseline:
        return CheckOutcome(("base", ""), passed, "on the base")
    # Here `proven` means that it was red, and that the base was known to be green.
    passed, remark = passed and not result.is_proven, "on the base plus the test files"
    return CheckOutcome(("proof", result.tests), passed, remark, tail=result.tail)
