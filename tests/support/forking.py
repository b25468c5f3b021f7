"""Starts loopd as a real process, but forked with its libraries loaded. That is far quicker."""

import math
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from multiprocessing import connection, forkserver
from pathlib import Path
from unittest import mock

# Starting a process polls all the others. If two threads poll the same one, one of them gets 255.
_REAPING = threading.Lock()
_FORK = multiprocessing.get_context("forkserver")
_FORK.set_forkserver_preload(["support.preload"])


class Background:
    """A forked loopd, with as much of `Popen` as the tests use."""

    def __init__(self, process):
        self._process = process
        self.pid = process.pid

    def poll(self):
        with _REAPING:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        connection.wait([self._process.sentinel], timeout)  # `join` would poll without the lock
        code = self.poll()
        if code is None:
            raise subprocess.TimeoutExpired("loopd", timeout)
        return code

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def start(args, *, env, cwd, stdin=os.devnull, stdout, stderr, prelude=None):
    """Start a loopd command. `prelude` is called in the new process before the command."""
    process = _FORK.Process(target=_main, args=(args, env, cwd, (stdin, stdout, stderr), prelude))
    with _REAPING:
        start_server()
        process.start()
    return process


def finish(process, kill_after=None):
    """Wait for the process and return its exit code. Kill it after `kill_after` seconds."""
    deadline = math.inf if kill_after is None else time.monotonic() + kill_after
    while True:
        with _REAPING:
            code = process.exitcode
            if code is not None:
                return code
            if time.monotonic() >= deadline:
                process.kill()
        connection.wait([process.sentinel], min(deadline - time.monotonic(), 0.1))


@cache
def start_server():
    """Start the fork server with PYTHONPATH set.

    Before Python 3.12.8 it does not inherit `sys.path`, and would silently preload nothing.
    """
    env = {"LANG": "C.UTF-8", "PYTHONPATH": str(Path(__file__).parents[1])}
    env["PATH"] = str(Path(shutil.which("git")).parent)
    with mock.patch.dict(os.environ, env, clear=True):
        forkserver.ensure_running()


def _main(args, env, cwd, streams, prelude):
    from loopd.cli.main import main

    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.path[:0] = filter(None, [env.get("PYTHONPATH")])
    os.chdir(cwd)
    for number, path in enumerate(streams):
        mode = os.O_WRONLY | os.O_CREAT | os.O_APPEND if number else os.O_RDONLY
        os.dup2(os.open(path, mode), number)
    sys.stdin = os.fdopen(0)
    if prelude:
        prelude()
    sys.argv = ["loopd", *map(str, args)]
    main()
