"""Standard cron, also while the clocks change."""

from datetime import UTC, datetime, timedelta
from itertools import count, islice, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopd.common.errors import InputError
from loopd.scheduler.schedules.cron import Cron, zone

NEW_YORK = "America/New_York"


def times(expression, after, number, zone="UTC", form="%a %d %H:%M"):
    start = datetime.fromisoformat(after).replace(tzinfo=ZoneInfo(zone))
    found = islice(Cron(expression, ZoneInfo(zone)).times(start), number)
    return ", ".join(f"{time:{form}}" for time in found)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 2 * * 1-5", "Mon 04 02:00, Tue 05 02:00, Wed 06 02:00"),
        ("0 2 * * 0", "Sun 03 02:00, Sun 10 02:00, Sun 17 02:00"),
        ("0 2 * * 7", "Sun 03 02:00, Sun 10 02:00, Sun 17 02:00"),
        ("0 2 * * FRI-sun", "Sat 02 02:00, Sun 03 02:00, Fri 08 02:00"),
        ("0 2 * * */3", "Sat 02 02:00, Sun 03 02:00, Wed 06 02:00"),
        ("0 2 5 * mon", "Mon 04 02:00, Tue 05 02:00, Mon 11 02:00"),
        ("0 2 */2 * mon", "Mon 11 02:00, Mon 25 02:00, Mon 01 02:00"),
        ("0 2 31 feb mon", "Mon 03 02:00, Mon 10 02:00, Mon 17 02:00"),
        ("@daily", "Sun 03 00:00, Mon 04 00:00, Tue 05 00:00"),
        ("@weekly", "Sun 03 00:00, Sun 10 00:00, Sun 17 00:00"),
        ("05,50/5 08-9/2 * * *", "Sat 02 08:05, Sat 02 08:50, Sat 02 08:55"),
        ("0 0 29 2 *", "Sun 29 00:00, Fri 29 00:00, Wed 29 00:00"),
    ],
)
def test_fields_mean_what_they_do_in_cron(expression, expected):
    assert times(expression, "2030-03-02", 3) == expected


@pytest.mark.parametrize(
    ("expression", "after", "expected"),
    [
        ("0 0 * * *", "2030-03-09T12", "10 00:00 EST, 11 00:00 EDT, 12 00:00 EDT"),
        ("30 2 * * *", "2030-03-09T12", "10 03:30 EDT, 11 02:30 EDT, 12 02:30 EDT"),
        ("30 2 * * *", "2030-03-10T03:10", "10 03:30 EDT, 11 02:30 EDT, 12 02:30 EDT"),
        ("30 1 * * *", "2030-11-02T12", "03 01:30 EDT, 04 01:30 EST, 05 01:30 EST"),
        ("0 * * * *", "2030-11-03T00:30", "03 01:00 EDT, 03 01:00 EST, 03 02:00 EST"),
        ("0 * * * *", "2030-03-10T00:30", "10 01:00 EST, 10 03:00 EDT, 10 04:00 EDT"),
    ],
)
def test_a_change_of_the_clocks_neither_skips_nor_repeats(expression, after, expected):
    assert times(expression, after, 3, NEW_YORK, "%d %H:%M %Z") == expected


def test_a_time_that_the_clocks_jump_over_does_not_hide_the_next():
    assert times("15,40 2 * * *", "2030-10-05T12", 2, "Australia/Lord_Howe", "%R") == "02:40, 02:45"


@settings(max_examples=25)
@given(
    st.sampled_from([NEW_YORK, "Europe/London", "America/Havana", "Australia/Lord_Howe"]),
    st.integers(0, 3),
    st.sampled_from([0, 15, 30, 59]),
)
def test_a_daily_job_runs_once_on_each_local_day_of_a_year(zone, hour, minute):
    start = datetime(2029, 12, 31, 12, tzinfo=ZoneInfo(zone))
    found = takewhile(
        lambda time: time.year < 2031, Cron(f"{minute} {hour} * * *", start.tzinfo).times(start)
    )
    assert [time.date() for time in found] == [
        start.date() + timedelta(days) for days in range(1, 366)
    ]


def field(low, high):
    """Return a strategy for a field's text, with the values that it stands for."""

    def span(ends, step):
        return f"{min(ends)}-{max(ends)}/{step}", range(min(ends), max(ends) + 1, step)

    def joined(items):
        return ",".join(text for text, _ in items), {n for _, values in items for n in values}

    value = st.integers(low, high)
    steps = st.integers(1, 9)
    item = value.map(lambda n: (str(n), [n])) | st.builds(span, st.tuples(value, value), steps)
    star = steps.map(lambda n: (f"*/{n}".removesuffix("/1"), range(low, high + 1, n)))
    return star | st.lists(item, min_size=1, max_size=2).map(joined)


@settings(max_examples=60)
@given(st.tuples(field(0, 59), field(0, 23), field(1, 28), field(1, 12), field(0, 7)))
def test_it_finds_the_same_times_as_a_search_of_the_calendar(fields):
    texts, (minutes, hours, days, months, weekdays) = zip(*fields, strict=True)
    join = all if "*" in texts[2] + texts[4] else any
    start = datetime(2030, 1, 1, tzinfo=UTC)
    expected = (
        day.replace(hour=hour, minute=minute)
        for day in (start + timedelta(n) for n in count())
        if day.month in months
        and join([day.day in days, day.isoweekday() % 7 in {n % 7 for n in weekdays}])
        for hour in sorted(hours)
        for minute in sorted(minutes)
    )
    found = Cron(" ".join(texts), UTC).times(start - timedelta(seconds=1))
    assert list(islice(found, 8)) == list(islice(expected, 8))


@given(st.lists(st.text("0123789*/,-monfeb@L", min_size=1, max_size=5), min_size=4, max_size=6))
def test_any_text_is_refused_or_has_a_next_time(fields):
    try:
        cron = Cron(" ".join(fields), UTC)
    except InputError:
        return
    assert next(cron.times(datetime(2030, 1, 1, tzinfo=UTC))).year >= 2030


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("0 2 * *", "five fields"),
        ("@reboot", "five fields"),
        ("60 2 * * *", "minute"),
        ("0 22-6 * * *", "rising range"),
        ("*/0 * * * *", "minute"),
        ("0 0 30 2 *", "never matches"),
    ],
)
def test_a_bad_expression_says_what_is_wrong(expression, message):
    with pytest.raises(InputError, match=message):
        Cron(expression, UTC)


def test_a_wrong_guess_at_the_machines_zone_is_not_used(monkeypatch):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "Etc/GMT+12")  # nobody lives there
    with pytest.raises(InputError, match="--tz"):
        zone(None)


@pytest.mark.parametrize(
    ("name", "message"), [("PST", "such as"), ("europe/paris", "`Europe/Paris`")]
)
def test_only_a_zone_that_was_likely_meant_is_suggested(name, message):
    with pytest.raises(InputError, match=message):
        zone(name)
