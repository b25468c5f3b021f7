"""The event for `loopd tell`. Its docstring's first line goes into the manual."""

from typing import Annotated

from pydantic import Field

from loopd.statemachine.events import Event
from loopd.statemachine.pipeline import FrozenInputs
from loopd.statemachine.records import MaskedText


class MessageReceived(Event):
    """The user has sent guidance with `loopd tell`. The coder at work gets it, or the next one."""

    type = "message_received"
    message: MaskedText
    frozen_inputs: Annotated[FrozenInputs | None, Field(alias="brief")] = None
    """The run's new inputs, if the message has a secret."""
