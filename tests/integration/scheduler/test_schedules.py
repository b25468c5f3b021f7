"""Schedules: triggering once, catching up, missing, skipping and carrying over."""

import pytest

from support import plugin_example
from support.night import wait_for_release
from support.project import wait_until


def add(night, *args, cron="0 2 * * *", code=0):
    given = ("nightly", "--cron", cron, "--batch", night.tasks, *args)
    return night.project.loopd("schedule", "add", *given, code=code)


def triggers(night):
    [schedule] = night.project.loopd("schedule", "list", "--json", "--limit", "200").json
    return schedule["firings"][::-1]


def outcomes(night):
    return [(trigger["slot"][8:13], trigger["outcome"]) for trigger in triggers(night)]


def test_add_prints_the_next_times_and_warns_of_no_daemon(night, project):
    added = add(night, "--tz", "America/New_York", cron="30 1 * * 1-5")
    assert added.out.count("01:30 EST") == 3
    assert "Tue 2030-03-05" in added.out
    assert "no daemon is alive" in added.err
    assert "no daemon is alive" in project.loopd("status").err
    asked = ("schedule", "next", "nightly", "--count", "2", "--json", "--after")
    assert project.loopd(*asked, "2030-03-08T01:00").json == [
        "2030-03-08T01:30:00-05:00",
        "2030-03-11T01:30:00-04:00",
    ]
    assert "--after takes" in project.loopd(*asked, "soon", code=2).err
    assert "exists" in add(night, code=2).err
    assert "Did you mean `Europe/Paris`?" in add(night, "--tz", "Europe/paris_", code=2).err
    assert "Did you mean `nightly`?" in project.loopd("schedule", "pause", "nighty", code=2).err
    project.loopd("schedule", "remove", "nightly")
    night.task("a", after="nothing")
    assert "no such task" in add(night, code=2).err
    assert project.loopd("schedule", "list", "--json").json == []


def test_each_trigger_reads_the_folder_again_and_runs_no_task_twice(night, project):
    night.task("once")
    night.task("daily", repeat=True)
    night.task("bad", "exit 1", repeat=True)
    link = project.root / "tonight"
    link.symlink_to(project.root / "tmp")
    add(night, "--batch", link)
    link.unlink()
    link.symlink_to(night.tasks)
    night.serve()
    assert night.states() == {}
    night.set_clock("2030-03-05T02:00:00Z")
    night.serve()
    night.task("late", after="once", depends="daily")
    night.set_clock("2030-03-06T02:00:00Z")
    night.serve()
    assert sorted(night.started()) == ["bad", "daily", "daily", "late", "once"]
    assert night.runs()["late"]["base"] == night.runs()["once"]["head"]
    assert "2 tasks queued; 2 skipped: bad (run" in triggers(night)[-1]["detail"]
    assert ".\nwarning: `depends` in the front matter" in triggers(night)[-1]["detail"]

    (night.tasks / "daily.md").unlink()
    assert project.loopd("schedule", "trigger", "nightly", "--json").json["outcome"] == "skipped"
    project.loopd("cancel", "bad")
    assert "1 task queued" in project.loopd("schedule", "trigger", "nightly").out


def test_after_a_sleep_it_catches_up_once_inside_the_window_and_else_records_a_miss(night, project):
    night.notify()
    night.task("daily", repeat=True)
    add(night, "--until", "07:00")
    for now in ("05T06:59", "06T07:00", "09T03:00"):
        night.set_clock(f"2030-03-{now}:00Z")
        night.serve()
        if now.startswith("06"):
            for which in ((), ("--batch", "nightly")):
                report = project.loopd("report", *which).out
                assert "warning: nightly missed at 2030-03-06 02:00" in report
    project.loopd("schedule", "pause", "nightly")
    night.set_clock("2030-03-12T03:00:00Z")
    night.serve()
    project.loopd("schedule", "resume", "nightly")
    night.serve()
    assert outcomes(night) == [
        ("05T02", "fired"),
        *((f"0{day}T02", "missed") for day in (6, 7, 8)),
        ("09T02", "fired"),
    ]
    assert night.started() == ["daily", "daily"]
    assert [notification.split()[0] for notification in night.inbox()] == [
        "batch",
        "schedule",
        "batch",
    ]


def test_a_long_sleep_leaves_a_bounded_record(night):
    add(night, cron="* * * * *")
    night.set_clock("2030-03-05T22:00:05Z")
    night.serve()
    oldest, *others = triggers(night)
    assert "also for 1,339 slots before this one" in oldest["detail"]
    assert len(others) == 100


