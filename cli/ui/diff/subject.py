"""Chooses the range that the viewer shows, and the notes that stand at its lines."""

from collections.abc import Iterator
from contextlib import contextmanager

from loopd.cli.ui.diff.model import DiffRange, Subject
from loopd.queries.changes import Changes
from loopd.queries.live import RunHistory


@contextmanager
def opened(changes: Changes, history: RunHistory, key: str) -> Iterator[Subject]:
    """Yield the subject that `key` names. It can be read only inside the block."""
    run = history.run
    assert run
    yield Subject(changes, DiffRange(run.created.base, run.progress.newest))
