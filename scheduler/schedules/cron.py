"""Standard cron, in any time zone, on the triggers of APScheduler.

APScheduler's own `from_crontab` counts weekdays from Monday, ANDs the day with the weekday, and
skips or repeats a time when the clocks change. So its trigger only steps over wall-clock values
here, in UTC where no hour is missing, and the zone is attached afterwards.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import tzlocal
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger

from loopd.common.errors import InputError
from loopd.common.text import nearest
from loopd.storage import clock

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ITEM = re.compile(r"(?:(\*)|(\w{1,9})(?:-(\w{1,9}))?)(?:/(\d{1,4}))?", re.ASCII)
_LONGEST_MONTHS = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_LARGEST_CLOCK_CHANGE = timedelta(hours=3)


class _CronField(NamedTuple):
    name: str
    low: int
    high: int
    words: str = ""


_FIELDS = (
    _CronField("minute", 0, 59),
    _CronField("hour", 0, 23),
    _CronField("day of the month", 1, 31),
    _CronField("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _CronField("weekday", 0, 7, "sun mon tue wed thu fri sat"),
)


class Cron:
    def __init__(self, expression: str, zone: tzinfo) -> None:
        texts = _MACROS.get(expression.strip().lower(), expression).lower().split()
        if len(texts) != len(_FIELDS):
            raise InputError(
                f"{expression!r} is not a cron expression. Give five fields in quotes (minute, "
                f"hour, day, month, weekday), as in '0 2 * * 1-5', or one of {', '.join(_MACROS)}."
            )
        minutes, hours, days, months, weekdays = map(_parse_field, texts, _FIELDS)
        # As in cron, if both the day and the weekday are restricted, either one may match.
        either = not (texts[2].startswith("*") or texts[4].startswith("*"))
        has_days = min(days) <= max(_LONGEST_MONTHS[month - 1] for month in months)
        if not (has_days or either):
            raise InputError(f"{expression!r} never matches: no such month has that day.")
        by_day = {"day": _comma_list(days)}
        by_weekday = {"day_of_week": _comma_list({(day - 1) % 7 for day in weekdays})}
        if not either:
            dates = [by_day | by_weekday]
        elif has_days:
            dates = [by_weekday, by_day]
        else:
            dates = [by_weekday]
        times = {
            "minute": _comma_list(minutes),
            "hour": _comma_list(hours),
            "month": _comma_list(months),
        }
        self._wall = OrTrigger([CronTrigger(timezone=UTC, **times, **date) for date in dates])
        self._zone = zone
        # As in cron, a job with a wildcard in its time follows the clock through a repeated hour.
        self._by_interval = texts[0].startswith("*") or texts[1].startswith("*")

    def times(self, after: datetime) -> Iterator[datetime]:
        """Yield every matching time after `after`, in the schedule's zone."""
        found = self._first(after.astimezone(UTC))
        while found:
            yield found.astimezone(self._zone)
            found = self._first(found)

    def _first(self, after: datetime) -> datetime | None:
        """Return the first matching time after `after`.

        Around a change of the clocks, wall-clock order is not the order in time. So the search
        continues until no later wall-clock value can be an earlier moment.
        """
        wall = after + min(self._offsets(after))
        best = None
        while wall := self._wall.get_next_fire_time(None, wall + timedelta(microseconds=1)):
            moments = [moment for moment in self._moments(wall) if moment > after]
            best = min(filter(None, (best, *moments)), default=None)
            if best and wall >= best + max(self._offsets(best)):
                break
        return best

    def _offsets(self, near: datetime) -> list[timedelta]:
        """Return the zone's UTC offsets shortly before and shortly after a moment."""
        around = (near - _LARGEST_CLOCK_CHANGE, near + _LARGEST_CLOCK_CHANGE)
        return [moment.astimezone(self._zone).utcoffset() or timedelta() for moment in around]

    def _moments(self, wall: datetime) -> list[datetime]:
        """Return the moments at which the job runs for a wall-clock value."""
        first = wall.replace(tzinfo=self._zone, fold=0).astimezone(UTC)
        second = wall.replace(tzinfo=self._zone, fold=1).astimezone(UTC)
        if first > second:  # the clocks have jumped over it
            return [] if self._by_interval else [first]
        return [first, second] if self._by_interval else [first]


def zone(name: str | None) -> ZoneInfo:
    """Return the time zone of that name, by default the machine's own."""
    with suppress(LookupError, ValueError, OSError):
        found = ZoneInfo(name or tzlocal.get_localzone_name() or "UTC")
        if name or _is_local(found):
            return found
    # One letter turns an abbreviation into another zone's, as with PST and MST.
    hint = nearest(name, available_timezones()) if name and len(name) > 4 else ""
    problem = f"there is no time zone {name!r}." if name else "the time zone here has no name."
    raise InputError(problem + (hint or " Give one such as Europe/Paris with --tz."))


def _is_local(zone: tzinfo) -> bool:
    """Return whether the zone has this machine's offsets, both now and in half a year.

    The guessed name can be wrong if /etc/localtime is a copy, or TZ is a rule like CET-1CEST.
    """
    seasons = (clock.now() + timedelta(days) for days in (0, 182))
    return all(t.astimezone(zone).utcoffset() == t.astimezone().utcoffset() for t in seasons)


def time_of_day(text: str, flag: str) -> time:
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::00)?", text.strip(), re.ASCII)
    if not match:
        raise InputError(f"{flag} takes a time from 00:00 to 23:59, such as 07:30, not {text!r}.")
    return time(int(match[1]), int(match[2]))


def next_at(wanted: time, after: datetime, zone: tzinfo | None = None) -> datetime:
    """Return when the clock next shows that time, by default in this machine's zone."""
    if zone is None:  # the machine's zone need not have a name
        today = datetime.combine(after.astimezone().date(), wanted)
        moments = ((today + timedelta(days=days)).astimezone() for days in (0, 1))
        return next(moment for moment in moments if moment > after)
    return next(Cron(f"{wanted.minute} {wanted.hour} * * *", zone).times(after))


def _parse_field(text: str, field: _CronField) -> set[int]:
    problem = InputError(
        f"{text!r} is not a valid {field.name} in a cron expression. Use *, a value from "
        f"{field.low} to {field.high}, a rising range such as 1-5, a list, or a step such as */2."
    )
    words = {word: field.low + n for n, word in enumerate(field.words.split())}
    numbers = {f"{n:0{width}}": n for n in range(field.low, field.high + 1) for width in (1, 2)}
    known = numbers | words
    found: set[int] = set()
    for item in text.split(","):
        match = _ITEM.fullmatch(item)
        if not match:
            raise problem
        star, first, last, step = match.groups()
        low = field.low if star else known.get(first)
        if last:
            high = known.get(last)
        elif star or step:
            high = field.high
        else:
            high = low
        if field.high == 7 and last and low and high == 0:  # as in fri-sun
            high = 7
        if low is None or high is None or low > high or (step and not int(step)):
            raise problem
        found.update(range(low, high + 1, int(step or 1)))
    return found


def _comma_list(values: set[int]) -> str:
    return ",".join(map(str, sorted(values)))
