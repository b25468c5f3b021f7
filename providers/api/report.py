"""The agent's output: one JSON object a line, for its engine to read."""

import json


def emit(kind: str, /, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)
