"""What the escalation is told of the attempts before it, and what people are told of it."""

from loopd.common.markdown import fenced, paragraphs
from loopd.common.text import escalation_note
from loopd.statemachine.event_parts import Attempt
from loopd.statemachine.run import Run


def account(run: Run) -> str | None:
    """Return the section for the first step after the hand-over."""
    escalation = run.progress.escalation
    if escalation is None or escalation.has_finished_a_step:
        return None
    attempts = run.progress.attempts
    return paragraphs(
        [
            "## You take over from another coder",
            f"It could not finish: {escalation.stop.cause}. Its work is on the branch. Find out "
            "why its attempts failed before you make another, and replace its approach if that "
            "is the fault.",
            "These were its latest attempts, each with its own unchecked account:"
            if attempts
            else None,
            *(_described(number, attempt) for number, attempt in enumerate(attempts, 1)),
        ]
    )


def _described(number: int, attempt: Attempt) -> str:
    why = f", after {attempt.problem}" if attempt.problem else ""
    said = fenced(attempt.said) if attempt.said else "It gave no account."
    return f"### Attempt {number}: `{attempt.phase}` by {attempt.engine}{why}\n\n{said}"


def for_people(run: Run) -> str:
    """Return who has taken over and why, or nothing if the run has had no escalation."""
    escalation = run.progress.escalation
    return escalation_note(escalation.engines, escalation.stop.cause) if escalation else ""
