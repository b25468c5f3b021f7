"""Several hosts on one PostgreSQL: who gets a run, takeovers, fences, and commands from afar."""

import json
import os
import shutil
from collections import Counter

import pytest

from support import postgres_server
from support.fake_forge import FakeForge
from support.night import limit_once, wait_for_release
from support.project import WAIT_FOR_RELEASE, approve, wait_until
from support.team import (
    NOTE,
    SHORT_TIMEOUT,
    agents_of,
    notes,
    on_a_remote,
    on_remote,
    phases_and_hosts,
    queue,
    remote_with_notes,
    wait_for,
    wait_for_step,
)

pytestmark = pytest.mark.team


@pytest.fixture
def url(project):
    return remote_with_notes(project)


def test_thirty_runs_outlast_a_lost_host_a_frozen_one_and_a_restart_of_the_database(project, night):
    # While a host's flag is there, its reviewers stay in the middle of their work.
    stall = '"$CONTROL/stall-$(cat "$LOOPD_HOME/host")"'
    wait = f"while [ -e {stall} ]; do touch {stall}-$LOOPD_RUN_ID; sleep 0.1; done"
    project.configure(phases=["implement", "review"])
    project.script(
        implement=f'{NOTE}; echo "$LOOPD_RUN_ID" >> app.txt', review=f"{NOTE}; {wait}; {approve()}"
    )
    project.write({"stall-lost": "", "stall-frozen": ""}, project.control)
    url = on_a_remote(project)

    def queue_up(numbers):
        for task in night.tasks.iterdir():
            task.unlink()
        for number in numbers:
            night.task(f"task-{number}")
        night.batch("--queue", "--repo", url)

    queue_up(range(20))
    lost, frozen, steady = (
        project.host(name, LOOPD_WORKER_TIMEOUT="4s").serve("--jobs", "2")
        for name in ("lost", "frozen", "steady")
    )

    def stalled(host):
        return {path.name[-8:] for path in project.control.glob(f"stall-{host}-*")}

    def done():
        return {id for (id,) in project.sql("SELECT id FROM runs WHERE state = 'done'")}

    wait_until(lambda: len(stalled("lost")) == len(stalled("frozen")) == 2)
    in_flight = stalled("lost") | stalled("frozen")
    lost.destroy()
    frozen.freeze()
    wait_until(lambda: in_flight <= done())
    assert agents_of(frozen)
    project.write({"stall-steady": ""}, project.control)
    queue_up(range(20, 30))
    wait_until(lambda: stalled("steady"))
    frozen.unfreeze()
    wait_until(lambda: frozen.daemon.log.read_text().count("has released") == 2)
    wait_until(lambda: len(stalled("frozen")) == 4)

    project.server.stop()
    for flag in ("stall-frozen", "stall-steady"):  # so steps end while the database is away
        (project.control / flag).unlink()
    wait_until(lambda: all("Trying again" in h.daemon.log.read_text() for h in (frozen, steady)))
    project.server.start()
    wait_until(lambda: len(done()) == 30, 120)

    calls = Counter(note[:2] for note in notes(project))
    once = Counter((id, phase) for id in done() for phase in ("implement", "review"))
    assert calls == once + Counter((id, "review") for id in in_flight)
    for host in (project, frozen, steady):
        assert [report["ok"] for report in host.loopd("verify", "--json").json] == [True] * 30
    for run in night.runs().values():
        assert on_remote(project, "rev-parse", run["branch"]) == run["head"]
        assert on_remote(project, "show", f"{run['branch']}:app.txt").split() == ["one", run["id"]]
    wait_until(lambda: not project.sql("SELECT 1 FROM procrastinate_jobs"))
    logs = "".join(host.daemon.log.read_text() for host in (lost, frozen, steady))
    assert "Traceback" not in logs
    assert "hunter2" not in logs


def test_a_run_on_a_path_stays_on_its_host_and_any_host_can_look_at_it_and_steer_it(project, url):
    project.script(implement=f"{NOTE}; echo thinking; {WAIT_FOR_RELEASE}; echo two > app.txt")
    here, there = project.host("here"), project.host("there")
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
    [log] = wait_until(lambda: there.loopd("logs", "job", "--json").json)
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


