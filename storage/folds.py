"""A long run's fold, saved now and then so that a resume need not fold its whole journal again.

It is only a cache. One that is missing, damaged or from other code is ignored, and `chain.load`
uses it only where it names an entry of a chain that it has checked.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from loopd import statemachine
from loopd.statemachine.run import Run
from loopd.storage.home import Home

# So many entries are folded in a few hundredths of a second, and most runs never have more.
EVERY = 250
# Read at once, since an upgrade may replace these files under a living daemon.
_CODE = b"".join(map(Path.read_bytes, sorted(Path(statemachine.__file__).parent.glob("*.py"))))


def read(home: Home, run_id: str) -> Run | None:
    with suppress(OSError, ValueError):
        seal, _, text = home.fold(run_id).read_bytes().partition(b"\n")
        if seal == _seal(text):
            return Run.model_validate(json.loads(text))
    return None


def save(home: Home, run: Run) -> None:
    """Only for the run's owner. It needs no sync, since a torn file does not match its seal."""
    if not run.cleaned:
        text = json.dumps(run.model_dump(), separators=(",", ":")).encode()
        with suppress(OSError):
            home.fold(run.id).write_bytes(_seal(text) + b"\n" + text)


def _seal(text: bytes) -> bytes:
    return hashlib.sha256(_CODE + text).hexdigest().encode()
