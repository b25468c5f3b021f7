"""The loop around a dispatcher. It runs as the daemon, or in the foreground for one batch."""

import threading
import time
from collections.abc import Callable, Set
from contextlib import suppress

from loopd.common.errors import DatabaseUnavailable
from loopd.config.schema import Config
from loopd.runner.base.observer import Observer
from loopd.runner.outages import database_outage, resources
from loopd.scheduler import foreground
from loopd.scheduler.cleaner import Cleaner
from loopd.scheduler.dispatcher import Dispatcher
from loopd.scheduler.errors import is_transient
from loopd.scheduler.forges.poller import ForgePoller
from loopd.scheduler.notifications import delivery
from loopd.scheduler.pending_index import Outlook
from loopd.scheduler.schedules.poller import SchedulePoller
from loopd.scheduler.sleep_inhibitor import SleepInhibitor
from loopd.scheduler.worker import ShutdownMode
from loopd.storage import locks
from loopd.storage.database import Database
from loopd.storage.journal import user
from loopd.storage.outage_queries import Outage, seconds_between
from loopd.storage.stop_requests import StopRequest
from loopd.storage.workers import Registration

# Polling takes at most this share of a core, so a long queue is polled less often.
DAEMON_CPU_SHARE = 0.005
FOREGROUND_CPU_SHARE = 0.05
MIN_POLL_SECONDS = 0.25
MAX_POLL_SECONDS = 10
# With several hosts, a takeover has to wait for the next poll.
MAX_SHARED_POLL_SECONDS = 2
SHUTDOWN_SECONDS = 8
# A daemon waits for its database without limit. A command that a person waits for gives up.
MAX_OUTAGE_SECONDS = Config.model_fields["outage_timeout"].default


