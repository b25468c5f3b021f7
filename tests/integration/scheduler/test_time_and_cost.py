"""What the commands say of time and money after a night that went wrong."""

import re
from contextlib import closing

import pytest

from loopd.queries import intervals
from loopd.storage.database import Database
from loopd.storage.home import Home
from support import plugin_example
from support.night import limit_once, wait_for_release
from support.project import approve, wait_until


def test_a_carried_over_run_is_paid_for_by_each_night_and_marked_as_partial(night, project):
    plugin_example.install(project)  # a dollar for each call
    reviewers = {
        phase: {"name": "acme", "model": "big", "effort": effort}
        for phase, effort in (("review", "low"), ("security", "high"))
    }
    project.configure(
        phases=["implement", "review", "security"],
        engines={"default": {"name": "scripted"}, **reviewers},
    )
    project.script(security=approve())
    night.notify()
    night.task("a")
    given = ("--cron", "0 2 * * *", "--batch", night.tasks, "--budget-usd", "1")
    project.loopd("schedule", "add", "nightly", *given)
    night.set_clock("2030-03-05T02:00:00Z")
    night.serve()
    waiting = project.status("a")
    assert "its batch has spent $1.00+, of $1.00" in waiting["detail"]
    night.set_clock("2030-03-06T02:00:00Z")
    night.serve()

    run = project.status("a")
    first, second = waiting["batch"], run["batch"]
    assert (run["status"], run["cost_usd"], run["unpriced_calls"]) == ("done", 2, 1)
    assert "$2.00+ (without 1 call of unknown cost)" in project.loopd("status", "a").out
    one, two = (project.loopd("report", "--batch", id, "--json").json for id in (first, second))
    keys = ("cost_usd", "unpriced_calls", "agent_calls")
    assert [[each["totals"][key] for key in keys] for each in (one, two)] == [[1, 1, 2], [1, 0, 1]]
    assert [one["done"][0]["in_batch"][key] for key in keys] == [1, 1, 2]
    assert [(link["id"], link["runs"]) for link in one["batch"]["carried_to"]] == [
        (second, [run["id"]])
    ]
    assert [link["id"] for link in two["batch"]["carried_from"]] == [first]
    assert re.match(r"waited 2[34]h\d\dm for its batch's next", one["done"][0]["incidents"][0])
    assert two["done"][0]["incidents"] == []
    for form in ("text", "md", "html"):
        shown = project.loopd("report", "--batch", first, "--format", form).out
        assert "1.00+, without 1 call of unknown cost" in " ".join(shown.split())
        assert second in shown
    assert "$1.00+, without 1 call" in night.inbox()[0]

    def costs(*args):
        lines = project.loopd("stats", "--json", *args).json
        return {
            (line["phase"], line["effort"]): line["cost_usd"] for line in lines if line["engine"]
        }

    assert costs("--batch", first) == {("implement", None): None, ("review", "low"): 1}
    assert costs("--batch", second) == {("security", "high"): 1}


def test_one_model_at_two_efforts_has_two_rows(project):
    plugin_example.install(project)
    project.configure(phases=["implement"], engines={"default": {"name": "acme", "model": "big"}})
    for effort in ("low", "high"):
        project.run("--effort", effort)
    shown = project.loopd("stats").out
    assert "acme/big, low effort\n  implement" in shown
    assert "acme/big, high effort\n  implement" in shown


def test_a_dead_daemon_a_usage_limit_and_killed_agents_are_each_what_they_were(
    night, project, monkeypatch
):
    def account():
        with closing(Database(Home())) as database:
            [found] = intervals.of_batch(database, run["batch"]).values()
        return found

    kill = "if mkdir $CONTROL/kill-{}; then kill -9 $$; fi"
    limit = limit_once("a", "2030-03-04T22:10:00Z")
    night.task("a", kill.format(1), kill.format(2), limit, wait_for_release("a"))
    run = night.batch("--queue")["a"]
    for name in ("LOOPD_HOME", "LOOPD_CLOCK"):
        monkeypatch.setenv(name, project.env[name])
    daemon = night.daemon()
    night.wait_for(a="waiting")
    night.set_clock("2030-03-04T23:00:00Z")  # it is taken long after its limit has ended
    night.wait_until_in("a")
    daemon.kill()
    daemon.wait()
    night.release("a")
    wait_until(lambda: not project.processes())
    night.set_clock("2030-03-05T01:00:00Z")
    last = account().intervals[-1]
    assert (last.kind, last.cause, last.is_open) == ("outage", "no_process", True)
    night.serve()

    found = account()
    seconds = [found.seconds_in(kind) for kind in ("step", "wait", "queue", "outage")]
    assert seconds == pytest.approx([0, 600, 3000, 7200], abs=240)
    [outage] = [each for each in found.intervals if each.kind == "outage"]
    assert outage.start == last.start == found.incidents[-1].at
    assert [each.step for each in found.incidents] == [2, 3, None]
    recovered = project.sql(
        """SELECT from_state FROM journal WHERE data LIKE '%"recovered":true%'"""
    )
    assert recovered == [("implement",)]
    [reported] = project.loopd("report", "--json").json["done"]
    assert [re.sub(r"\d+[hm]\d+.", "T", line) for line in reported["incidents"]] == [
        "waited T for a usage limit",
        "waited T for a loopd process to take it over",
        "implement failed, and was tried again (2 times)",
        "lost its loopd process, and was taken over",
    ]
    assert reported["seconds"] == found.total.seconds
