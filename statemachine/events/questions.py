"""The events that end a consultation. Each docstring's first line goes into the manual."""

from loopd.common.text import one_line
from loopd.statemachine.consultation import Advice
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import StepEnded, StepFailed
from loopd.statemachine.records import MaskedText


class QuestionSettled(StepEnded):
    """The consultant has answered a coder's question, and loopd has found the places it cites."""

    type = "question_settled"
    question: MaskedText
    consultant: str
    """The engine, and the model that has answered."""
    advice: Advice


class QuestionReferred(StepFailed):
    """The consultant has not settled a coder's question, so it goes to the user."""

    type = "question_referred"
    why: MaskedText


def referral(question: str, why: str) -> QuestionReferred:
    """Return the event that blocks the run with the coder's own question."""
    why = one_line(why, 600)
    detail = f"{question}\n\n(The consultant did not settle this: {why})"
    stop = Stop(reason="needs_input", detail=detail, remedy='--message "YOUR ANSWER"')
    return QuestionReferred(stop=stop, why=why)
