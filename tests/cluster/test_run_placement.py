"""Which host gets a run, and what the other hosts can do with it."""

import json
import shutil
from itertools import accumulate

import pytest

from support.night import limit_once, wait_for_release
from support.project import WAIT_FOR_RELEASE, wait_until
from support.team import (
    NOTE,
    agents_of,
    on_a_remote,
    on_remote,
    phases_and_hosts,
    queue,
    remote_with_notes,
    wait_for,
    wait_for_step,
)

pytestmark = pytest.mark.team


def test_a_run_on_a_path_stays_on_its_host_and_any_host_can_inspect_and_control_it(project):
    remote_with_notes(project)
    project.script(implement=f"{NOTE}; echo thinking; {WAIT_FOR_RELEASE}; echo two > app.txt")
    here = project.host("here")
    there = project.host("there")
    queue(here)
    there.loopd("serve", "--until-idle")
    waiting = there.status()
    assert (waiting["reason"], waiting["host"]) == ("no_worker", "here")
    assert "alive on here" in waiting["detail"]

    here.serve()
    wait_for_step(project)
    assert there.status()["status"] == "running"
    there.loopd("resume", "job", code=5)
    [worker] = there.loopd("workers", "--json").json
    assert (worker["host"], worker["load"], worker["runs"]) == ("here", 1, [waiting["id"]])
    wait_until(lambda: "thinking" in there.loopd("logs", "job").out)
    [log] = there.loopd("logs", "job", "--json").json
    folder = here.home / "runs" / waiting["id"] / "steps/002"
    assert (log["text"], log["host"], log["folder"]) == ("thinking\n", "here", str(folder))
    assert f"on here, in {folder}" in there.loopd("logs", "job").out

    assert there.loopd("pause", "job", "--now", "--json").json["status"] == "paused"
    assert not agents_of(here)
    assert "--queue" in there.loopd("resume", "job", code=2).err
    assert "only on here" in there.loopd("diff", "job", code=2).err
    project.release()
    there.loopd("resume", "job", "--queue", "--max-rounds", "7", "--message", "Go on")
    wait_for(project, "done")
    assert {host for _, host in phases_and_hosts(project)} == {"here"}
    assert "Go on" in project.prompt("implement", 2)
    assert {entry["host"] for entry in there.history()} == {"here"}
    assert there.loopd("report", "--json").json["done"][0]["host"] == "here"
    absent = there.loopd("verify", "job", "--json").json["absent"]
    assert absent == ["its files on here", "its commits on here"]
    assert there.loopd("clean", "-y", "--json").json == []
    assert here.loopd("verify", "job", "--json").json["absent"] == []


def test_a_run_goes_to_the_worker_that_has_its_engine_and_says_so_until_then(project):
    remote_with_notes(project)
    project.configure(adapters={"scripted": {"command": ["rare-agent"]}})
    queue(project, "--repo", on_a_remote(project))
    project.host("lacking").serve()
    wait_until(lambda: project.status()["next"] == "loopd workers")
    run = project.status()
    assert (run["reason"], run["host"]) == ("no_worker", None)
    assert "rare-agent" in run["detail"]
    assert "declines" in project.loopd("workers").out

    script = f'#!/bin/sh\nexec {project.agent_script} "$@"\n'
    tools = project.root / "tools"
    project.write({"rare-agent": script}, tools)
    (tools / "rare-agent").chmod(0o755)
    project.host("equipped", PATH=f"{tools}:{project.env['PATH']}").serve()
    wait_for(project, "done")
    assert project.status()["host"] == "equipped"
    engines = {w["host"]: w["engines"] for w in project.loopd("workers", "--json").json}
    assert engines == {"lacking": [], "equipped": ["scripted"]}
    assert "+two" in project.loopd("diff", "job").out


