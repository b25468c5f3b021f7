"""Starts loopd as a real process, but forked with its libraries loaded. That is far quicker."""

import math
import multiprocessing
import os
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

# Starting one process polls all the others, and of two threads that poll one, one is told 255.
_REAPING = threading.Lock()
_FORK = multiprocessing.get_context("forkserver")
_FORK.set_forkserver_preload(["support.preload"])


class Background:
    """A forked loopd, with as much of `Popen` as the tests use."""

    def __init__(self, process):
        self._process, self.pid = process, process.pid

    def poll(self):
        with _REAPING:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if (code := self.poll()) is None:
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
    process = _FORK.Process(target=_main, args=(args, env, cwd, (stdin, stdout, stderr), prelude))
    with _REAPING:
        _start_server()
        process.start()
    return process


def finish(process, kill_after=None):
    """Returns its exit code."""
    deadline = math.inf if kill_after is None else time.monotonic() + kill_after
    while True:
        with _REAPING:
            if (code := process.exitcode) is not None:
                return code
            if time.monotonic() >= deadline:
                process.kill()
        connection.wait([process.sentinel], min(deadline - time.monotonic(), 0.1))


@cache
def _start_server():
    """Before Python 3.12.8 it does not inherit `sys.path`, and would silently preload nothing."""
    env = {"LANG": "C.UTF-8", "PYTHONPATH": str(Path(__file__).parents[1])}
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
