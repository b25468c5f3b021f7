"""The JSON lines that loopd's API agent and its ACP client print, and their engines read."""

import json
from collections.abc import Iterable
from typing import Literal

from loopd.providers import jsonlines
from loopd.providers.engine import Usage
from loopd.providers.jsonlines import Fields, count, number, table, text

LineType = Literal[
    "conversation",
    "model",
    "said",
    "notice",
    "heard",
    "tool",
    "tool_done",
    "tool_error",
    "denied",
    "busy",
    "not_busy",
    "usage",
    "heartbeat",
    "result",
]


def emit(kind: LineType, /, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


class PrintedReport:
    """What a call has printed. Of most types of line, only the last counts."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._last: dict[str, Fields] = {}
        self.denials: list[str] = []
        self.heard: list[int] = []
        for event in map(jsonlines.parse, lines):
            self._last[text(event.get("type"))] = event
            if event.get("type") == "denied":
                self.denials.append(text(event.get("text")))
            elif event.get("type") == "heard":
                self.heard.append(count(event.get("number")))

    def last(self, kind: LineType) -> Fields:
        """Return the last line of a type, or no fields if there is none."""
        return self._last.get(kind, {})

    def id_of(self, kind: Literal["conversation", "model"]) -> str | None:
        return text(self.last(kind).get("id")) or None


def usage_in(value: object) -> Usage:
    """Return the usage that a line has in one of its fields."""
    fields = table(value)
    return Usage.model_validate({name: number(fields.get(name)) for name in Usage.model_fields})
