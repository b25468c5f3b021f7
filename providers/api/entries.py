"""The parts of a conversation, in a form that is the same for every dialect."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from loopd.providers.engine import Usage
from loopd.providers.jsonlines import Fields
from loopd.statemachine.records import Record, storable


class UserMessage(Record):
    kind: Literal["prompt"] = "prompt"
    text: str


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """The arguments as the model wrote them, which may not be valid JSON."""

    def parsed(self) -> Fields | None:
        try:
            value = sendable(json.loads(self.arguments.strip() or "{}"))
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


class Reply(Record):
    kind: Literal["reply"] = "reply"
    stop: Literal["complete", "truncated", "refused", "overflow"]
    """Only a complete reply is acted on and sent back. The others are kept for their usage."""
    text: str
    calls: tuple[ToolCall, ...]
    native: list[Fields]
    """The reply in the dialect's own form, with the reasoning that must be sent back."""
    usage: Usage


class ToolResult(Record):
    kind: Literal["result"] = "result"
    call: str
    text: str
    failed: bool = False


class Digest(Record):
    """A summary that replaces the earlier replies and results once they no longer fit."""

    kind: Literal["digest"] = "digest"
    text: str


ConversationMessage = UserMessage | Reply | ToolResult
ConversationItem = Annotated[ConversationMessage | Digest, Field(discriminator="kind")]


def sendable(value: object) -> Any:
    """Return the value without lone surrogates and NaN.

    Python's JSON accepts both, and either would break every later request.
    """
    written = storable(json.dumps(value, ensure_ascii=False))
    return json.loads(written, parse_constant=lambda _: None)
