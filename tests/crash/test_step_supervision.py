"""What the supervisor limits: a step's time, its child processes and its output."""

import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from crash.helpers import BACKGROUND_PROCESS, UNDISTURBED, is_background_process_alive
from loopd.workspace.supervision.stream import SEGMENT_BYTES
from support.project import LOOPD, wait_until

# Short, yet long enough for a busy machine to run a script that does not hang.
STEP_TIMEOUT = "3s"


def test_a_background_process_is_gone_before_the_next_step(project):
    project.script(
        implement=f"{BACKGROUND_PROCESS}; echo two > app.txt",
        gate="! kill -0 $(cat $CONTROL/background)",
    )
    project.run()
    assert project.calls() == UNDISTURBED


def test_a_process_without_the_marker_is_ended_after_its_supervisor_was_killed(project):
    hidden = "env -i /bin/sleep 300 & echo $! > $CONTROL/hidden"
    project.script(implement=[f"{hidden}; kill -9 $PPID", "echo two > app.txt"])
    project.run()
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int((project.control / "hidden").read_text()))
        assert process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("key", "work"),
    [("timeout", "while :; do echo busy; sleep 0.1; done"), ("idle_timeout", "sleep 300")],
)
def test_timeouts_apply_while_no_loopd_is_running(project, key, work):
    project.configure(**{key: STEP_TIMEOUT}, retries=0)
    project.script(implement=f"{BACKGROUND_PROCESS}; touch $CONTROL/waiting; {work}")
    project.crash_while_waiting()
    wait_until(lambda: not project.processes())
    assert not is_background_process_alive(project)
    assert f"`{key}`" in project.resume(code=3)["detail"]
    assert project.calls() == ["implement"]


@pytest.mark.parametrize(("silences", "status"), [(1, "done"), (2, "blocked")])
def test_a_silent_agent_is_retried_a_bounded_number_of_times(project, silences, status):
    project.configure(idle_timeout=STEP_TIMEOUT, retries=1, phases=["implement"])
    project.script(implement=["sleep 300"] * silences + ["echo two > app.txt"])
    assert project.run(code=None)["status"] == status
    assert project.calls() == ["implement", "implement"]


def test_a_gate_that_hangs_fails(project):
    project.configure(timeout=STEP_TIMEOUT, max_gate_fixes=0)
    project.script(gate="grep one app.txt || sleep 300")
    assert "timed out" in project.run(code=3)["detail"]


def test_a_two_megabyte_prompt_arrives_whole(project):
    task = "".join(f"line {number} é\n" for number in range(160_000)) + "the end"
    assert len(task) > 2_000_000
    project.loopd("run", "-f", "-", "-n", "job", "-y", stdin=task.encode())
    assert task in project.prompt("implement")


@pytest.mark.parametrize(
    "flood",
    ["tr '\\0' x < /dev/zero", pytest.param("cat /dev/urandom", marks=pytest.mark.slow)],
    ids=["one line", "binary"],
)
def test_a_flood_of_output_keeps_memory_and_disk_bounded(project, flood):
    project.script(
        implement=f"echo first; {flood} | head -c 400000000; echo; echo last; echo two > app.txt"
    )
    # A child starts with its parent's peak, so a small parent has to measure it.
    measure = (
        "import os, subprocess, sys; child = subprocess.Popen(sys.argv[1:], stdout=2); "
        "_, status, usage = os.wait4(child.pid, 0); print(status, usage.ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, LOOPD, "run", "-t", "x", "-n", "job", "-y"]
    done = subprocess.run(command, cwd=project.repo, env=project.env, capture_output=True)
    status, peak = map(int, done.stdout.split())
    assert status == 0
    peak_bytes = peak if sys.platform == "darwin" else peak * 1024
    assert peak_bytes < 200_000_000
    logs = list(project.home.glob("runs/*/steps/002/*.log"))
    assert sum(log.stat().st_size for log in logs) <= 3 * SEGMENT_BYTES
    shown = project.loopd("logs", "job").out
    assert "\nfirst\n" in shown
    assert "bytes left out" in shown
    assert "\nlast\n" in shown
    assert "\x1b" not in shown
    for command in ("status", "history", "verify", "logs"):
        assert project.loopd(command, "job", "--json").json
