"""Runs a step under a real supervisor, without the rest of loopd."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from loopd.workspace import steps, supervisor
from support.project import wait_until

# With no finder left, an import after the start fails, as it would while loopd is reinstalled.
_START = """
import ctypes, errno, fcntl, os, sys
sys.path.append(sys.argv[1])
import supervisor, supervision.step
{patch}
sys.meta_path.clear()
supervisor.main(sys.argv[2])
"""
# The supervisor then uses neither the subreaper nor /proc, and asks `ps`.
AS_ON_A_MAC = "sys.platform = 'darwin'"
WAIT = "touch $CONTROL/waiting; until [ -e $CONTROL/released ]; do sleep 0.02; done"


class Step:
    """A step in `root`. Its scripts signal through `control`, which may be on another disk."""

    def __init__(self, root, control=None):
        self.folder, self.work, self.tmp = root / "step", root / "work", root / "tmp"
        self.control = control or root
        for folder in (self.folder, self.work, self.tmp):
            folder.mkdir(parents=True)
        self.env = {"PATH": "/usr/bin:/bin", "CONTROL": str(self.control), "TMPDIR": str(self.tmp)}
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        if self.process:
            self.process.wait()

    def job(self, *scripts, timeout=100, **options):
        commands = [["sh", "-c", script] for script in scripts]
        return steps.Job(commands, str(self.work), timeout, **options)

    def start(self, *scripts, patch="", **options):
        """Start the supervisor. `patch` is Python that it runs first."""
        (self.folder / "job.json").write_text(json.dumps(asdict(self.job(*scripts, **options))))
        code, package = _START.format(patch=patch), Path(supervisor.__file__).parent
        command = [sys.executable, "-I", "-S", "-c", code, package, self.folder]
        self.process = subprocess.Popen(command, env=self.env, cwd=self.folder)
        return self

    def wait_for(self, name="waiting"):
        wait_until(lambda: (self.control / name).exists() or self.process.poll() is not None)
        assert (self.control / name).exists()

    def release(self):
        (self.control / "released").touch()

    def finish(self):
        assert self.process.wait(100) == 0
        return steps.read_exit(self.folder)

    def processes(self):
        """Return the supervisor and all that it has started, which are known by their folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and Path(process.cwd()) in (self.work, self.folder):
                    found.append(process)
        return found
