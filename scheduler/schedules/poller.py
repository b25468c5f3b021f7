"""Finds the schedules that are due on this host, and triggers them."""

import time
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from loopd.common import backoff
from loopd.common.errors import InputError
from loopd.common.urls import is_url
from loopd.runner.base.observer import Observer
from loopd.runner.outages import probes
from loopd.scheduler.queues import Queue
from loopd.scheduler.schedules import trigger
from loopd.storage import clock, schedules
from loopd.storage.database import Database
from loopd.storage.liveness import Liveness
from loopd.storage.outage_queries import seconds_between
from loopd.storage.schedules import Schedule, Trigger
from loopd.workspace.forges.forge import ForgeUnavailable

MAX_DELAY_SECONDS = 600
MAX_FORGE_RETRY_SECONDS = 300


class _Retry(NamedTuple):
    """The wait for a schedule's forge."""

    failures: int
    due: float


class SchedulePoller:
    def __init__(self, database: Database, observer: Observer, queue: Queue) -> None:
        self._database = database
        self._observer = observer
        self._queue = queue
        # The key is the whole row, so any change to a schedule has its slot worked out again.
        self._next_slots: dict[Schedule, datetime | None] = {}
        self._postponed_at: dict[str, str] = {}
        self._forge_retries: dict[str, _Retry] = {}

    def trigger_due(self) -> None:
        active = self._active_schedules()
        self._next_slots = {schedule: self._next_slot(schedule) for schedule in active}
        for schedule, slot in self._next_slots.items():
            if slot and slot <= clock.now() and self._may_trigger(schedule):
                self._trigger(schedule)

    def _trigger(self, schedule: Schedule) -> None:
        """Trigger a schedule, after waiting a while for what is away."""
        problem = probes.installation()
        if not (is_url(schedule.repo) or Path(schedule.repo).is_dir()):
            problem = f"the repository is no longer at {schedule.repo}"
        if problem and schedule.name not in self._postponed_at:
            self._postponed_at[schedule.name] = clock.stamp()
            self._observer.note(f"{schedule.name} is triggered later, since {problem}")
        if problem and 0 <= seconds_between(self._postponed_at[schedule.name]) < MAX_DELAY_SECONDS:
            return
        for done in self._catch_up(schedule):
            when = clock.local(done.slot)
            self._observer.note(f"{done.schedule} at {when}: {done.outcome}: {done.detail}")
        self._postponed_at.pop(schedule.name, None)

    def _catch_up(self, schedule: Schedule) -> list[Trigger]:
        """Return what was recorded. While the forge is away that is nothing, however long."""
        retry = self._forge_retries.get(schedule.name)
        if retry and time.monotonic() < retry.due:
            return []
        try:
            recorded = trigger.catch_up(
                self._database, schedule, "the forge was away" if retry else None
            )
        except ForgeUnavailable as error:
            if retry is None:
                self._observer.note(f"{schedule.name} is triggered once the forge is back: {error}")
            failures = retry.failures if retry else 0
            wait = backoff.delay(failures, first=1, cap=MAX_FORGE_RETRY_SECONDS)
            self._forge_retries[schedule.name] = _Retry(failures + 1, time.monotonic() + wait)
            return []
        self._forge_retries.pop(schedule.name, None)
        return recorded

    def _active_schedules(self) -> list[Schedule]:
        """Return the schedules that are not paused, after rewinding those ahead of the clock."""
        known = schedules.every(self._database)
        ahead = [
            schedule
            for schedule in known
            if not schedule.paused
            and schedules.is_ahead_of_clock(schedule)
            and self._may_trigger(schedule)
        ]
        for schedule in ahead:
            schedules.rewind(self._database, schedule)
            self._observer.note(
                f"the clock has gone back from {clock.local(schedule.settled)}, and "
                f"{schedule.name} follows it"
            )
        if ahead:
            known = schedules.every(self._database)
        return [schedule for schedule in known if not schedule.paused]

    def _next_slot(self, schedule: Schedule) -> datetime | None:
        if schedule in self._next_slots:
            return self._next_slots[schedule]
        try:
            slots = trigger.next_times(schedule, datetime.fromisoformat(schedule.settled), 1)
        except InputError as error:  # its time zone has gone from the system
            self._observer.note(f"{schedule.name} cannot be triggered: {error}")
            return None
        return slots[0] if slots else None

    def _may_trigger(self, schedule: Schedule) -> bool:
        """Return whether this host may trigger the schedule.

        Its paths refer to the host that added it. If no daemon is alive there, any host that has
        those paths may take over.
        """
        home = self._database.home
        if schedule.host == home.host:
            return True
        has_repo = is_url(schedule.repo) or Path(schedule.repo).exists()
        if not (has_repo and (schedule.issues or Path(schedule.path).exists())):
            return False
        processes = Liveness(home).processes.values()
        daemons = [row for row in processes if row.host == schedule.host and row.jobs]
        if any(daemon.alive for daemon in daemons):
            return False
        return not daemons or self._queue.may_take_over()
