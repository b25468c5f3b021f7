"""Prints the agent's output, one JSON object per line, for its engine to parse."""

import json


def emit(kind: str, /, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)