def test_a_run_goes_to_the_worker_that_has_its_engine_and_says_so_until_then(project, url):
    project.configure(adapters={"scripted": {"command": ["rare-agent"]}})
    queue(project, "--repo", on_a_remote(project))
    project.host("poor").serve()
    run = wait_until(lambda: (run := project.status())["next"] == "loopd workers" and run)
    assert (run["reason"], run["host"]) == ("no_worker", None)
    assert "rare-agent" in run["detail"]
    assert "declines" in project.loopd("workers").out

    script = f'#!/bin/sh\nexec {project.agent_script} "$@"\n'
    project.write({"rare-agent": script}, tools := project.root / "tools")
    (tools / "rare-agent").chmod(0o755)
    project.host("rich", PATH=f"{tools}:{project.env['PATH']}").serve()
    wait_for(project, "done")
    assert project.status()["host"] == "rich"
    engines = {w["host"]: w["engines"] for w in project.loopd("workers", "--json").json}
    assert engines == {"poor": [], "rich": ["scripted"]}
    assert "+two" in project.loopd("diff", "job").out


def test_an_agent_that_is_a_script_in_the_repository_is_found_in_each_hosts_clone(project, url):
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


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_worker_that_comes_back_in_time_attaches_to_its_own_agent(project, url, how):
    project.script(implement=f"{NOTE}; {WAIT_FOR_RELEASE}; echo two > app.txt")
    queue(project, "--repo", url)
    first = project.host("first").serve()
    wait_for_step(project)
    getattr(first.daemon, how)()
    first.daemon.wait()
    eager = project.host("eager").serve()
    queue(eager, name="bait")  # once this has started, `eager` has looked at the queue
    wait_for_step(project)
    first.serve()
    wait_until(lambda: "attached" in first.daemon.log.read_text())
    project.release()
    wait_for(project, "done")
    wait_for(project, "done", "bait")
    own = [note[1:] for note in notes(project) if note[0] == project.status()["id"]]
    assert own == [("prepare", "first"), ("implement", "first"), ("review", "first")]


def test_a_worker_that_comes_back_too_late_ends_its_agent_and_can_take_the_run_again(project, url):
    project.script(
        implement=[
            f"echo stale > stale.txt; git add -A; git commit -qm Stale; {WAIT_FOR_RELEASE}",
            "echo two > app.txt",
        ],
        address="echo three > app.txt",
    )
    queue(project, "--repo", url)
    late = project.host("late", **SHORT_TIMEOUT).serve()
    wait_for_step(project)
    late.daemon.kill()
    project.host("other", **SHORT_TIMEOUT).loopd("serve", "--until-idle")
    assert project.status()["host"] == "other"
    assert agents_of(late)
    late.loopd("serve", "--until-idle")
    assert not agents_of(late)

    project.git("fetch", "-q", url, "loopd/job:loopd/job")
    project.git("switch", "-q", "loopd/job")
    project.commit({"by-hand.txt": "a fix\n"})
    project.git("push", "-q", url, "loopd/job")
    run = late.resume("--message", "Make it three")
    assert (run["status"], run["host"]) == ("done", "late")
    files = on_remote(project, "ls-tree", "--name-only", "loopd/job").split()
    assert files == ["README.md", "app.txt", "by-hand.txt", "loopd.toml"]
    [clone] = late.home.glob("repos/*")
    assert "Stale" in project.git("log", f"--glob=refs/loopd/{run['id']}/left-*", cwd=clone)
    for host in project.hosts:
        host.loopd("verify")
        assert [told["removed"] for told in host.loopd("clean", "-y", "--json").json] == [True]
        assert not list(host.home.glob("worktrees/*"))
        host.loopd("verify")


