"""Saves the end of a step's output in a team's database, where other hosts can read it."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from loopd.common.errors import DatabaseUnavailable
from loopd.common.text import plain
from loopd.statemachine.records import storable
from loopd.storage import log_tails
from loopd.storage.database import Database

SAVE_SECONDS = 5
MAX_LINES, MAX_WIDTH = 40, 200


class LogTail:
    """The last lines of one step. Without a team's database it does nothing."""

    def __init__(self, database: Database, run_id: str, step: int) -> None:
        self._database, self._run_id, self._step = database, run_id, step
        self._lines = deque[str](maxlen=MAX_LINES)
        self._has_unsaved_lines = False
        self._next_save = 0.0

    def add(self, lines: Sequence[str]) -> None:
        """Take new lines, and save if the last time was long enough ago."""
        if lines and self._database.home.shared:
            self._lines.extend(storable(plain(line[:MAX_WIDTH])) for line in lines[-MAX_LINES:])
            self._has_unsaved_lines = True
        if time.monotonic() >= self._next_save:
            self.save()

    def save(self) -> None:
        """Save the lines now. An outage of the database only delays that."""
        if not self._has_unsaved_lines:
            return
        text = "".join(f"{line}\n" for line in self._lines)
        with suppress(DatabaseUnavailable):
            log_tails.save(self._database, self._run_id, self._step, text)
            self._has_unsaved_lines = False
        self._next_save = time.monotonic() + SAVE_SECONDS
