"""An engine's server that fails, for one run or for all."""

import json

import pytest

from loopd.runner.outages.engine_probe import PROMPT
from support import harnesses, plugin_example
from support.fake_model import FakeModel
from support.harnesses.claude import error
from support.project import approve, wait_until

# The server behind the plugin engine, which is down while a file is there. A probe has no phase.
SERVER = """#!/bin/sh
echo "${{LOOPD_PHASE:-probe}}" >> {control}/requests
[ ! -e {control}/down ] || {{ echo "overloaded" >&2; exit 1; }}
[ -z "$LOOPD_PHASE" ] || {agent_script} >&2 || exit
echo '{{"event": "done", "text": "finished", "input": 1, "output": 1}}'
"""


class Server:
    def __init__(self, project):
        self._control = project.control
        plugin_example.install(project)
        adapter = project.root / "site/loopd_acme.py"
        adapter.write_text(adapter.read_text().replace('"fatal"', '"fault"'))
        script = SERVER.format(control=project.control, agent_script=project.agent_script)
        (project.root / "bin/acme").write_text(script)
        project.configure(phases=["implement"], engines={"default": {"name": "acme"}})

    def go_down(self):
        (self._control / "down").touch()

    def come_back(self):
        (self._control / "down").unlink()

    def requests(self):
        return (self._control / "requests").read_text().split()


@pytest.fixture
def server(night, project):
    return Server(project)


def reasons(project):
    return dict(project.sql("SELECT name, state || ' ' || coalesce(reason, '') FROM runs"))


@pytest.mark.each_database
def test_runs_wait_without_a_worker_and_the_others_go_on(night, project, server):
    project.configure(retries=0)
    for name in "abc":
        night.task(name, priority=1)
    night.task("other", engine="scripted")
    night.batch("--queue")
    server.go_down()
    daemon = night.daemon("--jobs", "1", "--until-idle")
    expected = {"a": "waiting outage", "b": "queued outage", "c": "queued outage", "other": "done "}
    wait_until(lambda: reasons(project) == expected)
    assert server.requests().count("implement") == 1
    shown = project.loopd("status", "--json")
    assert {run["reason"] for run in shown.json} == {"outage", None}
    assert shown.err.count("acme is unavailable (overloaded)") == 1

    server.come_back()
    assert daemon.wait() == 0
    assert set(night.states().values()) == {"done"}
    report = project.loopd("report", "--json").json
    [outage] = report["outages"]
    assert (outage["ongoing"], outage["reason"]) == (False, "outage")
    assert outage["seconds"] > 0
    assert project.loopd("report").out.count("Outage of") == 1
    assert "outage 1" in project.loopd("stats").out
    assert "Outage" not in project.loopd("status").text
    project.loopd("verify")


def test_a_fallback_takes_over_and_the_first_choice_is_used_again_afterwards(project, server):
    project.configure(engines={"default": {"name": "acme", "fallback": "scripted"}})
    server.go_down()
    project.run()
    [interrupted] = [entry for entry in project.history() if entry["event"] == "step_interrupted"]
    assert interrupted["data"]["fallback"] == "scripted"
    project.run()
    assert server.requests().count("implement") == 1
    server.come_back()
    project.run()
    assert server.requests().count("implement") == 2


@pytest.mark.parametrize("fallback", [[], ["scripted"]])
def test_reviewers_side_by_side_spend_no_retry_on_an_outage(project, server, fallback):
    project.configure(
        phases=["implement", "review", "security"],
        parallel_checks=None,
        retries=0,
        independent_review=False,
        engines={"coder": {"name": "scripted"}, "reviewer": {"name": "acme", "fallback": fallback}},
    )
    project.script(security=approve())
    server.go_down()
    run = project.run("--no-wait", code=0 if fallback else 4)
    if not fallback:
        assert run["reason"] == "outage"
        server.come_back()
        project.resume()
    assert "side_step_dropped" in project.events()
    assert sorted(project.calls()) == ["implement", "review", "security"]


def test_a_failure_while_the_probe_passes_is_the_runs_own(project, server):
    project.script(implement="exit 1")
    assert project.run(code=3)["reason"] == "engine_failed"
    assert server.requests() == ["implement", "probe"] * 3
    assert project.loopd("report", "--json").json["outages"] == []


def test_a_fallback_takes_over_when_the_retries_are_used_up(project):
    adapter = project.config["adapters"]["scripted"]
    project.configure(
        phases=["implement"],
        retries=1,
        adapters={name: adapter | {"env": {"WHO": name}} for name in "abc"},
        engines={"default": {"name": "a", "fallback": ["b", "c"]}},
    )
    project.script(implement="printf $WHO >> $CONTROL/who; kill -9 $$")
    assert project.run(code=3)["reason"] == "engine_failed"
    assert (project.control / "who").read_text() == "aabbcc"
    project.script(implement="printf $WHO >> $CONTROL/who; [ $WHO = b ] || kill -9 $$; echo 2 > x")
    project.resume()
    assert (project.control / "who").read_text() == "aabbcc" + "aab"