@pytest.mark.parametrize("frozen_in", ["refs/heads/loopd/job", "api"])
def test_a_worker_that_wakes_in_the_middle_of_publishing_publishes_nothing(project, frozen_in):
    """Its push has passed every check on its side, or its branch is pushed and the rest is not."""
    forge = project.closing.enter_context(FakeForge(project, "github"))
    project.git("config", "--global", f"url.{forge.remote}.insteadOf", forge.url)
    project.configure(phases=["implement", "address"], publish="github")
    project.script(address=WAIT_FOR_RELEASE)
    on_a_remote(project)
    late_step = (
        '*"$FROZEN_IN"*' if frozen_in != "api" else "*ls-remote*job*main*|*ls-remote*heads/main"
    )
    git = f"""#!/bin/sh
CONTROL={project.control}
case "$*" in {late_step}) if [ -e $CONTROL/calls ] && mkdir $CONTROL/once 2>/dev/null; then
  touch $CONTROL/stuck; until [ -e $CONTROL/thawed ]; do sleep 0.05; done
  {shutil.which("git")} "$@"; code=$?; touch $CONTROL/through; exit $code; fi;; esac
exec {shutil.which("git")} "$@"
"""
    project.write({"git": git}, slow := project.root / "slow")
    (slow / "git").chmod(0o755)
    queue(project, "--repo", forge.url)
    path = f"{slow}:{project.env['PATH']}"
    stale = project.host("stale", PATH=path, FROZEN_IN=f":{frozen_in}", **SHORT_TIMEOUT).serve()
    wait_until((project.control / "stuck").exists)
    stale.freeze()
    wait_until(lambda: project.status()["status"] == "interrupted")
    successor = project.host("successor").fork("resume", "job", "--message", "Not yet")
    project.wait_for_step(successor)
    before = project.history(), forge.tip("loopd/job")
    assert bool(before[1]) == (frozen_in == "api")

    (project.control / "thawed").touch()
    wait_until((project.control / "through").exists)  # or the daemon would end that git in time
    stale.unfreeze()
    wait_until(lambda: "has released" in stale.daemon.log.read_text())
    assert (project.history(), forge.tip("loopd/job")) == before
    assert forge.pulls == []
    project.release()
    assert successor.wait() == 0
    assert len(forge.pulls) == 1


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


def test_a_schedule_fires_once_and_its_limits_order_and_notice_hold_across_hosts(project, night):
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
    [notice] = night.inbox()
    assert "4 done" in notice
    at_work = [1 if what == "start" else -1 for what, *_ in night.log()]
    assert max(sum(at_work[:n]) for n in range(len(at_work))) == 2
    assert project.sql("SELECT outcome FROM firings") == [("fired",)]
    runs = night.runs()
    assert runs["child"]["base"] == runs["a"]["head"]


def test_a_run_whose_host_is_away_can_be_cancelled_and_its_agent_ends_when_that_returns(project):
    project.script(implement=WAIT_FOR_RELEASE)
    away = project.host("away", **SHORT_TIMEOUT)
    away.crash_while_waiting()
    run = wait_until(lambda: (run := project.status())["status"] == "interrupted" and run)
    assert run["next"].endswith("--queue")
    assert project.loopd("resume", "--all", "--json").json == []
    assert project.loopd("cancel", "job", "--json").json["status"] == "cancelled"
    away.loopd("serve", "--until-idle")
    assert not away.processes()
    project.git("switch", "-q", "loopd/job")


