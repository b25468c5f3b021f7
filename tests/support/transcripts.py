"""Builds a transcript from a few events, for cases in which a real run would add nothing."""

import json
from pathlib import Path

from loopd.providers.engine import Transcript


def transcript(*events, code=0, stderr="", **fields):
    return Transcript(
        stdout=lambda: map(json.dumps, events),
        complaint=lambda: stderr,
        exit_code=code,
        state=Path("/nonexistent"),
        **fields,
    )
