"""Prints the client's output, one JSON object per line, for its engine to parse."""

import json
from typing import Literal

LineType = Literal[
    "conversation",
    "model",
    "said",
    "notice",
    "heard",
    "tool",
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
