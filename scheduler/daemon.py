"""The loop around a dispatcher: the daemon, and its small form that sees one batch through."""

import threading
import time
from collections.abc import Callable, Set
from datetime import datetime
from pathlib import Path

from loopd.common.errors import DatabaseUnavailable, InputError
from loopd.common.urls import is_url
from loopd.runner.base.observer import Observer
from loopd.scheduler import foreground
from loopd.scheduler.dispatcher import Dispatcher, Outlook
from loopd.scheduler.notifications import delivery
from loopd.scheduler.retries import is_transient
from loopd.scheduler.schedules import trigger
from loopd.scheduler.sleep_inhibitor import SleepInhibitor
from loopd.scheduler.worker import Leaving
from loopd.storage import clock, locks, schedules
from loopd.storage.database import Database
from loopd.storage.journal import user
from loopd.storage.liveness import Liveness
from loopd.storage.stop_requests import StopRequest
from loopd.storage.workers import Registration

# Looking for work takes at most this share of a core, so a long queue is looked at less often.
DUTY, WATCHED_DUTY = 0.005, 0.05
QUICKEST_SECONDS, SLOWEST_SECONDS = 0.25, 10
# There a takeover waits for the next look.
SLOWEST_IN_A_TEAM = 2
LEAVING_SECONDS = 8
# A daemon waits for its database for good. A command that someone waits for does not.
PATIENCE_SECONDS = 300


class Daemon:
    def __init__(self, database: Database, observer: Observer, jobs: int, batch: str | None = None):
        self._database, self._observer, self._batch = database, observer, batch
        self._dispatcher = Dispatcher(database, observer, jobs, batch)
        self._registration = None if batch else Registration(database, jobs)
        self._delivery: threading.Thread | None = None
        self._away_since: float | None = None
        self._next_slots: dict[schedules.Schedule, datetime | None] = {}
        self.leaving: Leaving | None = None

    def leave(self, how: Leaving) -> None:
        """Safe to call from a signal handler, which is why it takes no lock."""
        self.leaving = how

    def serve(self, *, until_idle: bool) -> None:
        self._dispatcher.needs.engines()  # loading them must not count as looking for work
        with locks.wait_for(self._database.home.daemon_lock(), shared=True):
            try:
                self._loop({"busy", "later"} if until_idle else None)
            finally:
                how = self.leaving or "detach"
                self._dispatcher.dismiss(how, LEAVING_SECONDS)
                if self._registration:
                    self._registration.unregister(
                        keep_runs=how == "detach" and bool(self._dispatcher.workers)
                    )

    def run_batch(self, *, wait: bool, each_tick: Callable[[], None]) -> None:
        """Work on the batch while it can go on. If that is broken off, the batch is paused."""
        self._loop({"busy", "later", "others"} if wait else {"busy"}, each_tick)
        if self.leaving and self._batch:
            for worker in self._dispatcher.workers.values():
                worker.request = StopRequest("pause_now", user())
            self._dispatcher.dismiss(None, LEAVING_SECONDS)
            foreground.stop_batch(self._database, self._batch, "pause_now")

    def _loop(
        self, go_on: Set[Outlook] | None, each_tick: Callable[[], None] | None = None
    ) -> None:
        slowest = SLOWEST_IN_A_TEAM if self._database.home.shared else SLOWEST_SECONDS
        began, cost = time.thread_time(), 0.0
        with SleepInhibitor(self._observer) as awake:
            while not self.leaving:
                self._dispatcher.stirred.clear()
                outlooks = self._tick(patient=go_on is None)
                if go_on is not None and not outlooks & go_on:
                    self._deliver_the_rest()
                    return
                awake.keep(bool(outlooks & {"busy", "later"}))
                # One costly look, such as the first, is no sign of a long queue.
                last, cost = cost, time.thread_time() - began
                pause = min(last, cost) / (WATCHED_DUTY if self._batch else DUTY)
                self._rest(min(max(pause, QUICKEST_SECONDS), slowest))
                began = time.thread_time()
                if each_tick and self._away_since is None:
                    each_tick()

    def _rest(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.leaving and time.monotonic() < deadline:
            if self._dispatcher.stirred.wait(QUICKEST_SECONDS):
                return

    def _tick(self, *, patient: bool) -> set[Outlook]:
        try:
            if self._registration:
                self._registration.register()
                self._fire()
            outlooks = self._dispatcher.tick()
            if self._registration:
                self._registration.show(self._dispatcher.needs.engines(), self._dispatcher.refused)
            self._send()
        except (DatabaseUnavailable, OSError) as error:
            if self._away_since is None:
                self._away_since = time.monotonic()
                self._observer.note(f"{error} Trying again; the agents work on.")
            too_long = not patient and time.monotonic() - self._away_since > PATIENCE_SECONDS
            if too_long or not (patient or is_transient(error)):
                raise
            return {"busy"}
        if self._away_since is not None:
            self._away_since = None
            self._observer.note("the database is back")
        return outlooks

    def _fire(self) -> None:
        known, self._next_slots = self._next_slots, {}
        for schedule in (s for s in schedules.every(self._database) if not s.paused):
            self._next_slots[schedule] = slot = (
                known[schedule] if schedule in known else self._next_slot(schedule)
            )
            if slot and slot <= clock.now() and self._is_ours(schedule):
                for done in trigger.catch_up(self._database, schedule):
                    when = clock.local(done.slot)
                    self._observer.note(f"{done.schedule} at {when}: {done.outcome}: {done.detail}")

    def _is_ours(self, schedule: schedules.Schedule) -> bool:
        """Its path means the host that added it. If that is away, any with the path may."""
        home = self._database.home
        if schedule.host == home.host:
            return True
        in_reach = Path(schedule.path).exists() and (
            is_url(schedule.repo) or Path(schedule.repo).exists()
        )
        there = [p for p in Liveness(home).processes.values() if p.host == schedule.host and p.jobs]
        believed = not there or self._dispatcher.queue.may_take_over()
        return in_reach and believed and not any(daemon.alive for daemon in there)

    def _next_slot(self, schedule: schedules.Schedule) -> datetime | None:
        try:
            slots = trigger.next_times(schedule, datetime.fromisoformat(schedule.settled), 1)
        except InputError as error:  # its time zone has gone from the system
            self._observer.note(f"{schedule.name} cannot fire: {error}")
            return None
        return next(iter(slots), None)

    def _send(self) -> None:
        """In a thread, since a notifier may hang."""
        if not (self._delivery and self._delivery.is_alive()) and delivery.has_work(self._database):
            arguments = (self._database, self._observer.note)
            self._delivery = threading.Thread(
                target=delivery.deliver, args=arguments, name="notifications", daemon=True
            )
            self._delivery.start()

    def _deliver_the_rest(self) -> None:
        if self._delivery:
            self._delivery.join()
        delivery.deliver(self._database, self._observer.note)
