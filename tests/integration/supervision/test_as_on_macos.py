"""What the supervisor and loopd do on macOS, tried by switching off what a Mac lacks."""

import fcntl
import json
import os
import subprocess
import time

import psutil
import pytest

from loopd.workspace import files, processes
from loopd.workspace.steps import StepLimits
from support.prerequisites import require
from support.project import wait_until
from support.supervised import AS_ON_A_MAC, WAIT

# Like macOS's own programs, it shows no environment.
LOOP = "env -i /bin/sh -c 'while :; do /bin/sleep 0.1; done'"
IN_ITS_GROUP = f"({LOOP} &)"
IN_ITS_SESSION = f'bash -c "set -m; {LOOP} &"'
# The loop is left behind by a descendant in a new session, which ends before the step does.
IN_A_NEW_SESSION = f'setsid -w sh -c "({LOOP} &); {WAIT}"'
FULL_SYNC = """
fcntl.F_FULLFSYNC = 51
def note(descriptor, command):
    with open(os.environ["CONTROL"] + "/synced", "a") as synced:
        print(command, os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}")), file=synced)
fcntl.fcntl = note
"""


@pytest.fixture(autouse=True)
def _has_ps():
    require(os.access("/bin/ps", os.X_OK), "ps")


def start_loops(step, then, patch):
    step.start(f"{IN_ITS_GROUP}; {IN_ITS_SESSION}; {IN_A_NEW_SESSION}; {then}", patch=patch)
    step.wait_for()
    wait_until(lambda: len(json.loads((step.folder / "sessions.json").read_text())) == 2)
    step.release()


def test_background_loops_do_not_outlive_their_step(step):
    start_loops(step, "true", AS_ON_A_MAC)
    assert step.finish().succeeded
    assert not step.processes()


@pytest.mark.parametrize("patch", [AS_ON_A_MAC, ""], ids=["macos", "linux"])
def test_background_loops_do_not_outlive_a_killed_supervisor(step, patch):
    start_loops(step, f"{IN_ITS_GROUP}; kill -9 $PPID", patch)
    step.process.wait()
    assert len(step.processes()) >= 4
    processes.end_sessions("run", step.folder)
    assert not step.processes()


@pytest.mark.parametrize("script", ["sleep 100", "sleep 100 &"], ids=["leader", "orphan"])
def test_a_newer_session_with_the_same_id_is_left_alone(step, script):
    stranger = subprocess.Popen(["sh", "-c", script], cwd=step.work, start_new_session=True)
    step.process = stranger
    wait_until(lambda: "sleep" in [each.name() for each in step.processes()])
    saved = step.folder / "sessions.json"
    saved.write_text(json.dumps([stranger.pid]))
    os.utime(saved, (max(time.time() - 60, psutil.boot_time()),) * 2)
    processes.end_sessions("run", step.folder)
    assert step.processes()
    saved.touch()
    processes.end_sessions("run", step.folder)
    assert not step.processes()


@pytest.mark.parametrize(("resource", "limit"), [("processes", 5), ("memory", 1_000_000)])
def test_limits_are_enforced(step, resource, limit):
    script = "for i in $(seq 10); do (sleep 100 &); done; sleep 100"
    exit = step.start(script, patch=AS_ON_A_MAC, limits=StepLimits(**{resource: limit})).finish()
    assert exit.breach.resource == resource
    assert not step.processes()


def test_the_supervisor_flushes_the_drives_cache(step):
    step.start("echo hello", patch=f"{AS_ON_A_MAC}\nos.sync = int\n{FULL_SYNC}", sync=True).finish()
    synced = (step.control / "synced").read_text().splitlines()
    assert synced == ["51 work", "51 stdout.0.log", "51 exit.tmp", "51 step"]


def test_loopd_flushes_the_drives_cache(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, how: synced.add((os.fstat(file).st_ino, how)))
    path = files.write(tmp_path / "file", "text")
    files.sync(path)
    assert synced == {(path.stat().st_ino, 51), (tmp_path.stat().st_ino, 51)}
