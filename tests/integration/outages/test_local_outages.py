"""A repository, a remote, the machine's threads and loopd's files that go and come back."""

import sqlite3
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from loopd.runner.outages import probes
from loopd.storage import revision
from loopd.workspace.checkout import local_files
from support.night import wait_for_release
from support.project import WAIT_FOR_RELEASE, wait_until


@pytest.fixture
def remote(project):
    path = project.root / "remote.git"
    project.git("clone", "-q", "--bare", ".", str(path))
    project.git("remote", "add", "origin", str(path))
    project.configure(publish="push", retries=0)
    return path


def move_away(path):
    """Move a folder away, and return the function that puts it back."""
    return partial(path.rename(path.with_suffix(".away")).rename, path)


def statuses(project):
    runs = project.loopd("status", "--json", cwd=project.root).json
    return {run["name"]: (run["status"], run["reason"]) for run in runs}


def outages(project):
    return [outage["name"] for outage in project.loopd("report", "--json").json["outages"]]


def test_a_coders_finished_work_is_collected_when_the_repository_is_back(night, project):
    night.task(
        "a", "git add -A", "git commit -qm 'By the coder'", wait_for_release("a"), priority=2
    )
    night.task("b", priority=1)
    night.task("other", repo=night.second_repo("other"))
    night.batch("--queue")
    daemon = night.daemon("--jobs", "1", "--until-idle")
    night.wait_until_in("a")
    put_back = move_away(project.repo)
    night.release("a")
    night.wait_for(other="done")
    assert statuses(project) == {
        "a": ("waiting", "outage"),
        "b": ("queued", "outage"),
        "other": ("done", None),
    }
    put_back()
    assert daemon.wait() == 0
    assert set(night.states().values()) == {"done"}
    assert sorted(night.started()) == ["a", "b", "other"]
    assert "By the coder" in project.git("log", "--format=%s", "loopd/a")
    assert outages(project) == ["repository"]


def test_a_gate_that_fails_while_the_repository_is_away_is_not_red(project):
    failing = f"{WAIT_FOR_RELEASE}; exit 1"
    project.script(gate=[failing, "true"])
    process = project.run_until_waiting()
    put_back = move_away(project.repo)
    wait_until(lambda: project.sql("SELECT * FROM holds"))
    put_back()
    wait_until(lambda: not project.sql("SELECT * FROM holds"))
    project.release()
    assert process.wait() == 0
    assert "check_failed_once" not in project.events()
    assert "address" not in project.calls()


def test_a_daemon_that_starts_while_the_repository_is_away_still_knows_its_secrets(night, project):
    secret = "hunter2-hunter2-hunter2"
    project.commit({".gitignore": ".env\n"})
    project.write({".env": f"API_TOKEN={secret}\n"})
    project.configure(copy=[".env"], max_gate_fixes=0)
    night.task("a", wait_for_release("a"), "cat .env > leak.txt")
    night.batch("--queue")
    first = night.daemon()
    night.wait_until_in("a")
    first.kill()
    first.wait()
    put_back = move_away(project.repo)
    project.repo, repo = project.root, project.repo  # where the next daemon starts
    second = night.daemon("--until-idle")
    wait_until(lambda: "attached" in second.log.read_text())
    put_back()
    project.repo = repo
    night.release("a")
    assert second.wait() == 0
    assert night.runs()["a"]["reason"] == "unsafe_commit"
    assert not project.has_object_with(secret)


def move_away_before_the_first_copy(repo):
    """Make the repository go between git's last use of it and the reading of its `copy` files."""
    files_in = local_files._files_in

    def once(paths, root):
        local_files._files_in = files_in
        move_away(repo)
        return files_in(paths, root)

    local_files._files_in = once


