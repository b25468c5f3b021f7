"""Tells agents of the user's messages and answers."""

from loopd.common.markdown import SECTION, paragraphs
from loopd.common.text import shorten
from loopd.runner.base.context import Context

_NEW = "## New guidance from the user"
_WEIGHT = "It adds to the task, and wins where it differs from that or from earlier guidance."


def request(context: Context, start: int, *, reviewing: bool) -> str | None:
    """Return the section with the messages from `start` on, which the agent is called for."""
    new = _messages(context)[start:]
    if not new:
        return None
    duty = "Check that the work follows it." if reviewing else "Act on it."
    return paragraphs([_NEW, _joined(new), f"{duty} {_WEIGHT}"])


def in_mid_turn(context: Context, number: int) -> str:
    """Return one message for a coder that is at work. The first has the number 1."""
    message = _joined([_messages(context)[number - 1]])
    return paragraphs([_NEW, message, f"Act on it, and go on with your work. {_WEIGHT}"])


def section(context: Context, end: int) -> str | None:
    """Return the section with the messages before `end`, which are part of the task by now."""
    messages = _messages(context)[:end]
    if not messages:
        return None
    weight = "This adds to the task, and wins where the two differ."
    return paragraphs(["## Guidance from the user", weight, _joined(messages)])


def _joined(messages: list[str]) -> str:
    if len(messages) > 1:
        numbered = (f"({number}) {text}" for number, text in enumerate(messages, start=1))
        messages = [*numbered, "Where two of these differ, the later one counts."]
    return shorten(paragraphs(messages), 4 * SECTION)


def _messages(context: Context) -> list[str]:
    """Return the messages with their secrets. Two may differ only in those, so order matters."""
    pending = list(zip(context.run.frozen_inputs.messages, context.inputs.messages, strict=False))
    messages = []
    for text in context.run.progress.guidance:
        found = next((pair for pair in pending if pair[0] in text), None)
        if found:
            pending.remove(found)
        messages.append(text.replace(*found, 1) if found else text)
    return messages
