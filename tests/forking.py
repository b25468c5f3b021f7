"""Starts loopd as a real process, but forked with its libraries loaded, which halves the suite."""

import multiprocessing
import os
import sys

_FORK = multiprocessing.get_context("forkserver")
_FORK.set_forkserver_preload(
    ["alembic.command", "sqlalchemy.dialects.sqlite", "platformdirs", "pytest", "loopd.cli.main"]
    + [f"loopd.cli.commands.{name}" for name in ("run", "resume", "verify")]
)


def start(args, *, env, cwd, stdin=os.devnull, stdout, stderr, prelude=None):
    process = _FORK.Process(target=_main, args=(args, env, cwd, (stdin, stdout, stderr), prelude))
    process.start()
    return process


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
