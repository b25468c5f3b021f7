"""The supervisor as a process of its own, without the rest of loopd."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from loopd.workspace import steps, supervisor

ENV = {"PATH": "/usr/bin:/bin"}
# In a PID namespace of its own, a process may choose the pid of the next one.
PID_NAMESPACE = "unshare --user --map-root-user --pid --fork --mount-proc".split()
CHOOSE_PID_500 = "echo 499 > /proc/sys/kernel/ns_last_pid"
# How a daemon of release 0.1.0 starts a supervisor, also after loopd was upgraded beneath it.
IMPORT = "import sys; sys.path.append(sys.argv[1]); import supervisor as s; s.main(*sys.argv[2:])"
IMPORTED = (sys.executable, "-I", "-S", "-c", IMPORT, Path(supervisor.__file__).parent)


def shell_job(folder, *scripts):
    return steps.Job([["sh", "-c", script] for script in scripts], str(folder), timeout=60)


def supervise(command, folder, job):
    (folder / "job.json").write_text(json.dumps(asdict(job)))
    subprocess.run([*command, folder], env=ENV, check=True)
    return steps.read_exit(folder)


def test_commands_run_in_order_until_one_fails(tmp_path):
    job = shell_job(tmp_path, "echo one", "echo two; exit 3", "echo three")
    assert steps.launch(tmp_path, job, ENV, []).wait() == 0
    record = json.loads((tmp_path / "exit.json").read_text())
    assert record["ended"] == "exited"
    assert [set(command) for command in record["commands"]] == [{"code", "seconds"}] * 2
    assert steps.read_exit(tmp_path).codes == (0, 3)
    assert (tmp_path / "stdout.0.log").read_text() == "one\ntwo\n"


def test_a_daemon_of_the_released_version_can_import_it(tmp_path):
    assert supervise(IMPORTED, tmp_path, shell_job(tmp_path, "exit 3")).codes == (3,)


def test_a_command_that_gets_the_pid_of_a_reaped_orphan_has_its_own_exit_code(tmp_path):
    probe = subprocess.run(["env", *PID_NAMESPACE, "sh", "-c", CHOOSE_PID_500], capture_output=True)
    if probe.returncode != 0:
        pytest.skip("this machine gives no PID namespace")
    first = f"""
        mkfifo orphaned
        ({CHOOSE_PID_500}; sh -c 'read _ < orphaned; exit 0' &)
        echo > orphaned
        while [ -e /proc/500 ]; do sleep 0.01; done
        {CHOOSE_PID_500}
    """
    # The second command lives until the supervisor has copied its output, and so has polled it.
    second = "echo $$; until [ -s stdout.0.log ]; do sleep 0.01; done; exit 7"
    exit = supervise([*PID_NAMESPACE, *IMPORTED], tmp_path, shell_job(tmp_path, first, second))
    assert (tmp_path / "stdout.0.log").read_text().split()[0] == "500"
    assert exit.codes == (0, 7)


def command_line(event, kind="command_execution"):
    return f"echo '{json.dumps({'type': f'item.{event}', 'item': {'id': 1, 'type': kind}})}'"


STARTED, COMPLETED = command_line("started"), command_line("completed")
COMMAND = {"type": "command_execution"}
BUSY = [({"type": "item.started", "item": COMMAND}, {"type": "item.completed", "item": COMMAND})]


@pytest.mark.parametrize(
    ("lines", "ended"),
    [
        ([STARTED, STARTED, COMPLETED], "timeout"),
        ([COMPLETED, STARTED, command_line("completed", "reasoning")], "timeout"),
        ([STARTED, STARTED, COMPLETED, COMPLETED], "idle"),
        ([command_line("started", "reasoning")], "idle"),
    ],
)
def test_a_step_is_not_idle_while_a_busy_period_is_open(tmp_path, lines, ended):
    job = shell_job(tmp_path, "; ".join([*lines, "sleep 300"]))
    job = replace(job, busy_lines=BUSY, idle_timeout=0.7, timeout=1.5)
    assert supervise(IMPORTED, tmp_path, job).ended == ended
