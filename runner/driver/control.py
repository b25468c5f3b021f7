"""Watches the database for a driver: for requests, messages, a takeover, and an outage's end."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loopd.common import backoff
from loopd.common.errors import DatabaseUnavailable
from loopd.runner.base.observer import Observer
from loopd.runner.outages import database_outage
from loopd.storage import messages, stop_requests
from loopd.storage.journal import Journal
from loopd.storage.outage_queries import seconds_between
from loopd.storage.stop_requests import StopRequest

# Every run polls a team's database, so each polls it less often than it would a local file.
POLL_SECONDS = 1
MESSAGE_POLL_SECONDS = 0.3
# So many errors in a row with the database in reach are no outage, and waiting will not help.
MAX_DATABASE_ERRORS = 5
MAX_RETRY_SECONDS = 300


class Control:
    def __init__(self, journal: Journal, observer: Observer) -> None:
        self._journal, self._observer = journal, observer
        self._poll_seconds = POLL_SECONDS if journal.database.home.shared else 0
        self._stored_request: StopRequest | None = None
        self._next_poll = self._next_message_poll = 0.0
        self._database_errors = 0

    def read_request(self) -> StopRequest | None:
        """Return the strongest request to stop, from the database or from this process."""
        self._stored_request = stop_requests.strongest(self._journal.database, self._journal.run.id)
        return self._strongest_request()

    def poll_request(self) -> StopRequest | None:
        """Return the same, cheaply, for loops that wait. Raise if the run has been taken over."""
        if time.monotonic() >= self._next_poll:
            with suppress(DatabaseUnavailable):
                self.read_request()
                if self._journal.database.home.shared:
                    self._journal.confirm()
            self._next_poll = time.monotonic() + self._poll_seconds
        return self._strongest_request()

    def should_stop(self) -> bool:
        """Return whether anyone has asked to pause or cancel the run."""
        return self.poll_request() is not None

    def should_stop_now(self) -> bool:
        """Return whether that request also interrupts the step in flight."""
        request = self.poll_request()
        return request is not None and request.urgent

    def poll_messages(self) -> bool:
        """Return whether a message is stored. Between two polls the answer is no."""
        if time.monotonic() < self._next_message_poll:
            return False
        self._next_message_poll = time.monotonic() + (self._poll_seconds or MESSAGE_POLL_SECONDS)
        with suppress(DatabaseUnavailable):
            return bool(messages.waiting(self._journal.database, self._journal.run.id))
        return False

    def should_stop_asking(self) -> bool:
        """Return whether a question to the user is outdated, by a request or by a message."""
        return self.should_stop() or self.poll_messages()

    def back_off(self, errors: int, first: float) -> None:
        """Wait before the retry that follows so many errors, unless the run is to stop."""
        seconds = backoff.delay(errors - 1, first=first, cap=MAX_RETRY_SECONDS, jitter=True)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not self.should_stop():
            time.sleep(0.05)

    @contextmanager
    def waiting_out_outages(self, timeout: float) -> Iterator[None]:
        """Wait if the database fails in the block. The caller continues as after a crash."""
        try:
            yield
            self._database_errors = 0
        except DatabaseUnavailable as error:
            self._database_errors += 1
            if self._database_errors > MAX_DATABASE_ERRORS:
                raise
            database = self._journal.database
            outage = database_outage.begin(database, error)
            if not database_outage.may_pass(database.home, outage):
                time.sleep(0.05)  # it may have been one that is over
                return
            self._observer.note(f"{outage.detail}. Trying again; no work is lost.")
            while True:
                self._wait_a_moment()
                with suppress(DatabaseUnavailable):
                    database_outage.end(database, outage)
                    self._journal.confirm()
                    return
                if self._observer.request or seconds_between(outage.since) > timeout:
                    raise

    def _wait_a_moment(self) -> None:
        for _ in range(5):
            self._observer.activity(self._journal.run, [])  # so that a live view keeps moving
            time.sleep(0.1)

    def _strongest_request(self) -> StopRequest | None:
        stored = self._stored_request
        return stored if stored and stored.urgent else self._observer.request or stored
