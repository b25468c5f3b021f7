"""Taking a run over from a host that is lost or frozen, and fencing that host out."""

import shutil
from collections import Counter

import pytest

from support.fake_forge import FakeForge
from support.project import WAIT_FOR_RELEASE, approve, wait_until
from support.team import (
    LONG_TIMEOUT,
    NOTE,
    SHORT_TIMEOUT,
    agents_of,
    notes,
    on_a_remote,
    on_remote,
    queue,
    remote_with_notes,
    wait_for,
    wait_for_step,
)

pytestmark = pytest.mark.team


def test_thirty_runs_survive_a_lost_host_a_frozen_one_and_a_restart_of_the_database(project, night):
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
        return {run_id for (run_id,) in project.sql("SELECT id FROM runs WHERE state = 'done'")}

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
    for flag in ("stall-frozen", "stall-steady"):  # so steps end while the database is down
        (project.control / flag).unlink()
    wait_until(lambda: all("Trying again" in h.daemon.log.read_text() for h in (frozen, steady)))
    project.server.start()
    wait_until(lambda: len(done()) == 30)

    calls = Counter(note[:2] for note in notes(project))
    once = Counter((run_id, phase) for run_id in done() for phase in ("implement", "review"))
    assert calls == once + Counter((run_id, "review") for run_id in in_flight)
    for host in (project, frozen, steady):
        assert [report["ok"] for report in host.loopd("verify", "--json").json] == [True] * 30
    for run in night.runs().values():
        assert on_remote(project, "rev-parse", run["branch"]) == run["head"]
        assert on_remote(project, "show", f"{run['branch']}:app.txt").split() == ["one", run["id"]]
    wait_until(lambda: not project.sql("SELECT 1 FROM procrastinate_jobs"))
    logs = "".join(host.daemon.log.read_text() for host in (lost, frozen, steady))
    assert "Traceback" not in logs
    assert "hunter2" not in logs


@pytest.mark.parametrize("how", ["kill", "terminate"])
def test_a_worker_that_comes_back_in_time_attaches_to_its_own_agent(project, how):
    url = remote_with_notes(project)
    project.script(implement=f"{NOTE}; {WAIT_FOR_RELEASE}; echo two > app.txt")
    queue(project, "--repo", url)
    first = project.host("first", **LONG_TIMEOUT).serve()
    wait_for_step(project)
    getattr(first.daemon, how)()
    first.daemon.wait()
    eager = project.host("eager").serve()
    queue(eager, name="probe")  # once this has started, `eager` has looked at the queue
    wait_for_step(project)
    first.serve()
    wait_until(lambda: "attached" in first.daemon.log.read_text())
    project.release()
    wait_for(project, "done")
    wait_for(project, "done", "probe")
    own = [note[1:] for note in notes(project) if note[0] == project.status()["id"]]
    # The second setup is the clean check's.
    assert own == [(phase, "first") for phase in ("prepare", "implement", "review", "prepare")]


def test_a_worker_that_comes_back_too_late_ends_its_agent_and_can_take_the_run_again(project):
    url = remote_with_notes(project)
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
        assert [run["removed"] for run in host.loopd("clean", "-y", "--json").json] == [True]
        assert not list(host.home.glob("worktrees/*"))
        host.loopd("verify")


@pytest.mark.parametrize("frozen_in", ["refs/heads/loopd/job", "api"])
def test_a_worker_that_wakes_in_the_middle_of_publishing_publishes_nothing(project, frozen_in):
    """It freezes just before its push, or between its push and its call of the forge."""
    forge = project.closing.enter_context(FakeForge(project, "github"))
    project.git("config", "--global", f"url.{forge.remote}.insteadOf", forge.url)
    project.configure(phases=["implement", "address"], publish="github")
    project.script(address=WAIT_FOR_RELEASE)
    on_a_remote(project)
    freezing_command = (
        '*"$FROZEN_IN"*' if frozen_in != "api" else "*ls-remote*job*main*|*ls-remote*heads/main"
    )
    git = f"""#!/bin/sh
CONTROL={project.control}
case "$*" in {freezing_command}) if [ -e $CONTROL/calls ] && mkdir $CONTROL/once 2>/dev/null; then
  touch $CONTROL/stuck; until [ -e $CONTROL/unfrozen ]; do sleep 0.05; done
  {shutil.which("git")} "$@"; code=$?; touch $CONTROL/git-ended; exit $code; fi;; esac
exec {shutil.which("git")} "$@"
"""
    slow = project.root / "slow"
    project.write({"git": git}, slow)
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
    assert bool(forge.tip("loopd/job")) == (frozen_in == "api")

    (project.control / "unfrozen").touch()
    wait_until((project.control / "git-ended").exists)  # or the daemon would stop that git first
    stale.unfreeze()
    wait_until(lambda: "has released" in stale.daemon.log.read_text())
    assert (project.history(), forge.tip("loopd/job")) == before
    assert forge.pulls == []
    project.release()
    assert successor.wait() == 0
    assert len(forge.pulls) == 1


def test_a_run_whose_host_is_down_can_be_cancelled_and_its_agent_ends_when_that_returns(project):
    project.script(implement=WAIT_FOR_RELEASE)
    away = project.host("away", **SHORT_TIMEOUT)
    away.crash_while_waiting()
    wait_until(lambda: project.status()["status"] == "interrupted")
    assert project.status()["next"].endswith("--queue")
    assert project.loopd("resume", "--all", "--json").json == []
    assert project.loopd("cancel", "job", "--json").json["status"] == "cancelled"
    away.loopd("serve", "--until-idle")
    assert not away.processes()
    project.git("switch", "-q", "loopd/job")


def test_work_that_cannot_be_saved_on_the_remote_is_not_journaled_and_not_lost(project):
    url = remote_with_notes(project)
    hook = project.remote / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho closed for repairs; exit 1\n")
    hook.chmod(0o755)
    run = project.run("--repo", url, code=3)
    assert (run["reason"], run["head"]) == ("git_failed", run["base"])
    assert "closed for repairs" in run["detail"]
    hook.unlink()
    project.resume()
    assert project.calls().count("implement") == 1