def test_a_file_to_copy_is_not_taken_for_absent_while_the_repository_is_away(project):
    project.commit({".gitignore": "local.ini\n"})
    project.write({"local.ini": "debug\n"})
    project.configure(phases=["implement"], copy=["local.ini"])
    project.script(implement="cp local.ini $CONTROL; echo two > app.txt")
    project.with_database()
    prelude = partial(move_away_before_the_first_copy, project.repo)
    process = project.fork("run", "-t", "Make it two", "-n", "job", "-y", prelude=prelude)
    wait_until(lambda: "waiting for the end of an outage" in process.log.read_text())
    project.repo.with_suffix(".away").rename(project.repo)
    assert process.wait() == 0
    assert (project.control / "local.ini").exists()


def test_an_outage_that_lasts_during_a_step_notifies(night, project):
    night.notify()
    night.task("a", wait_for_release("a"))
    night.batch("--queue")
    daemon = night.daemon("--until-idle")
    night.wait_until_in("a")
    put_back = move_away(project.repo)
    wait_until(lambda: project.sql("SELECT * FROM holds"))
    night.set_clock("2030-03-04T22:30:00Z")
    wait_until(night.inbox)
    put_back()
    wait_until(lambda: not project.sql("SELECT * FROM holds"))
    night.release("a")
    assert daemon.wait() == 0
    assert [text.split()[0] for text in night.inbox()] == ["outage", "batch"]


def test_an_outage_from_when_the_clock_was_a_year_ahead_excuses_no_failure(night, project):
    night.set_clock("2031-03-04T22:00:00Z")
    project.configure(phases=["implement", "gate"])
    project.script(implement=f"echo two > app.txt; {WAIT_FOR_RELEASE}", gate="exit 1")
    process = project.run_until_waiting()
    put_back = move_away(project.repo)
    wait_until(lambda: project.sql("SELECT * FROM holds"))
    put_back()
    wait_until(lambda: project.sql("SELECT * FROM past_outages"))
    night.set_clock("2030-03-04T22:00:00Z")
    project.release()
    assert process.wait() == 3
    assert "step_interrupted" not in project.events()
    assert outages(project) == []


def test_a_repository_that_is_back_before_the_probe_costs_one_retry(project):
    wrapper = project.root / "bin/git"
    real = wrapper.resolve()
    wrapper.unlink()
    wrapper.write_text(
        f"""#!/bin/sh
if [ "$2" = {project.repo} ] && rm {project.control}/coded 2>/dev/null; then
    mv "$2" "$2.away"; {real} "$@"; code=$?; mv "$2.away" "$2"; exit $code
fi
exec {real} "$@"
"""
    )
    wrapper.chmod(0o755)
    project.script(implement="echo two > app.txt; touch $CONTROL/coded")
    project.run()
    assert not (project.control / "coded").exists()
    assert project.calls().count("implement") == 1


@pytest.mark.parametrize("command", ["pause", "cancel"])
def test_a_run_stops_while_its_repository_is_away(project, command):
    project.script(implement=f"echo two > app.txt; {WAIT_FOR_RELEASE}")
    process = project.run_until_waiting()
    put_back = move_away(project.repo)
    project.loopd(command, "job", cwd=project.root)
    project.release()
    assert process.wait() == 4
    put_back()
    assert project.status()["status"] == {"pause": "paused", "cancel": "cancelled"}[command]
    if command == "pause":
        project.resume()
        assert project.calls().count("implement") == 1


def test_runs_work_while_the_remote_is_down_and_publish_when_it_is_back(night, project, remote):
    night.task("a")
    night.task("b")
    night.batch("--queue")
    put_back = move_away(remote)
    daemon = night.daemon("--jobs", "1", "--until-idle")
    waiting = {"a": ("waiting", "outage"), "b": ("waiting", "outage")}
    wait_until(lambda: statuses(project) == waiting)
    put_back()
    assert daemon.wait() == 0
    assert len(project.git("branch", "--list", "loopd/*", cwd=remote).splitlines()) == 2
    assert sorted(night.started()) == ["a", "b"]
    assert outages(project) == ["remote"]


def test_a_push_that_the_remotes_rules_reject_is_the_runs_own(project, remote):
    project.write({"hooks/pre-receive": "#!/bin/sh\necho not here >&2; exit 1\n"}, remote)
    (remote / "hooks/pre-receive").chmod(0o755)
    assert project.run(code=3)["reason"] == "publish_failed"
    assert outages(project) == []


