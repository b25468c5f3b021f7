"""The schedules on the overview, each with its next time and its last trigger."""

from contextlib import suppress
from dataclasses import dataclass

from loopd.common.errors import InputError
from loopd.scheduler.schedules import trigger
from loopd.storage import clock, schedules
from loopd.storage.database import Database
from loopd.storage.schedules import Schedule, Trigger


@dataclass(frozen=True)
class UpcomingSchedule:
    schedule: Schedule
    next: str | None
    last: Trigger | None

    @property
    def needs_user(self) -> bool:
        """Whether its last trigger made no batch by a fault, and the user has not paused it."""
        return bool(self.last and self.last.has_failed and not self.schedule.paused)


def upcoming(database: Database) -> list[UpcomingSchedule]:
    """Return the schedules by their next time. Those that have none come last."""
    found = []
    for schedule in schedules.every(database):
        next_time = None
        with suppress(InputError):  # the system no longer knows its time zone
            times = [] if schedule.paused else trigger.next_times(schedule, clock.now(), 1)
            next_time = clock.stamp(times[0]) if times else None
        triggers = schedules.history(database, schedule.name, limit=1)
        found.append(UpcomingSchedule(schedule, next_time, triggers[0] if triggers else None))
    return sorted(found, key=lambda item: (item.next is None, item.next or ""))
