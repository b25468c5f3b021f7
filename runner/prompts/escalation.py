"""What the escalation is told of the attempts before it, and what people are told of it."""

from loopd.common.markdown import fenced, paragraphs
from loopd.common.text import listing
from loopd.statemachine.event_parts import CoderAttempt
from loopd.statemachine.run import Run
from loopd.statemachine.states import ADDRESS, IMPLEMENT


def account(run: Run) -> str | None:
    """Return the section for the first step after the hand-over, unless the block is settled."""
    escalation = run.progress.escalation
    if escalation is None or escalation.has_finished_a_step:
        return None
    is_idle_scope = run.state == IMPLEMENT and escalation.stop.reason == "stuck"
    if not (run.state == ADDRESS or is_idle_scope):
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


def _described(number: int, attempt: CoderAttempt) -> str:
    why = f", after {attempt.problem}" if attempt.problem else ""
    said = fenced(attempt.said) if attempt.said else "It gave no account."
    return f"### Attempt {number}: `{attempt.phase}` by {attempt.engine}{why}\n\n{said}"


def description(run: Run) -> str:
    """Return the text for a pull request, if another coder took over."""
    escalation = run.progress.escalation
    if not (escalation and escalation.engines):
        return ""
    engines = listing([f"`{engine}`" for engine in escalation.engines])
    return (
        f"{engines} took over from the first coder, with which the run would have "
        f"blocked as `{escalation.stop.reason}`."
    )