def test_two_daemons_trigger_once_and_a_batch_that_still_runs_gets_no_second_copy(night):
    night.task("slow", wait_for_release("slow"), repeat=True)
    add(night)
    daemons = [night.daemon(), night.daemon()]
    night.set_clock("2030-03-05T02:00:00Z")
    night.wait_until_in("slow")
    night.set_clock("2030-03-06T02:00:00Z")
    wait_until(lambda: len(night.project.sql("SELECT * FROM firings")) == 2)
    night.release("slow")
    night.wait_for(slow="done")
    for daemon in daemons:
        daemon.terminate()
        assert daemon.wait() == 0
    assert outcomes(night) == [("05T02", "fired"), ("06T02", "fired")]
    assert "1 run carried over; 1 skipped" in triggers(night)[1]["detail"]
    assert night.started() == ["slow"]


def test_what_the_budget_leaves_carries_over_even_if_the_next_batch_is_refused(night, project):
    plugin_example.install(project)  # a dollar for each call
    project.configure(phases=["implement", "review"], engines={"default": {"name": "acme"}})
    night.notify()
    for name in "abc":
        night.task(name)
    add(night, "--budget-usd", "3", "--jobs", "1")
    night.set_clock("2030-03-05T02:00:00Z")
    night.serve()
    assert night.states() == {"a": "done", "b": "waiting", "c": "queued"}
    assert "it continues when nightly next runs" in project.status("b")["detail"]

    night.task("d", afer="a")
    project.configure(gaet=[])  # the notification must not depend on this file
    night.set_clock("2030-03-06T02:00:00Z")
    night.serve()
    assert night.states() == dict.fromkeys("abc", "done")
    assert outcomes(night) == [("05T02", "fired"), ("06T02", "failed")]
    report = project.loopd("report", "--batch", "nightly", "--json").json
    assert [run["name"] for run in report["done"]] == ["b", "c"]
    assert any("unknown key `afer`" in notification for notification in night.inbox())
    project.loopd("verify")


def test_no_bad_batch_or_clock_change_ends_the_daemon(night, project):
    add(night)
    for day, name, text in ((5, "caf\udce9", ""), (6, "a", f"---\nrepo: {'x' * 300}\n---\nDo.")):
        (night.tasks / f"{name}.md").write_text(text)
        night.set_clock(f"2030-03-0{day}T02:00:00Z")
        night.serve()
    night.set_clock("2030-03-06T01:59:00Z")
    for command in ("pause", "resume"):
        project.loopd("schedule", command, "nightly")
    night.set_clock("2030-03-06T02:00:00Z")
    night.serve()
    assert outcomes(night) == [("05T02", "failed"), ("06T02", "failed")]


@pytest.mark.parametrize("restarted", [True, False])
def test_it_is_triggered_after_a_clock_that_was_a_year_ahead_is_corrected(night, restarted):
    def wait_for_trigger(slot):
        night.set_clock(slot)
        if restarted:
            night.serve()
        query = "SELECT 1 FROM firings WHERE slot LIKE ? AND outcome = 'skipped'"
        wait_until(lambda: night.project.sql(query, f"{slot[:16]}%"))

    add(night)
    daemon = None if restarted else night.daemon()
    wait_for_trigger("2031-03-05T02:00:00Z")
    wait_for_trigger("2030-03-05T02:00:00Z")
    assert outcomes(night) == [("05T02", "skipped")]
    wait_for_trigger("2031-03-04T02:00:00Z")  # which the wrong clock has recorded as missed
    if daemon:
        daemon.terminate()
        assert daemon.wait() == 0


def test_a_time_that_came_a_day_early_is_triggered_when_it_really_comes(night, project):
    night.task("daily", repeat=True)
    add(night)
    for now in ("06T02:10", "05T12:00", "06T02:00"):
        night.set_clock(f"2030-03-{now}:00Z")
        night.serve()
    assert night.started() == ["daily", "daily"]


def test_a_schedule_that_was_added_under_a_wrong_clock_is_triggered(night):
    night.set_clock("2031-03-04T22:00:00Z")
    add(night)
    for now in ("04T22:00", "05T02:00"):
        night.set_clock(f"2030-03-{now}:00Z")
        night.serve()
    assert outcomes(night) == [("05T02", "skipped")]


@pytest.mark.parametrize(
    ("wrong", "then"),
    [("2030-03-05T01:30", "2030-03-05T02:00"), ("2029-03-05T12:00", "2030-03-05T02:30")],
)
def test_no_time_is_triggered_twice_after_the_clock_goes_back(night, project, wrong, then):
    night.task("daily", repeat=True)
    add(night)
    for now in ("2030-03-05T02:10", wrong, then):
        night.set_clock(f"{now}:00Z")
        if now == wrong:
            project.loopd("schedule", "remove", "nightly")
            add(night)
        night.serve()
    assert night.started() == ["daily"]
    assert outcomes(night)[-1] == ("05T02", "fired")
