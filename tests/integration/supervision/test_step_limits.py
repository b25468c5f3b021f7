"""The limits on a step's memory, processes and disk, and a machine that has none to spare."""

import os
import shlex
import subprocess
import sys

import pytest

from loopd.workspace import output, steps
from loopd.workspace.steps import StepLimits

MB = 10**6


def python(code):
    return shlex.join([sys.executable, "-I", "-S", "-c", f"import os, threading, time\n{code}"])


def hold(megabytes, then="time.sleep(100)"):
    return python(f"data = b'x' * {megabytes * MB}\n{then}")


@pytest.fixture
def run(step):
    """Run a script as loopd does: in a cgroup if the user's systemd gives one, or else polled."""
    env = step.env | {"XDG_RUNTIME_DIR": os.environ.get("XDG_RUNTIME_DIR", "")}

    def run(script, **limits):
        job = step.job(script, limits=StepLimits(**limits))
        step.process = steps.launch(step.folder, job, env, [])
        exit = step.finish()
        assert not step.processes()
        return exit

    return run


def test_a_cgroup_is_used_exactly_where_systemd_gives_one(run, step):
    ask = "systemd-run --user --scope -p Delegate=yes sh -c '{}' 2> /dev/null"
    show = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/{}"
    controllers = subprocess.getoutput(ask.format(show.format("cgroup.controllers"))).split()
    run(show.format("memory.max"), memory=2**27)
    assert (output.excerpt(step.folder) == str(2**27)) == ({"memory", "pids"} <= {*controllers})


def test_the_memory_of_all_processes_counts_together(run):
    exit = run(f"setsid {hold(40)} & ({hold(40)} &); {hold(40)}", memory=100 * MB)
    assert (exit.breach.resource, exit.breach.limit) == ("memory", 100 * MB)
    assert 100 * MB <= exit.breach.reached < 160 * MB
    assert exit.interrupted


def test_memory_that_processes_share_counts_once(run):
    assert run(
        hold(50, "os.fork(); os.fork(); os.fork(); time.sleep(1)"), memory=150 * MB
    ).succeeded


@pytest.mark.parametrize(
    "script",
    [
        "for i in $(seq 40); do (setsid sleep 100 &); done; sleep 100",
        python("for _ in range(40): threading.Thread(target=time.sleep, args=[100]).start()"),
    ],
    ids=["orphans", "threads"],
)
def test_too_many_processes_end_the_step(run, script):
    breach = run(script, processes=20).breach
    assert (breach.resource, breach.limit) == ("processes", 20)
    assert 20 < breach.reached < 50


def test_a_step_within_its_limits_is_left_alone(run):
    script = "head -c 3000000 /dev/zero > a; ln a b; truncate -s 1G sparse; sleep 0.5 & wait"
    assert run(script, memory=100 * MB, processes=5, disk=5 * MB).succeeded


@pytest.mark.parametrize("then", ["true", "sleep 100"])
def test_too_large_files_end_the_step(run, step, then):
    breach = run(f"head -c 6000000 /dev/zero > big; {then}", disk=5 * MB).breach
    assert (breach.resource, breach.largest) == ("disk", str(step.work / "big"))
    assert 5 * MB < breach.reached < 7 * MB


def test_no_command_starts_while_the_files_are_over_the_limit(run, step):
    (step.work / "big").write_bytes(bytes(2 * MB))
    exit = run("true", disk=MB)
    assert (exit.breach.resource, exit.codes) == ("disk", ())


REFUSE_TO_SPAWN = """
supervision.step.START_SECONDS = {seconds}
spawn, refusals = os.posix_spawnp, iter(range({times}))
def refuse(*args, **options):
    for _ in refusals:
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
    return spawn(*args, **options)
os.posix_spawnp = refuse
"""


def test_a_command_is_started_once_the_machine_has_a_process_to_spare(step):
    patch = REFUSE_TO_SPAWN.format(seconds=100, times=3)
    assert step.start("exit 3", patch=patch).finish().codes == (3,)


def test_a_command_that_the_machine_cannot_start_is_interrupted_and_has_not_failed(step):
    exit = step.start("true", patch=REFUSE_TO_SPAWN.format(seconds=0.2, times=1000)).finish()
    assert exit.interrupted and exit.codes == ()
    assert exit.start_error == "cannot start sh: Resource temporarily unavailable"