def test_an_agent_that_is_a_script_in_the_repository_is_found_in_each_hosts_clone(project):
    remote_with_notes(project)
    project.write(
        {"agent.sh": f'#!/bin/sh\necho "$0" > {project.control}/ran; exec {project.agent_script}'}
    )
    (project.repo / "agent.sh").chmod(0o755)
    project.git("add", "agent.sh")
    project.configure(adapters={"scripted": {"command": ["./agent.sh"]}})
    queue(project, "--repo", on_a_remote(project))
    shutil.rmtree(project.home)
    worker = project.host("worker")
    worker.loopd("serve", "--until-idle")
    assert project.status()["status"] == "done"
    assert (project.control / "ran").read_text().startswith(str(worker.home))


def test_one_hosts_usage_limit_leaves_the_run_and_its_unfinished_work_to_another(project, night):
    night.task("job", "echo half > half.txt", limit_once("job", "2030-03-05T03:00:00+00:00"))
    night.task("next")
    night.batch("--queue", "--repo", on_a_remote(project))
    project.host("limited").serve("--jobs", "1")
    wait_until(lambda: [run["reason"] for run in night.runs().values()] == ["usage_limit"] * 2)
    assert night.runs()["next"]["wake_at"].startswith("2030-03-05T03:00")
    assert "usage limit until" in project.loopd("workers").out

    project.host("free").loopd("serve", "--until-idle")
    assert {(run["status"], run["host"]) for run in night.runs().values()} == {("done", "free")}
    own = on_remote(project, "show", f"loopd/job:{night.runs()['job']['id']}.txt")
    assert own.split() == ["work", "work"]


def test_a_schedule_is_triggered_once_and_its_limits_and_order_apply_across_hosts(project, night):
    night.notify()
    project.configure(max_jobs=2)
    for name in "abc":
        night.task(name, wait_for_release(name))
    night.task("child", after="a")
    cron = ("--cron", "0 23 * * *", "--batch", night.tasks, "--repo", on_a_remote(project))
    project.loopd("schedule", "add", "nightly", *cron)
    for name in ("one", "two", "three"):
        project.host(name).serve("--jobs", "1")
    night.set_clock("2030-03-04T23:00:00Z")
    night.wait_until_in("a", "b")
    night.release("b")
    night.wait_until_in("c")
    night.release("a", "c")
    wait_until(lambda: project.sql("SELECT tries, due_at FROM notices") == [(1, None)])
    [notification] = night.inbox()
    assert "4 done" in notification
    running = accumulate(1 if what == "start" else -1 for what, *_ in night.log())
    assert max(running) == 2
    assert project.sql("SELECT outcome FROM firings") == [("fired",)]
    runs = night.runs()
    assert runs["child"]["base"] == runs["a"]["head"]


def test_a_secret_pins_a_run_to_its_host_but_a_notifiers_does_not(project):
    url = remote_with_notes(project)
    secret = {"command": [str(project.agent_script)], "env": {"MY_TOKEN": "very-secret-token"}}
    project.script(implement="echo $MY_TOKEN > $CONTROL/token; echo two > app.txt")
    project.configure(adapters={"scripted": secret})
    queued = queue(project, "--repo", url, "--config", "loopd.toml")
    assert "only a worker on this host" in queued.err
    other = project.host("other")
    other.loopd("serve", "--until-idle")
    other.loopd("pause", "job")
    other.loopd("resume", "job", "--queue", "--max-rounds", "9")
    project.loopd("serve", "--until-idle")
    assert (project.control / "token").read_text() == "very-secret-token\n"

    def notifier(name):
        script = f"touch {project.control}/notified-{name} # https://me:very-secret-token@localhost"
        return {"command": script}

    project.configure(
        adapters={"scripted": {"command": secret["command"]}}, notify=[notifier("mine")]
    )
    queue(project, "--repo", url, "--config", "loopd.toml", name="free")
    config = f"notify = [{{command = {json.dumps(notifier('theirs')['command'])}}}]"
    project.write({"loopd/config.toml": config}, other.root)
    other.env["XDG_CONFIG_HOME"] = str(other.root)
    other.loopd("serve", "--until-idle")
    assert [path.name for path in project.control.glob("notified-*")] == ["notified-theirs"]
    assert not project.sql("SELECT 1 FROM journal WHERE data LIKE '%very-secret%'")
