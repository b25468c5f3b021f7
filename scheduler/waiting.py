"""Keeps the runs that lack a resource waiting, and finds out when that is available again."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import lru_cache

from loopd.common.errors import DatabaseUnavailable
from loopd.common.text import duration
from loopd.runner.base.context import Context
from loopd.runner.base.observer import Observer
from loopd.runner.operations import resume
from loopd.runner.outages import needs, probing, resources
from loopd.scheduler.errors import report_error
from loopd.scheduler.requirements import Requirements
from loopd.statemachine import states
from loopd.statemachine.events import Event
from loopd.storage import chain, clock, outages
from loopd.storage.database import Database
from loopd.storage.journal import Journal
from loopd.storage.outage_queries import Outage, seconds_between
from loopd.storage.rows import RunRow

# Nothing says when a person has logged in again, so one run finds out. A refused call is free.
LOGIN_RETRY = timedelta(minutes=15)
CLAIM_SECONDS = 0.05
_SHUTDOWN_SECONDS = 5

# A whole queue shares the same few events.
_deferral = lru_cache(needs.deferral)


class WaitingRuns:
    def __init__(self, database: Database, observer: Observer, wake: Callable[[], None]) -> None:
        self._database, self._observer, self._wake = database, observer, wake
        self.outages: dict[str, Outage] = {}
        """The outages on this host, as `refresh` has read them."""
        self._probes: dict[str, threading.Thread] = {}
        self._is_closing = False
        self._started_at = clock.stamp()
        self._login_tried_at: dict[str, str] = {}

    def refresh(self) -> None:
        """Read the outages, and say which have begun or ended."""
        before, self.outages = self.outages, outages.active(self._database)
        for key, outage in self.outages.items():
            if outage.reason == "outage" and key not in before and not outage.is_stale:
                self._observer.note(f"{outage.detail}. The runs that need it wait")
        for key, outage in before.items():
            if outage.reason == "outage" and key not in self.outages and not outage.is_stale:
                length = duration(round(seconds_between(outage.since)))
                self._observer.note(f"the outage of the {outage.name} is over after {length}")

    def probe(self, run_id: str, unavailable: Sequence[Outage]) -> None:
        """Start the probes that are due for what a run lacks. Each has a thread, as it may hang."""
        for outage in unavailable:
            key = outage.resource
            if key in self._probes and self._probes[key].is_alive():
                continue
            if not (probing.is_due(outage) or self._is_unchecked(outage)):
                continue
            if key == resources.MACHINE.key:  # there may be no thread for it
                self._probe(run_id, outage)
                continue
            thread = threading.Thread(target=self._probe, args=(run_id, outage), daemon=True)
            thread.start()
            self._probes[key] = thread

    def close(self) -> None:
        """End the probes, so that none outlives this process."""
        self._is_closing = True
        for thread in self._probes.values():
            thread.join(_SHUTDOWN_SECONDS)

    def logins_to_try(self, unavailable: Sequence[Outage]) -> list[str]:
        """Return the logged-out engines that a run may try again.

        That is also so once at the start, since whoever starts a daemon may just have logged in.
        """
        now = clock.now()
        due = max(self._started_at, clock.stamp(now - LOGIN_RETRY))
        return [
            outage.resource
            for outage in unavailable
            if outage.reason == "login"
            and not due
            <= max(outage.since, self._login_tried_at.get(outage.resource, ""))
            <= clock.stamp(now + LOGIN_RETRY)
        ]

    def mark_tried(self, logins: Sequence[str]) -> None:
        self._login_tried_at |= dict.fromkeys(logins, clock.stamp())

    def record_wait(self, row: RunRow, requirements: Requirements, outage: Outage) -> None:
        """Journal what a run waits for, if that is new, or block one that has waited too long."""
        if row.state == states.BLOCKED:
            return
        is_ours_to_block = not row.any_host or row.refusal or requirements.has_step_here
        blocked = needs.expiry(outage, row.updated_at, requirements.outage_timeout)
        if blocked and is_ours_to_block:
            self._record(row, blocked)
            return
        event = _deferral(outage)
        recorded = (row.reason, row.wake_at, requirements.awaited)
        is_recorded = recorded == (event.stop.reason, event.wake_at, event.resource)
        # A full disk has no room to journal it for each run, and `status` knows it anyway.
        if row.managed and not (is_recorded or row.any_host or outage.is_host_wide):
            self._record(row, event)

    def _record(self, row: RunRow, event: Event) -> None:
        with Journal.claim(self._database, row.id, seconds=CLAIM_SECONDS) as journal:
            if journal.run.seq == row.seq:
                resume.record_without_driving(journal, event, self._observer)

    def _is_unchecked(self, outage: Outage) -> bool:
        """Return whether the last probe is older than this process, as after a person's fix."""
        return outage.reason == "outage" and outage.checked_at < self._started_at <= clock.stamp()

    def _probe(self, run_id: str, outage: Outage) -> None:
        key = outage.resource
        try:
            with self._database.reading() as connection:
                context = Context(self._database.home, chain.load(connection, run_id))
            context.workspace.give_up = lambda: self._is_closing
            probing.probe_again(self._database, context, key, now=self._is_unchecked(outage))
            if key not in outages.active(self._database):
                self._wake()
        except DatabaseUnavailable:
            return  # the next tick meets it too
        except Exception as error:  # no probe may end the daemon
            self._observer.note(f"a probe has failed: {report_error(error, self._database.home)}")