class Daemon:
    def __init__(self, database: Database, observer: Observer, jobs: int, batch: str | None = None):
        self._database = database
        self._observer = observer
        self._batch = batch
        self._dispatcher = Dispatcher(database, observer, jobs, batch)
        self._schedules = SchedulePoller(database, observer, self._dispatcher.queue)
        self._forges = ForgePoller(database, observer, self._dispatcher.wakeup.set, batch)
        self._registration = None if batch else Registration(database, jobs)
        self._cleaner = None if batch else Cleaner(database, observer)
        self._delivery: threading.Thread | None = None
        self._outage: Outage | None = None
        self._is_reading = False
        self.shutdown: ShutdownMode | None = None

    def request_shutdown(self, mode: ShutdownMode) -> None:
        """Ask the loop to end. This takes no lock, so that a signal handler may call it."""
        self.shutdown = mode

    def serve(self, *, until_idle: bool) -> None:
        # Load the engines now, or that time would count as the cost of a poll.
        self._dispatcher.requirements.engines()
        with locks.wait_for(self._database.home.daemon_lock(), shared=True):
            try:
                self._loop({"busy", "later"} if until_idle else None)
                if self._cleaner:
                    self._cleaner.finish(give_up=lambda: bool(self.shutdown))
            finally:
                mode = self.shutdown or "detach"
                self._dispatcher.end_probes()
                self._forges.stop()
                self._dispatcher.stop_workers(mode, SHUTDOWN_SECONDS)
                if self._cleaner:
                    self._cleaner.stop()
                if self._registration:
                    keep_runs = mode == "detach" and bool(self._dispatcher.workers)
                    self._registration.unregister(keep_runs=keep_runs)

    def run_batch(self, *, wait: bool, each_tick: Callable[[], None]) -> None:
        """Work on the batch while it can make progress. A shutdown pauses the batch."""
        try:
            self._loop({"busy", "later", "other_hosts"} if wait else {"busy"}, each_tick)
        finally:
            self._dispatcher.end_probes()
            self._forges.stop()
        if self.shutdown and self._batch:
            for worker in self._dispatcher.workers.values():
                worker.request = StopRequest("pause_now", user())
            self._dispatcher.stop_workers(None, SHUTDOWN_SECONDS)
            foreground.stop_batch(self._database, self._batch, "pause_now")

    def _loop(
        self, while_any: Set[Outlook] | None, each_tick: Callable[[], None] | None = None
    ) -> None:
        """Poll while some run has one of these outlooks, or with None until the shutdown."""
        poll_start = time.thread_time()
        last_cost = 0.0
        with SleepInhibitor(self._observer) as inhibitor:
            while not self.shutdown:
                self._dispatcher.wakeup.clear()
                outlooks = self._try_tick(retry_forever=while_any is None)
                if while_any is not None and not (outlooks & while_any or self._is_reading):
                    self._finish_delivery()
                    return
                with suppress(BlockingIOError):  # no process can be started
                    inhibitor.set_active(bool(outlooks & {"busy", "later"}))
                cost = time.thread_time() - poll_start
                # One costly poll, such as the first, is no sign of a long queue.
                self._sleep(self._poll_interval(min(last_cost, cost)))
                last_cost = cost
                poll_start = time.thread_time()
                if each_tick and self._outage is None:
                    with suppress(DatabaseUnavailable):  # the next poll meets it too
                        each_tick()

    def _poll_interval(self, cpu_seconds: float) -> float:
        share = FOREGROUND_CPU_SHARE if self._batch else DAEMON_CPU_SHARE
        longest = MAX_SHARED_POLL_SECONDS if self._database.home.shared else MAX_POLL_SECONDS
        return min(max(cpu_seconds / share, MIN_POLL_SECONDS), longest)

    def _sleep(self, seconds: float) -> None:
        """Sleep until the next poll, or until a worker ends or a shutdown is requested."""
        deadline = time.monotonic() + seconds
        while not self.shutdown and time.monotonic() < deadline:
            woken = self._dispatcher.wakeup.wait(MIN_POLL_SECONDS)
            if woken:
                return

    def _try_tick(self, *, retry_forever: bool) -> set[Outlook]:
        """Poll once. During an outage, return `busy` so that the loop tries again."""
        try:
            outlooks = self._tick()
            if self._outage:
                database_outage.end(self._database, self._outage)
                self._observer.note(f"the {self._outage.name} is back")
                self._outage = None
        except (DatabaseUnavailable, OSError, RuntimeError, ImportError) as error:
            outage = self._outage or database_outage.begin(self._database, error)
            may_pass = is_transient(error) or outage.resource != resources.DATABASE
            gives_up = not may_pass or seconds_between(outage.since) > MAX_OUTAGE_SECONDS
            if gives_up and not (
                retry_forever and isinstance(error, DatabaseUnavailable | OSError)
            ):
                raise
            if self._outage is None:
                self._outage = outage
                self._observer.note(f"{outage.detail}. Trying again; the agents keep working.")
            return {"busy"}
        return outlooks

    def _tick(self) -> set[Outlook]:
        if self._registration:
            self._registration.register()
            self._schedules.trigger_due()
        # A pass that ends during this tick may have queued a run too late for it.
        was_reading, had_workers = self._forges.is_busy, bool(self._dispatcher.workers)
        outlooks = self._dispatcher.tick()
        # Look once more before falling idle, also for a run that has ended during the last pass.
        has_work_ended = had_workers and not self._dispatcher.workers
        has_pass_ended = self._is_reading and not was_reading
        has_started = self._forges.tick(at_once=has_work_ended or has_pass_ended)
        self._is_reading = was_reading or has_started
        if self._registration:
            engines = self._dispatcher.requirements.engines()
            self._registration.publish(engines, self._dispatcher.declined)
        self._start_delivery()
        if self._cleaner:
            self._cleaner.tick()
        return outlooks

    def _start_delivery(self) -> None:
        """Send the notifications that are due. This uses a thread, since a notifier may hang."""
        is_delivering = self._delivery is not None and self._delivery.is_alive()
        if is_delivering or not delivery.has_work(self._database):
            return
        thread = threading.Thread(
            target=delivery.deliver,
            args=(self._database, self._observer.note),
            name="notifications",
            daemon=True,
        )
        thread.start()
        self._delivery = thread

    def _finish_delivery(self) -> None:
        if self._delivery:
            self._delivery.join()
        delivery.deliver(self._database, self._observer.note)
