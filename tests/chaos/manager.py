"""Keeps a command alive as a service manager does, and adopts all that the command leaves behind.

python manager.py HOLDS_FOLDER CGROUP_FILE COMMAND...

It starts nothing while HOLDS_FOLDER has a file in it, and prints a line for each start and exit.
"""

import ctypes
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
RESTART_SECONDS = 5  # as in the unit that `loopd serve --install` writes


def start(cgroup_file, command):
    pid = os.fork()
    if pid:
        return pid
    try:
        Path(cgroup_file).write_text(str(os.getpid()))
        os.dup2(2, 1)
        os.setsid()
        os.execv(command[0], command)
    finally:
        os._exit(127)


def main(holds, cgroup_file, *command):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    service = None
    next_start = 0
    while True:
        if not (service or time.monotonic() < next_start or any(Path(holds).iterdir())):
            service = start(cgroup_file, command)
            print("started", service, time.time(), flush=True)
        pid = status = 0
        with suppress(ChildProcessError):
            pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == service:
            code = os.waitstatus_to_exitcode(status)
            print("exited", code, time.time(), flush=True)
            service = None
            # After a kill, the fault itself says how long the service stays away.
            next_start = 0 if code < 0 else time.monotonic() + RESTART_SECONDS
        if not pid:
            time.sleep(0.05)


if __name__ == "__main__":
    main(*sys.argv[1:])
