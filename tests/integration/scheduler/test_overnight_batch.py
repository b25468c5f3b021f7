"""A whole night, with real processes and a settable clock. Only the model is a stand-in."""

from support import harnesses
from support.night import CODER, limit_once, wait_for_release
from support.project import approve, wait_until

PLAIN = [f"task-{number}" for number in range(1, 12)]
LOGGED_IN = [{"shell": "echo work > claude-$LOOPD_RUN_ID.txt"}, {"text": "Done."}]


def arrange(night, project, model):
    """Write twenty tasks for three repositories. Two use the real Claude Code, one at a time."""
    harness = harnesses.load("claude").attach(project, model)
    model.steps = harness.login_failure()
    project.configure(
        phases=["implement", "gate", "review", "address"],
        engines={"default": {"name": "scripted"}, "reviewer": {"name": "judge"}},
        adapters=project.config["adapters"] | {"judge": project.config["adapters"]["scripted"]},
        max_gate_fixes=1,
    )
    project.script(
        gate="! ls impossible",
        review=f'echo "end $LOOPD_RUN_ID review" >> $CONTROL/log; {approve()}',
        address=CODER,
    )
    night.notify()
    repos = [str(project.repo), night.second_repo("api"), night.second_repo("web")]
    project.configure(max_jobs=4)
    (project.root / "web/loopd.toml").write_text(
        (project.repo / "loopd.toml").read_text().replace("max_jobs = 4", "max_jobs = 1")
    )
    for name in ("login-1", "login-2"):
        night.task(name, engine="claude", priority=3, repo=repos[2])
    night.task("chain-1", priority=2, repo=repos[0])
    night.task("chain-2", wait_for_release("chain"), after="chain-1", priority=2, repo=repos[0])
    night.task("chain-3", after="chain-2", priority=2, repo=repos[0])
    night.task("outlives", wait_for_release("outlives"), priority=2, repo=repos[1])
    night.task("never", "touch impossible", priority=1, repo=repos[1])
    night.task(
        "rebooted", wait_for_release("rebooted"), after="outlives", priority=2, repo=repos[1]
    )
    night.task(
        "limited",
        limit_once("x", "2030-03-05T04:00:00Z"),
        after="rebooted",
        priority=2,
        repo=repos[1],
    )
    for number, name in enumerate(PLAIN):
        night.task(name, repo=repos[number % 3], **({"after": "limited"} if number > 8 else {}))


def test_twenty_tasks_go_in_and_each_is_done_or_says_why_not(night, project, model):
    arrange(night, project, model)
    cron = ("--cron", "0 23 * * *", "--until", "07:00")
    project.loopd("schedule", "add", "nightly", *cron, "--batch", night.tasks)

    daemon = night.daemon("--jobs", "4")
    night.set_clock("2030-03-04T23:00:00Z")
    night.wait_until_in("outlives", "chain")
    night.wait_for(**{"login-1": "blocked"})
    daemon.kill()
    daemon.wait()
    night.release("outlives", "chain")

    night.daemon("--jobs", "4")
    night.wait_until_in("rebooted")
    project.reboot()
    # Only a step with no exit record may be repeated. Its script may have reached its last line.
    owned = project.sql("SELECT id, name, phase FROM runs WHERE owner NOT NULL")
    lost = {
        (name, phase)
        for run_id, name, phase in owned
        for step in sorted(project.home.glob(f"runs/{run_id}/steps/*"))[-1:]
        if not (step / "exit.json").exists()
    }
    night.release("rebooted")

    daemon = night.daemon("--jobs", "4")
    night.wait_for(limited="waiting", **{"login-1": "blocked", "login-2": "queued"})
    wait_until(
        lambda: project.sql("SELECT reason FROM runs WHERE name = 'login-2'") == [("login",)]
    )
    # A kill right after a run has stopped leaves its dead owner in the row, so ask `status`.
    wait_until(
        lambda: {"running", "interrupted"}.isdisjoint(r["status"] for r in night.runs().values())
    )
    model.steps = LOGGED_IN * 2
    night.set_clock("2030-03-05T04:00:01Z")
    wait_until(lambda: "has ended" in "".join(night.inbox()), seconds=200)
    daemon.terminate()
    assert daemon.wait() == 0

    runs = night.runs()
    assert [name for name, run in runs.items() if run["status"] != "done"] == ["never"]
    assert len(runs) == 20
    assert len({run["repo"] for run in runs.values()}) == 3
    assert runs["chain-3"]["base"] == runs["chain-2"]["head"]
    assert {call for call, times in night.finished().items() if times > 1} <= lost
    assert night.started().count("outlives") == night.started().count("chain-2") == 1
    assert night.started().count("rebooted") == 2
    project.loopd("verify")
    kinds = [notification.split()[0] for notification in dict.fromkeys(night.inbox())]
    assert sorted(kinds) == ["batch", "blocked", "login"]

    report = project.loopd("report", "--json").json
    assert report["headline"] == "19 done, 1 needs you"
    [never] = report["needs_you"]
    assert (never["reason"], never["next"]) == ("gate_failed", f"loopd resume {never['id']}")
    assert report["totals"]["verified"] == 20
    incidents = {run["name"]: " ".join(run["incidents"]) for run in report["done"]}
    assert "for a usage limit" in incidents["limited"]
    assert "for a login" in incidents["login-1"]
    assert "for a login" in incidents["login-2"]
    assert "was taken over" in incidents["outlives"]
    assert "interrupted" not in incidents["outlives"]
    assert "implement was interrupted" in incidents["rebooted"]
    assert "19 done, 1 needs you" in project.loopd("report", "--format", "html").out
