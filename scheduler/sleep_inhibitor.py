"""Keeps the machine from falling asleep while there is work, where the system offers that."""

import shutil
import subprocess
from typing import Self

from loopd.runner.base.observer import Observer

_WHO = ("--who=loopd", "--why=Runs are at work")
# Desktops that suspend by themselves heed only `sleep`, which a service may not be allowed to take.
_WAYS = (
    ("systemd-inhibit", "--what=sleep:idle", *_WHO),
    ("systemd-inhibit", "--what=idle", *_WHO),
    ("caffeinate", "-i"),
)


class SleepInhibitor:
    """The inhibitor runs `cat` on a pipe of ours, so it ends with this process, even on SIGKILL."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._ways = [way for way in _WAYS if shutil.which(way[0])]
        self._inhibitor: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.keep(False)

    def keep(self, wanted: bool) -> None:
        refused = self._inhibitor is not None and self._inhibitor.poll() is not None
        if self._inhibitor and (refused or not wanted):
            self._end(self._inhibitor)
        if refused:
            del self._ways[0]
            if not self._ways:
                self._observer.note("this system does not let loopd hold off sleep")
        if wanted and self._ways and not self._inhibitor:
            self._inhibitor = subprocess.Popen(
                [*self._ways[0], "cat"],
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
