"""Prints the agent's output, one JSON object per line, for its engine to parse."""

import json
from typing import Literal

LineType = Literal[
    "conversation",
    "said",
    "notice",
    "heard",
    "tool",
    "tool_done",
    "tool_error",
    "usage",
    "heartbeat",
    "result",
]


def emit(kind: LineType, /, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)
