"""Keeps the machine from falling asleep while there is work, where the system offers that."""

import shutil
import subprocess
from typing import Self

from loopd.runner.base.observer import Observer

_IDENTITY = ("--who=loopd", "--why=Runs are in progress")
# Desktops that suspend by themselves heed only `sleep`, which a service may not be allowed to take.
_COMMANDS = (
    ("systemd-inhibit", "--what=sleep:idle", *_IDENTITY),
    ("systemd-inhibit", "--what=idle", *_IDENTITY),
    ("caffeinate", "-i"),
)


class SleepInhibitor:
    """The inhibitor runs `cat` on a pipe of ours, so it ends with this process, even on SIGKILL."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._commands = [command for command in _COMMANDS if shutil.which(command[0])]
        self._inhibitor: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.set_active(False)

    def set_active(self, wanted: bool) -> None:
        """Start or end the inhibitor. If the system has refused one command, try the next."""
        refused = self._inhibitor is not None and self._inhibitor.poll() is not None
        if self._inhibitor and (refused or not wanted):
            self._end(self._inhibitor)
        if refused:
            del self._commands[0]
            if not self._commands:
                self._observer.note("this system does not let loopd prevent sleep")
        if wanted and self._commands and not self._inhibitor:
            self._inhibitor = subprocess.Popen(
                [*self._commands[0], "cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def _end(self, inhibitor: subprocess.Popen[bytes]) -> None:
        self._inhibitor = None
        try:
            inhibitor.communicate(timeout=1)
        except subprocess.TimeoutExpired:
            inhibitor.kill()
            inhibitor.wait()
