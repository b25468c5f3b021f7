"""Tracks the runs that a worker could not drive at all. They are tried again, and then blocked."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass

from loopd.common import backoff
from loopd.common.errors import DatabaseUnavailable, LoopdError, OwnedError
from loopd.common.log import get_logger
from loopd.common.redaction import Secrets
from loopd.common.text import one_line
from loopd.runner.base.observer import Observer
from loopd.runner.operations import resume
from loopd.runner.outages import probing, resources
from loopd.runner.outages.diagnosis import OutageError
from loopd.scheduler.errors import report_error
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import RunBlocked
from loopd.statemachine.records import storable
from loopd.statemachine.table import InvalidTransition
from loopd.storage import outages, run_queries
from loopd.storage.database import Database
from loopd.storage.journal import Journal, TakenOver

logger = get_logger(__name__)

MAX_TRIES = 3
FIRST_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 15


@dataclass
class _RetryState:
    tries: int = 0
    retry_at: float = 0
    message: str = ""
    given_up_at_seq: int | None = None


def block(database: Database, run_id: str, message: str, observer: Observer) -> None:
    """Block a run for the error that keeps it from being driven."""
    stop = Stop(reason="fault", detail=f"loopd could not drive it: {message}")
    with Journal.claim(database, run_id) as journal:
        resume.record_without_driving(journal, RunBlocked(stop=stop), observer)


class Retries:
    def __init__(self, database: Database, observer: Observer) -> None:
        self._database = database
        self._observer = observer
        self._states: dict[str, _RetryState] = {}

    def is_backing_off(self, run_id: str) -> bool:
        state = self._states.get(run_id)
        return state is not None and time.monotonic() < state.retry_at

    def has_given_up(self, run_id: str, seq: int) -> bool:
        """Return whether even blocking the run has failed. A later entry shows that it is fixed."""
        state = self._states.get(run_id)
        return state is not None and state.given_up_at_seq == seq

    def repeated_error(self, run_id: str) -> str | None:
        """Return the last error of a run that has failed on every try."""
        state = self._states.get(run_id)
        return state.message if state and state.tries >= MAX_TRIES else None

    def forget(self, run_id: str) -> None:
        self._states.pop(run_id, None)

    def record_failure(self, run_id: str, error: Exception) -> None:
        """Report the error and delay the next try. After the last try, block the run."""
        if isinstance(error, TakenOver):
            self._observer.note(f"{run_id}: {error}, so this worker has released it")
        if isinstance(error, OwnedError):
            return
        state = self._states.setdefault(run_id, _RetryState())
        outage_found = self._find_outage(error)
        if outage_found:
            state.retry_at = time.monotonic() + FIRST_DELAY_SECONDS
            return
        message = report_error(error, self._database.home)
        self._observer.note(f"{run_id}: {message}")
        delay = backoff.delay(state.tries, first=FIRST_DELAY_SECONDS, cap=MAX_DELAY_SECONDS)
        state.retry_at = time.monotonic() + delay
        state.tries += 1
        state.message = one_line(Secrets(os.environ).mask(storable(message)), 500)
        if state.tries >= MAX_TRIES and not isinstance(error, DatabaseUnavailable):
            self._block(run_id, message)

    def _find_outage(self, error: Exception) -> bool:
        """Return whether an outage has caused the error, and make sure that it is recorded."""
        if isinstance(error, OutageError):
            return True
        outage = probing.first_failing(resources.of_host(self._database.home))
        if outage:
            with suppress(DatabaseUnavailable):
                outages.record(self._database, outage)
        return outage is not None

    def _block(self, run_id: str, message: str) -> None:
        home = self._database.home
        try:
            row = run_queries.find(home, run_id)
            if row.elsewhere and row.any_host:  # the error may occur only on this host
                return
            block(self._database, run_id, message, self._observer)
            self.forget(run_id)
        except (DatabaseUnavailable, OwnedError) as error:
            logger.debug("%s cannot be blocked now: %s", run_id, error)
        except (LoopdError, InvalidTransition) as error:
            logger.debug("%s cannot be blocked, and is not tried again: %s", run_id, error)
            self._states[run_id].given_up_at_seq = run_queries.find(home, run_id).seq
