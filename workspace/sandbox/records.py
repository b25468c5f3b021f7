"""The files in which a sandbox says how far a step has come, and which hosts it has asked for."""

import itertools
import os
from pathlib import Path
from typing import NamedTuple

NETWORK_LOG = "network.txt"
USAGE = "usage"
"""What a container uses, if the supervisor cannot see its processes."""


class Connection(NamedTuple):
    """A host that a step has asked for."""

    is_allowed: bool
    host: str
    port: int
    address: str
    """The private address that the name has, or `-`."""
    time_ns: int
    """When it was last asked for."""


def folder(step: Path) -> Path:
    path = step / "sandbox"
    path.mkdir(exist_ok=True)
    return path


def marks_folder(step: Path) -> Path:
    path = folder(step) / "marks"
    path.mkdir(exist_ok=True)
    return path


def has_marks(step: Path) -> bool:
    return (step / "sandbox/marks").is_dir()


def start_times(step: Path, most: int) -> list[int]:
    """Return when each command began, in nanoseconds."""
    marks = step / "sandbox/marks"
    paths = itertools.takewhile(os.path.lexists, (marks / str(number) for number in range(most)))
    return [path.lstat().st_mtime_ns for path in paths]


def connections(step: Path) -> list[Connection]:
    """Return each host and port once, in the order of the first request."""
    path, found = step / NETWORK_LOG, {}
    lines = path.read_text(errors="replace").split("\n")[:-1] if path.exists() else []
    for words in map(str.split, lines):
        if len(words) == len(Connection._fields):
            outcome, host, port, address, time_ns = words
            found[outcome, host, port] = Connection(
                outcome == "allowed", host, int(port), address, int(time_ns)
            )
    return list(found.values())
