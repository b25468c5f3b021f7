"""`loopd serve` under a service manager, with a handle on every process that descends from it."""

import os
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from support.project import wait_until


@contextmanager
def pids_cgroup():
    """Yield a new cgroup with a limit on processes, below that of this process."""
    own = dict(
        line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()
    )
    parent = f"/sys/fs/cgroup/pids{own['pids']}" if "pids" in own else f"/sys/fs/cgroup{own['']}"
    path = Path(parent, f"loopd-chaos-{os.getpid()}")
    path.mkdir()
    try:
        (path / "pids.max").write_text("max")
        yield path
    finally:
        wait_until(lambda: not (path / "cgroup.procs").read_text())
        path.rmdir()


class ManagedDaemon:
    def __init__(self, folder, command, env, cgroup):
        self.cgroup = cgroup
        self._holds = folder / "holds"
        self._holds.mkdir()
        self._record = folder / "manager.log"
        procs = cgroup / "cgroup.procs" if cgroup else os.devnull
        manager = [sys.executable, "-I", Path(__file__).with_name("manager.py"), self._holds, procs]
        with self._record.open("wb") as record, (folder / "serve.log").open("wb") as log:
            self._manager = subprocess.Popen(
                [*manager, *command],
                env=env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=record,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C leaves it to `close`
            )

    def close(self):
        with self.held():
            self.kill_everything()
            self._manager.kill()
            self._manager.wait()

    @contextmanager
    def held(self):
        """Keep the manager from starting the daemon."""
        hold = self._holds / uuid.uuid4().hex
        hold.touch()
        try:
            yield
        finally:
            hold.unlink()

    def own_exits(self):
        """Return the exit code of each time that the daemon ended without being killed."""
        return [code for code in self._recorded("exited") if code != -signal.SIGKILL]

    def _recorded(self, what):
        lines = map(str.split, self._record.read_text().splitlines())
        return [int(words[1]) for words in lines if words[0] == what]

    def _processes(self):
        return psutil.Process(self._manager.pid).children(recursive=True)

    def freeze(self):
        """Stop every process, also those that are born meanwhile, and return them."""
        frozen = set()
        while True:
            new = [process for process in self._processes() if process not in frozen]
            if not new:
                return frozen
            frozen.update(new)
            _send(new, signal.SIGSTOP)

    def thaw(self, frozen):
        _send(frozen, signal.SIGCONT)

    def kill_daemon(self):
        pid = self._recorded("started")[-1]
        _send([process for process in self._processes() if process.pid == pid], signal.SIGKILL)

    def kill_everything(self):
        """Kill all at one instant, so that none sees another die. Return their command lines."""
        frozen = self.freeze()
        commands = []
        for process in frozen:
            with suppress(psutil.Error):
                commands.append(" ".join(process.cmdline()))
        _send(frozen, signal.SIGKILL)
        wait_until(lambda: not self._processes())
        return commands


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
