"""Limits the files that one agent can reach, for a run that has no sandbox of another kind."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from loopd.workspace.sandbox import Commands, Sandbox, Wrapped, landlock_entry

SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix/store /proc /sys /run/systemd/resolve"
DEVICES = "/dev/null /dev/zero /dev/random /dev/urandom"
TERMINALS = (Path("/dev/ptmx"), Path("/dev/pts"), Path("/dev/tty"), Path("/dev/shm"))
# Before version 3 (Linux 6.2), Landlock lets a process truncate any file.
OLDEST_ABI = 3


def is_available() -> bool:
    try:
        import landlock

        return bool(landlock.landlock_abi_version() >= OLDEST_ABI)
    except (ImportError, OSError, ValueError):
        return False


@dataclass(frozen=True)
class Landlock(Sandbox):
    kind = "landlock"
    isolates = False

    def wrap(
        self, commands: Commands, cwd: Path, env: Mapping[str, str], step: Path | None = None
    ) -> Wrapped:
        import landlock

        access = self.access
        rules = {
            "read": [*SYSTEM.split(), *map(str, (*access.tools, *access.read))],
            "write": [*DEVICES.split(), *map(str, access.write)],
            "libraries": [str(Path(landlock.__file__).parents[1])],
        }
        enter = [sys.executable, "-I", "-S", landlock_entry.__file__, json.dumps(rules)]
        return Wrapped(self._on_terminal([[*enter, *command] for command in commands]), env)

    def problem(self) -> str | None:
        return None if is_available() else "this system has no Landlock (Linux 6.2 or later)"