def test_an_outage_that_lasts_notifies_once_and_then_blocks_its_runs(night, project, server):
    night.notify()
    for name in "abc":
        night.task(name)
    batch = night.batch("--queue")["a"]["batch"]
    server.go_down()
    daemon = night.daemon("--jobs", "1", "--until-idle")
    wait_until(lambda: all("outage" in state for state in reasons(project).values()))
    assert not night.inbox()
    night.set_clock("2030-03-04T22:35:00Z")
    [message] = wait_until(lambda: [text for text in night.inbox() if "Next:" in text])
    assert "acme is unavailable (overloaded)" in message
    assert "Outage of 3" in project.loopd("doctor", code=None).out
    night.set_clock("2030-03-05T04:30:00Z")
    assert daemon.wait() == 0
    assert set(reasons(project).values()) == {"blocked outage"}
    assert "overloaded" in night.runs()["b"]["detail"]
    assert [text.split()[0] for text in night.inbox()] == ["outage", "batch"]

    server.come_back()
    project.loopd("resume", "--batch", batch, "--blocked")
    assert set(night.states().values()) == {"done"}


def test_a_foreground_run_says_what_it_waits_for_and_can_be_paused(project, server):
    server.go_down()
    project.with_database()
    process = project.fork("run", "-t", "Make it two", "-n", "job", "-y")
    wait_until(lambda: "waiting for the end of an outage: acme" in process.log.read_text())
    project.loopd("pause", "job")
    assert process.wait() == 4
    assert project.resume("--no-wait", code=4)["reason"] == "outage"
    process = project.fork("resume", "job")
    wait_until(lambda: "waiting for the end" in process.log.read_text())
    server.come_back()
    assert process.wait() == 0


def test_a_foreground_run_blocks_after_the_timeout(project, server):
    project.configure(outage_timeout="200ms")
    server.go_down()
    run = project.run(code=3)
    assert run["reason"] == "outage"
    assert "`outage_timeout`" in run["detail"]


def test_a_failure_days_after_the_last_probe_is_another_outage(night, project, server):
    server.go_down()
    project.run("--no-wait", code=4)
    night.set_clock("2030-03-08T22:00:00Z")
    project.run("--no-wait", code=4)
    [outage] = project.loopd("report", "--json").json["outages"]
    assert outage["since"].startswith("2030-03-08")


def test_a_long_cause_is_masked_before_it_is_shortened(project, server):
    project.env["ACME_TOKEN"] = "hunter2-" * 8
    program = project.root / "bin/acme"
    program.write_text(program.read_text().replace("overloaded", f"{'x' * 270} $ACME_TOKEN"))
    server.go_down()
    detail = project.run("--no-wait", code=4)["detail"]
    assert "xxx" in detail
    assert "hunter2" not in detail


def test_compat_does_not_judge_a_model_in_an_outage(project, server):
    server.go_down()
    report = project.loopd("compat", "-e", "acme", "--json", code=1).json
    assert report["roles"] == {"coder": None, "planner": None, "reviewer": None}


def test_a_limit_that_names_no_end_sends_one_notification(night, project):
    night.notify()
    night.task("a", "exit 75")
    night.batch("--no-wait", code=3)
    night.set_clock("2030-03-04T22:02:00Z")
    project.loopd("resume", "a", "--no-wait", code=4)
    assert night.started() == ["a", "a"]
    assert [text.split()[0] for text in night.inbox()] == ["usage_limit"]


def test_a_wait_that_began_while_the_clock_was_a_year_ahead_ends(night, project):
    night.task("a", "if mkdir $CONTROL/once; then exit 75; fi")
    night.set_clock("2031-03-04T22:00:00Z")
    night.batch("--no-wait", code=3)
    night.set_clock("2030-03-04T22:00:00Z")
    night.serve()
    assert night.states() == {"a": "done"}


class OverloadedModel(FakeModel):
    """Fails until it has been probed twice. A probe uses up no step of the script."""

    probes = 0

    def next_step(self):
        is_probe = PROMPT in json.dumps(self.requests[-1]["body"])
        self.probes += is_probe
        if self.probes < 2:
            return error(529, "overloaded_error")
        return {"text": "OK"} if is_probe else super().next_step()


def test_claude_code_waits_for_an_overloaded_model(project):
    with OverloadedModel([{"shell": "echo two > app.txt"}, {"text": "Done."}]) as model:
        harnesses.load("claude").attach(project, model)
        project.configure(phases=["implement"], retries=0)
        project.run()
    assert model.probes == 2
    assert "run_deferred" in project.events()
    assert [path.name for path in (project.home / "probes").rglob("*")] == ["empty"]
