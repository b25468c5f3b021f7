"""Time in which everything is frozen counts towards no deadline."""

import subprocess
import sys
import time
from contextlib import suppress

import psutil

from support.project import wait_until
from support.supervised import WAIT

LIMIT_SECONDS = 3
GIT = f"""
import pathlib
from loopd.workspace.git import Git
Git(pathlib.Path(), timeout={LIMIT_SECONDS}).run_program("hook", ["sh", "-c", {WAIT!r}])
"""


def freeze_past_the_limit(top):
    processes = [psutil.Process(top.pid), *psutil.Process(top.pid).children(recursive=True)]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    time.sleep(LIMIT_SECONDS + 0.2)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.resume()
    time.sleep(0.3)  # a deadline that has passed would be noticed now


def test_a_frozen_step_reaches_no_timeout_and_spends_no_budget(step):
    limits = dict.fromkeys(("timeout", "idle_timeout", "grace"), LIMIT_SECONDS)
    step.start(f"""echo '{{"a": "b"}}'; {WAIT}""", last_lines=[{"a": "b"}], **limits).wait_for()
    freeze_past_the_limit(step.process)
    step.release()
    exit = step.finish()
    assert exit.succeeded and exit.seconds < LIMIT_SECONDS


def test_a_step_that_stops_only_itself_does_time_out(step):
    assert step.start("kill -STOP $$", timeout=0.3).finish().ended == "timeout"


def test_a_frozen_git_command_does_not_time_out(step):
    step.process = subprocess.Popen([sys.executable, "-c", GIT], cwd=step.work, env=step.env)
    wait_until((step.control / "waiting").exists)
    freeze_past_the_limit(step.process)
    step.release()
    assert step.process.wait() == 0
