"""Reminds a reviewer of its earlier rounds, and tells a coder which findings are closed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from loopd.common.markdown import bullets, paragraphs
from loopd.common.text import one_line
from loopd.runner.prompts import evidence
from loopd.statemachine import findings
from loopd.statemachine.findings import TrackedFinding
from loopd.statemachine.progress import Progress, Round
from loopd.statemachine.states import REVIEW_DRAFT, REVIEW_JUDGE


def for_a_reviewer(progress: Progress, phase: str, all_rounds: Path) -> list[str]:
    """Return the sections on its rounds. Those up to its last approval are about older code."""
    rounds = progress.shown_to(phase)
    if rounds and phase in (REVIEW_DRAFT, REVIEW_JUDGE):
        return [f"## The verdicts so far\n\n{evidence.reviews(rounds, str(all_rounds))}"]
    approvals = [n for n, round in enumerate(rounds, start=1) if round.review.verdict.approved]
    end = max(approvals, default=0)
    sections = [_approval(rounds[:end])] if end else []
    if rounds[end:]:
        sections.append(
            "## Your earlier findings, and the answers\n\nCheck each against what is there now. "
            "Drop one that is fixed or soundly rebutted. Repeat one that still holds, and say why "
            f"the answer does not settle it.\n\n{evidence.reviews(rounds[end:], str(all_rounds))}"
        )
    return sections


def for_a_coder(progress: Progress) -> str | None:
    """Return the closed findings, so that a coder who is asked for more does not undo them."""
    closed = _closed(findings.all_findings(progress))
    if not closed:
        return None
    return (
        "## Findings of earlier rounds, all closed\n\nKeep these as they were settled, unless the "
        f"user now asks otherwise.\n\n{closed}"
    )


def _approval(rounds: Sequence[Round]) -> str:
    closed, nits = _closed(findings.track_findings(rounds)), rounds[-1].review.verdict.nits
    return paragraphs(
        [
            "## Your earlier approval",
            f"You approved an earlier state of this work in round {rounds[-1].number}.",
            closed and f"These findings were closed by then:\n{closed}",
            f"Your nits then:\n{bullets(nits)}" if nits else None,
        ]
    )


def _closed(tracked: Iterable[TrackedFinding]) -> str:
    closed = (each for each in tracked if each.status not in ("open", "waived"))
    return bullets([f"{one_line(str(each.finding), 400)} ({each.status})" for each in closed])
