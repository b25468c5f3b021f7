"""`schedule add --integrate`: over several nights, each run is landed by one integration."""

from support.integration import statuses
from support.night import wait_for_release
from support.project import wait_until


def add(night):
    given = ("nightly", "--cron", "0 2 * * *", "--batch", night.tasks, "--until", "07:00")
    return night.project.loopd("schedule", "add", *given, "--integrate")


def trigger(night):
    return night.project.loopd("schedule", "trigger", "nightly", "--json").json


def integrations(night):
    found = night.project.loopd("status", "--all", "--json").json
    return [(run["status"], statuses(run)) for run in reversed(found) if run["members"]]


def test_runs_that_are_carried_over_or_fixed_later_go_to_the_next_integration(night, project):
    night.task("done")
    night.task("bad", "[ -e $CONTROL/fixed ] || exit 1")
    night.task("child", after="bad")
    assert "integrate the done runs" in add(night).out
    assert project.loopd("schedule", "list", "--json").json[0]["integrate"] is True
    assert trigger(night)["detail"].startswith("3 tasks queued; 1 integration queued")
    assert "integration" not in trigger(night)["detail"]  # the first one still has them all
    night.serve()
    first = ("done", {"bad": "left_out", "child": "left_out", "done": "merged"})
    assert "integration" not in trigger(night)["detail"]  # the child still cannot start
    assert integrations(night) == [first]

    (project.control / "fixed").touch()
    project.loopd("resume", "bad")
    night.task("nightly-integration")
    trigger(night)
    night.serve()
    second = ("done", dict.fromkeys(["bad", "child", "nightly-integration"], "merged"))
    assert integrations(night) == [first, second]
    assert trigger(night)["outcome"] == "skipped"


def test_a_run_that_the_window_has_stopped_is_landed_the_next_night(night, project):
    night.task("a", wait_for_release("a"))
    night.task("b")
    add(night)
    trigger(night)
    daemon = night.daemon("--jobs", "1")
    night.wait_until_in("a")
    night.set_clock("2030-03-05T07:00:01Z")
    night.release("a")
    night.wait_for(**{"nightly-integration": "done"})
    night.set_clock("2030-03-06T02:00:01Z")
    expected = [("done", {"a": "merged", "b": "left_out"}), ("done", {"b": "merged"})]
    wait_until(lambda: project.sql("SELECT count(*) FROM runs WHERE state = 'done'") == [(4,)])
    daemon.terminate()
    daemon.wait()
    assert integrations(night) == expected


def test_a_blocked_integration_is_replaced_once_there_is_more_to_merge(night, project):
    project.configure(phases=["implement", "gate"])
    project.script(gate="[ ! -e $CONTROL/red ]")
    night.task("a")
    add(night)
    trigger(night)
    project.loopd("resume", "a")
    (project.control / "red").touch()
    night.serve()
    assert integrations(night) == [("blocked", {"a": "merged"})]
    assert trigger(night)["outcome"] == "skipped"

    (project.control / "red").unlink()
    night.task("b")
    assert "1 integration queued, in place of" in trigger(night)["detail"]
    night.serve()
    assert integrations(night) == [
        ("cancelled", {"a": "merged"}),
        ("done", {"a": "merged", "b": "merged"}),
    ]


def test_a_paused_integration_keeps_its_members(night, project):
    night.task("a")
    add(night)
    trigger(night)
    project.loopd("pause", "nightly-integration")
    night.task("b")
    trigger(night)
    assert integrations(night) == [("paused", {"a": "pending"}), ("queued", {"b": "pending"})]