def test_a_run_in_the_foreground_sits_out_a_restart_of_the_database(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    process = project.run_until_waiting()
    project.server.stop()
    try:
        project.release()
        wait_until(lambda: "Trying again" in process.log.read_text())
        assert "Check that the server is up" in project.loopd("status", code=1).err
    finally:
        project.server.start()
    assert process.wait() == 0
    assert project.calls().count("implement") == 1
    assert "run_resumed" not in project.events()


def test_work_that_cannot_be_saved_on_the_remote_is_not_journaled_and_not_lost(project, url):
    hook = project.remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho closed for repairs; exit 1\n")
    hook.chmod(0o755)
    run = project.run("--repo", url, code=3)
    assert (run["reason"], run["head"]) == ("git_failed", run["base"])
    assert "closed for repairs" in run["detail"]
    hook.unlink()
    project.resume()
    assert project.calls().count("implement") == 1


def test_a_secret_binds_a_run_to_its_host_but_a_notifiers_does_not(project, url):
    secret = {"command": [str(project.agent_script)], "env": {"MY_TOKEN": "very-secret-token"}}
    project.script(implement="echo $MY_TOKEN > $CONTROL/token; echo two > app.txt")
    project.configure(adapters={"scripted": secret})
    told = queue(project, "--repo", url, "--config", "loopd.toml")
    assert "only a worker on this host" in told.err
    other = project.host("other")
    other.loopd("serve", "--until-idle")
    other.loopd("pause", "job")
    other.loopd("resume", "job", "--queue", "--max-rounds", "9")
    project.loopd("serve", "--until-idle")
    assert (project.control / "token").read_text() == "very-secret-token\n"

    def notifier(name):
        script = f"touch {project.control}/told-{name} # https://me:very-secret-token@localhost"
        return {"command": script}

    project.configure(
        adapters={"scripted": {"command": secret["command"]}}, notify=[notifier("mine")]
    )
    queue(project, "--repo", url, "--config", "loopd.toml", name="free")
    config = f"notify = [{{command = {json.dumps(notifier('theirs')['command'])}}}]"
    project.write({"loopd/config.toml": config}, other.root)
    other.env["XDG_CONFIG_HOME"] = str(other.root)
    other.loopd("serve", "--until-idle")
    assert [path.name for path in project.control.glob("told-*")] == ["told-theirs"]
    assert not project.sql("SELECT 1 FROM journal WHERE data LIKE '%very-secret%'")


@pytest.mark.parametrize("variable", ["LOOPD_DATABASE_URL", "PGPASSWORD"])
def test_the_password_reaches_no_child_process_file_or_row(project, variable):
    if variable == "PGPASSWORD":
        bare = project.database.replace(f":{postgres_server.IN_A_URL}", "")
        project.env |= {"LOOPD_DATABASE_URL": bare, "PGPASSWORD": postgres_server.PASSWORD}
    spy = f"env >> {project.control}/seen"
    project.configure(
        notify=[{"command": spy}], setup=[spy], phases=["implement", "gate", "review"]
    )
    project.hook("pre-commit", spy)
    project.script(implement=f"{spy}; echo two > app.txt", gate=spy, review=f"{spy}; {approve()}")
    said = project.loopd(
        "run", "-t", f"The password is {postgres_server.PASSWORD}", "-n", "job", "-y"
    ).text
    said += project.loopd("doctor", code=None).text
    seen = (project.control / "seen").read_text()
    assert seen.count("LOOPD_HOME=") == 6
    rows = [project.sql(f"SELECT * FROM {table}") for table in ("runs", "journal", "tails")]
    assert "hunter2" not in f"{seen} {said} {rows}"


@pytest.mark.parametrize(
    ("url", "code", "told"),
    [
        ("postgresql://loopd:hunter2-wrong@127.0.0.1:{port}/postgres", 1, "authentication failed"),
        ("postgres://loopd:{password}@127.0.0.1:{port}/missing", 1, "does not exist"),
        ("postgresql://loopd:a@hunter2@127.0.0.1:{port}/x", 2, "%40"),
        ("postgresql://loopd:hunter2/b@127.0.0.1:{port}/x", 2, "%2F"),
        ("postgresql://loopd:hunter2%zz@127.0.0.1:{port}/x", 2, "%25"),
        ("mysql://loopd:hunter2@127.0.0.1:{port}/x", 2, "postgresql://USER"),
    ],
)
def test_a_bad_url_is_a_clear_error_without_the_password(project, url, code, told):
    project.env["LOOPD_DATABASE_URL"] = url.format(
        port=project.server.port, password=postgres_server.IN_A_URL
    )
    for command in ("status", "serve"):
        said = project.loopd(command, code=code).text
        assert told in said
        assert "hunter2" not in said


def test_a_database_that_is_unfit_or_someone_elses_is_refused(project):
    project.env["LOOPD_WORKER_TIMEOUT"] = "soon"
    assert "1s to 12h" in project.loopd("serve", code=2).err
    del project.env["LOOPD_WORKER_TIMEOUT"]
    project.env["LOOPD_DATABASE_URL"] = project.server.new_database("template0", "ENCODING LATIN1")
    assert "Unicode" in project.loopd("serve", code=2).err
    project.database = project.env["LOOPD_DATABASE_URL"] = project.server.new_database("empty")
    project.sql("CREATE TABLE alembic_version AS SELECT 'ae1027a6acf' AS version_num")
    assert "another program's" in project.loopd("serve", code=2).err
    assert project.loopd("status", "--json").json == []


def test_the_service_gets_the_url_from_a_file_that_only_the_user_can_read(project):
    made = project.loopd("serve", "--install", "--json").json
    with open(made["path"]) as unit, open(made["env"]) as env:  # noqa: PTH123
        assert "hunter2" not in unit.read()
        assert env.read() == f"LOOPD_DATABASE_URL='{project.database}'\n"
        assert os.fstat(env.fileno()).st_mode & 0o777 == 0o600