def wait_briefly_for_locks():
    revision.BUSY_SECONDS = 0.2


def test_a_batch_is_cancelled_once_its_locked_database_is_free(night, project):
    for name in "abc":
        night.task(name)
    batch = night.batch("--queue")["a"]["batch"]
    with closing(sqlite3.connect(project.home / "loopd.db", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        cancel = project.fork("cancel", "--batch", batch, prelude=wait_briefly_for_locks)
        assert cancel.wait() == 0
    assert "stay pending" in cancel.log.read_text()
    night.serve()
    assert set(night.states().values()) == {"cancelled"}
    assert night.started() == []


def test_a_locked_database_does_not_delay_the_end_of_a_cancelled_step(project):
    project.script(implement=f"trap 'touch $CONTROL/ended; exit' TERM; {WAIT_FOR_RELEASE}")
    process = project.run_until_waiting()
    with closing(sqlite3.connect(project.home / "loopd.db", isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        cancel = project.fork("cancel", "job")
        wait_until((project.control / "ended").exists)
    assert (cancel.wait(), process.wait()) == (0, 4)
    assert project.status()["status"] == "cancelled"
    assert project.calls() == ["implement"]


def refuse_threads_while(path):
    """Make the process fail to start a thread, as at a limit. Root is exempt from real ones."""
    start = threading.Thread.start

    def start_or_refuse(thread):
        if Path(path).exists():
            raise RuntimeError("can't start new thread")
        start(thread)

    threading.Thread.start = start_or_refuse


def test_runs_stay_queued_while_no_thread_can_be_started(night, project):
    for name in "abc":
        night.task(name)
    night.batch("--queue")
    limit = project.control / "no-threads"
    limit.touch()
    prelude = partial(refuse_threads_while, str(limit))
    daemon = project.fork("serve", "--until-idle", prelude=prelude)
    wait_until(lambda: set(statuses(project).values()) == {("queued", "outage")})
    assert project.loopd("cancel", "c", "--json").json["status"] == "cancelled"
    limit.unlink()
    assert daemon.wait() == 0
    assert night.states() == {"a": "done", "b": "done", "c": "cancelled"}
    assert outages(project) == ["machine"]


def install_with(path):
    probes._INSTALLED_FILES += (Path(path),)


def test_a_step_that_fails_during_a_reinstallation_spends_nothing(project):
    """`make chaos` removes a real installation. Here one more file stands for it."""
    installed = project.control / "installed"
    installed.touch()
    project.script(implement=[f"rm {installed}; exit 1", "echo two > app.txt"])
    project.with_database()
    arguments = ("run", "-t", "Make it two", "-n", "job", "-y")
    process = project.fork(*arguments, prelude=partial(install_with, str(installed)))
    wait_until(lambda: "waiting for the end of an outage" in process.log.read_text())
    installed.touch()
    assert process.wait() == 0
    assert outages(project) == ["installation"]


def test_an_engine_that_is_gone_for_its_upgrade_is_waited_for(project):
    project.configure(phases=["implement", "review"])
    project.script(implement='echo two > app.txt; mv "$0" "$0.old"')
    project.with_database()
    process = project.fork("run", "-t", "Make it two", "-n", "job", "-y")
    wait_until(lambda: "waiting for the end of an outage" in process.log.read_text())
    project.agent_script.with_suffix(".old").rename(project.agent_script)
    assert process.wait() == 0
    assert project.calls() == ["implement", "review"]


def test_a_trigger_waits_for_a_repository_that_is_away(night, project):
    night.task("a")
    project.loopd("schedule", "add", "nightly", "--batch", night.tasks, "--cron", "0 23 * * *")
    daemon = night.daemon()
    project.daemons.append(daemon)
    put_back = move_away(project.repo)
    night.set_clock("2030-03-04T23:00:01Z")
    wait_until(lambda: "nightly is triggered later" in daemon.log.read_text())
    put_back()
    night.wait_for(a="done")
