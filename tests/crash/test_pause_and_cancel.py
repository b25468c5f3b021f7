"""Pausing, cancelling and signals, with real processes."""

import os
import pty
import signal
import subprocess
import sys

import pytest

from crash.helpers import BACKGROUND_PROCESS, PARTIAL_WORK, UNDISTURBED, is_background_process_alive
from support.project import LOOPD, WAIT_FOR_RELEASE, reject, wait_until


def test_pause_lets_the_step_finish(project):
    project.script(implement=PARTIAL_WORK)
    process = project.run_until_waiting()
    assert project.loopd("pause", "job", "--json").json["status"] == "running"
    project.release()
    assert process.wait() == 4
    assert (project.status()["status"], project.calls()) == ("paused", ["implement"])
    project.resume()
    assert project.calls() == UNDISTURBED


@pytest.mark.parametrize("owner", ["alive", "dead"])
@pytest.mark.parametrize(
    ("command", "status"), [("pause --now", "paused"), ("cancel", "cancelled")]
)
def test_stopping_ends_the_whole_tree_and_keeps_the_work(project, owner, command, status):
    project.script(implement=[f"{BACKGROUND_PROCESS}; {PARTIAL_WORK}", "echo two > app.txt"])
    process = project.run_until_waiting()
    if owner == "dead":
        process.kill()
        process.wait()
    run = project.loopd(*command.split(), "job", "--json").json
    assert run["status"] == status
    assert not is_background_process_alive(project)
    assert process.wait() == (4 if owner == "alive" else -9)
    assert "+half" in project.loopd("diff", "job").out
    project.git("switch", "-q", "loopd/job")
    project.git("switch", "-q", "main")
    after = project.loopd(*run["next"].split()[1:], "--json").json
    assert project.show("half.txt", after["branch"]) == "half"
    assert project.sql("SELECT * FROM requests") == []


def test_a_stopped_run_can_be_cancelled_and_stays_so(project):
    project.script(review=reject())
    project.run("--max-rounds", "1", code=3)
    assert project.loopd("pause", "job", "--json").json["status"] == "blocked"
    project.loopd("cancel", "job")
    assert project.resume("--max-rounds", "5", code=4)["status"] == "cancelled"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_pauses_cleanly(project, number):
    project.script(implement=[PARTIAL_WORK, "echo two > app.txt"])
    process = project.run_until_waiting()
    process.send_signal(number)
    assert process.wait() == 4
    assert not project.processes()
    assert "loopd resume" in process.log.read_text()
    project.resume()
    assert project.show("half.txt") == "half"
    assert project.loopd("report", "--json").json["done"][0]["incidents"] == []


def test_a_signal_pauses_a_run_that_sleeps_through_a_limit(project):
    project.script(implement="exit 75")
    process = project.fork("run", "-t", "x", "-n", "job", "-y")
    wait_until(lambda: "waiting until" in process.log.read_text())
    process.terminate()
    assert process.wait() == 4
    assert project.status()["status"] == "paused"


def test_a_closed_terminal_loses_nothing(project):
    project.script(implement=PARTIAL_WORK)
    terminal, device = pty.openpty()
    attach = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", attach, LOOPD, "run", "-t", "x", "-n", "job", "-y"]
    process = subprocess.Popen(command, stdin=device, cwd=project.repo, env=project.env)
    os.close(device)
    wait_until((project.control / "waiting").exists)
    os.close(terminal)
    assert process.wait() == -signal.SIGHUP
    project.release()
    project.resume()
    assert project.calls() == UNDISTURBED


def test_a_closed_pipe_does_not_end_the_run(project):
    process = project.spawn("run", "-t", "x", "-n", "job", "-y", stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait() == 0


@pytest.mark.parametrize("command", ["pause --now", "cancel"])
def test_stopping_does_not_wait_for_a_slow_hook_and_keeps_the_finished_work(project, command):
    project.hook("pre-commit", WAIT_FOR_RELEASE)
    process = project.run_until_waiting()
    project.loopd(*command.split(), "job")
    assert process.wait() == 4
    assert "+two" in project.loopd("diff", "job").out
    if command != "cancel":
        project.release()
        project.resume()
        assert project.calls() == UNDISTURBED


def test_cancel_ends_the_agent_of_a_suspended_owner(project):
    project.script(implement=f"{BACKGROUND_PROCESS}; {PARTIAL_WORK}")
    owner = project.run_until_waiting()
    owner.send_signal(signal.SIGSTOP)
    cancel = project.spawn("cancel", "job")
    wait_until(lambda: not is_background_process_alive(project))
    owner.send_signal(signal.SIGCONT)
    assert (owner.wait(), cancel.wait()) == (4, 0)
    assert (project.status()["status"], project.calls()) == ("cancelled", ["implement"])
