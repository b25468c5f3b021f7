"""Starts loopd as a real process, but forked with its libraries loaded, which halves the suite."""

import math
import multiprocessing
import os
import sys
import threading
import time

# Starting one process polls all the others, and of two threads that poll one, one is told 255.
_REAPING = threading.Lock()
_FORK = multiprocessing.get_context("forkserver")
_FORK.set_forkserver_preload(
    ["alembic.command", "sqlalchemy.dialects.sqlite", "platformdirs", "pytest", "loopd.cli.main"]
    + [f"loopd.cli.commands.{name}" for name in ("run", "resume", "verify")]
)


def start(args, *, env, cwd, stdin=os.devnull, stdout, stderr, prelude=None):
    process = _FORK.Process(target=_main, args=(args, env, cwd, (stdin, stdout, stderr), prelude))
    with _REAPING:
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
        time.sleep(0.003)


def _main(args, env, cwd, streams, prelude):
    from loopd.cli.main import main

    os.environ.clear()
    os.environ.update(env)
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
