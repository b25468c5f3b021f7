"""Says what each check and review has found of the code that the diff shows, or why nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from loopd.cli.ui.notes.revisions import Revisions
from loopd.common.text import listing
from loopd.runner.prompts import accounts, proof, pull_request
from loopd.statemachine.results import ProofOutcome
from loopd.statemachine.run import Run
from loopd.statemachine.states import CANCELLED, PREPARE, REVIEW_JUDGE

GOOD, BAD, CAUTION, NEUTRAL = "done", "blocked", "waiting", "queued"
_PROOFS: dict[ProofOutcome, tuple[str, str]] = {
    "proven": ("proven", GOOD),
    "green": ("not proven", CAUTION),
    "only_tests": ("only tests", NEUTRAL),
    "no_tests": ("no tests", CAUTION),
}


@dataclass(frozen=True)
class EvidenceItem:
    key: str
    title: str
    result: str
    tone: str
    lines: tuple[str, ...] = ()
    """They may have code spans, as in the pull request's description."""
    output: tuple[str, str] | None = None
    """The key of the check whose output belongs to it."""


@dataclass(frozen=True)
class EvidencePanel:
    commit: str
    is_draft: bool
    is_earlier: bool
    items: list[EvidenceItem]


def of(revisions: Revisions, commit: str) -> EvidencePanel:
    """Return the evidence for a commit. That of an earlier one is as it stood at the time."""
    now = revisions.run
    then = revisions.checked.get(commit)
    is_draft = commit == now.progress.draft
    is_head = commit == now.progress.head or bool(then and then.progress.tree == now.progress.tree)
    run = then if then and not is_head else now
    if not (is_head or then):  # no result is for this tree
        run = run.replace(progress=run.progress.replace(tree=""))
    is_earlier = not (is_head or is_draft)
    missing = "It has not run on this code"
    missing += "." if is_earlier or now.state == CANCELLED else " yet."
    items = [*_checks(run, missing), *_proof(run, missing)] if run.pipeline.has_branch else []
    items += [*_reviews(run, missing), *_cautions(run)]
    return EvidencePanel(commit, is_draft, is_earlier, items)


def _checks(run: Run, missing: str) -> Iterator[EvidenceItem]:
    pipeline, clean_check = run.pipeline, run.pipeline.clean_check_name
    if PREPARE in run.progress.gates:
        yield _check(run, PREPARE, "Setup", missing)
    if not pipeline.names("gate"):
        why = "This run has no gate, so nothing has tested the change."
        yield EvidenceItem("gate", "Gate", "none", CAUTION, (why,))
        return
    for name in pipeline.checks:
        title = "Gate" if name == "gate" else f"Gate `{name}`"
        yield _check(run, name, "Clean check" if name == clean_check else title, missing)
    if not clean_check:
        why = "The config turns it off, so nothing was tried in a fresh checkout."
        yield EvidenceItem("clean_check", "Clean check", "off", NEUTRAL, (why,))


def _check(run: Run, name: str, title: str, missing: str) -> EvidenceItem:
    gate = run.progress.gates.get(name)
    if gate is None:
        return EvidenceItem(name, title, "not run", NEUTRAL, (missing,))
    output = (name, gate.tree)
    if gate.tree != run.progress.tree:
        was = f"It was {'green' if gate.passed else 'red'} on other code."
        return EvidenceItem(name, title, "out of date", CAUTION, (f"{was} {missing}",), output)
    if not gate.passed:
        return EvidenceItem(name, title, "red", BAD, (f"{gate.failure}.",), output)
    if not gate.receipts:
        why = "It had nothing to run, so it has not tested the change."
        return EvidenceItem(name, title, "empty", CAUTION, (why,))
    lines = ["Setup and the gates passed in a fresh checkout."] if gate.is_clean_check else []
    if gate.rewritten:
        lines.append(f"It rewrote {listing(gate.rewritten)}. That is not in the commit.")
    result, tone = ("green, but flaky", CAUTION) if gate.flaky else ("green", GOOD)
    return EvidenceItem(name, title, result, tone, tuple(lines), output)


