"""Runs that a worker could not drive at all. They are tried again, and then blocked."""

import errno
import os
import time
from dataclasses import dataclass

from loopd.common import backoff
from loopd.common.errors import DatabaseUnavailable, LoopdError, OwnedError
from loopd.common.redaction import Secrets
from loopd.common.text import one_line
from loopd.runner.base.observer import Observer
from loopd.runner.operations import resume
from loopd.statemachine.events import RunBlocked, Stop
from loopd.statemachine.records import storable
from loopd.statemachine.table import InvalidTransition
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.journal import Journal, TakenOver

MOST_TRIES = 3
LONGEST_PAUSE_SECONDS = 60


@dataclass
class _Retry:
    tries: int = 0
    until: float = 0
    hopeless_at: int | None = None
    said: str = ""


class Retries:
    def __init__(self, database: Database, observer: Observer) -> None:
        self._database, self._observer = database, observer
        self._of: dict[str, _Retry] = {}

    def is_pausing(self, run_id: str) -> bool:
        return run_id in self._of and time.monotonic() < self._of[run_id].until

    def is_hopeless(self, run_id: str, seq: int) -> bool:
        """Not even the block could be journaled. A later entry shows that this was mended."""
        retry = self._of.get(run_id)
        return retry is not None and retry.hopeless_at == seq

    def lasting(self, run_id: str) -> str | None:
        """What has gone wrong again and again."""
        retry = self._of.get(run_id)
        return retry.said if retry and retry.tries >= MOST_TRIES else None

    def forget(self, run_id: str) -> None:
        self._of.pop(run_id, None)

    def add(self, run_id: str, error: Exception) -> None:
        if isinstance(error, OwnedError):
            if isinstance(error, TakenOver):
                self._observer.note(f"{run_id}: {error}, so this worker has let go of it")
            return
        said = str(error) if isinstance(error, LoopdError | OSError) else repr(error)
        self._observer.note(f"{run_id}: {said}")
        retry = self._of.setdefault(run_id, _Retry())
        retry.until = time.monotonic() + backoff.delay(
            retry.tries, first=0.5, cap=LONGEST_PAUSE_SECONDS
        )
        retry.tries += 1
        retry.said = one_line(Secrets(os.environ).mask(storable(said)), 500)
        if retry.tries < MOST_TRIES or is_transient(error):
            return
        stop = Stop(reason="fault", detail=f"loopd could not drive it: {said}")
        try:
            row = run_queries.find(self._database.home, run_id)
            if row.elsewhere and row.any_host:  # the fault may be this host's alone
                return
            with Journal.claim(self._database, run_id) as journal:
                resume.record_without_driving(journal, RunBlocked(stop=stop), self._observer)
            self.forget(run_id)
        except (DatabaseUnavailable, OwnedError):
            pass
        except (LoopdError, InvalidTransition):
            retry.hopeless_at = run_queries.find(self._database.home, run_id).seq


def is_transient(error: Exception) -> bool:
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return full or isinstance(error, DatabaseUnavailable)