def _proof(run: Run, missing: str) -> Iterator[EvidenceItem]:
    if run.pipeline.is_integration or not run.pipeline.names("gate"):
        return
    earlier, output = run.progress.proof, None
    if not run.pipeline.proves_tests:
        result, tone = "not tried", NEUTRAL
        line = "`prove_tests` is off, so nothing shows that they fail without the change."
    elif run.proof:
        result, tone = _PROOFS.get(run.proof.outcome, ("unknown", CAUTION))
        line, output = proof.description(run).replace("**", ""), ("proof", run.proof.tests)
    elif earlier and not earlier.needs_step:
        result, tone, line = "out of date", CAUTION, f"`prove_tests` ran on other code. {missing}"
    else:
        result, tone, line = "not run", NEUTRAL, missing
    yield EvidenceItem("tests", "Tests", result, tone, (line,), output)


def _reviews(run: Run, missing: str) -> Iterator[EvidenceItem]:
    phases = [REVIEW_JUDGE] if run.pipeline.product == "review" else run.pipeline.names("review")
    if run.progress.is_merge_of_approved and not any(map(run.progress.latest, phases)):
        why = "loopd alone has merged the members, which were approved."
        yield EvidenceItem("review", "Review", "not needed", GOOD, (why,))
    elif not phases and run.pipeline.has_branch:
        why = "This run has no review, so nobody has looked for weakened tests either."
        yield EvidenceItem("review", "Review", "none", CAUTION, (why,))
    else:
        yield from (_review(run, phase, missing) for phase in phases)


def _review(run: Run, phase: str, missing: str) -> EvidenceItem:
    progress, round = run.progress, run.progress.latest(phase)
    title = "Review" if phase in ("review", REVIEW_JUDGE) else f"Review `{phase}`"
    if round is None:
        return EvidenceItem(phase, title, "not run", NEUTRAL, (missing,))
    who = f"{round.review.reviewer} in round {round.number}"
    if round.review.verdict.approved:
        result, tone, line = "approved", GOOD, f"Approved by {who}."
    elif round.verdict.approved:
        result, tone, line = "overruled", CAUTION, f"A person has waived the findings of {who}."
    else:
        result, tone, line = "changes requested", BAD, f"Rejected by {who}."
    is_same_code = round.review.tree == progress.tree
    if progress.verdict(phase) or (round.verdict.approved and progress.is_merge_of_approved):
        line += "" if is_same_code else pull_request.since_review(run)
    else:
        result, tone = "out of date", CAUTION
        line += " It is to judge again." if is_same_code else " That was for other code."
    return EvidenceItem(phase, title, result, tone, (line,))


def _cautions(run: Run) -> Iterator[EvidenceItem]:
    """Yield what most runs have none of."""
    progress = run.progress
    flaky = progress.check_notes.flaky
    if flaky:
        lines = dict.fromkeys(
            f"In `{each.phase}`, {each.result.failure}, and then passed."
            + _if_other_code(run, each.result.tree)
            for each in flaky
        )
        output = (f"flaky {flaky[-1].phase}", flaky[-1].result.tree)
        yield EvidenceItem("flaky", "Flaky checks", str(len(lines)), CAUTION, tuple(lines), output)
    repairs = tuple(filter(None, accounts.base_repairs(run).splitlines()))
    if repairs:
        result = "red" if progress.red_on_base else "repaired"
        yield EvidenceItem("base", "The base", result, CAUTION, repairs, ("base", ""))
    latest = filter(None, map(progress.latest, [*run.pipeline.names("review"), REVIEW_JUDGE]))
    signs = {sign: round.review.tree for round in latest for sign in round.review.weakened}
    if signs:
        weakened = tuple(f"{sign}.{_if_other_code(run, tree)}" for sign, tree in signs.items())
        yield EvidenceItem("weakened", "May weaken checks", str(len(signs)), CAUTION, weakened)
    overruled = tuple(pull_request.overrulings(run))
    if overruled:
        yield EvidenceItem("overruled", "Overruled", str(len(overruled)), CAUTION, overruled)


def _if_other_code(run: Run, tree: str) -> str:
    return "" if tree == run.progress.tree else " That was on other code."
