"""Has the kernel enforce a step's limits, if the supervisor was given a cgroup of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .process_table import numbers, read

_MOUNT = "/sys/fs/cgroup"


class Cgroup:
    """Two groups below the supervisor's: one for itself, and one with the limits for the step.

    systemd removes them with the scope, once that has no process left.
    """

    def __init__(self, top: str, memory: int | None, processes: int | None) -> None:
        self._own, self._step = f"{top}/supervisor", f"{top}/step"
        self._memory, self._processes = memory, processes
        os.mkdir(self._own)
        os.mkdir(self._step)
        # A group that passes controllers down may have no process itself.
        _write(f"{self._own}/cgroup.procs", os.getpid())
        _write(f"{top}/cgroup.subtree_control", "+memory +pids")
        if memory:
            _write(f"{self._step}/memory.max", memory)
            with suppress(FileNotFoundError):  # the kernel does not account for swap
                _write(f"{self._step}/memory.swap.max", 0)
        if processes:
            _write(f"{self._step}/pids.max", processes + 1)  # the supervisor, while it spawns

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Put the processes that are started in this block into the step's group."""
        _write(f"{self._step}/cgroup.procs", os.getpid())
        try:
            yield
        finally:
            _write(f"{self._own}/cgroup.procs", os.getpid())

    def memory_reached(self) -> int | None:
        """Return the step's memory, if it has needed more than the limit."""
        is_out = numbers(f"{self._step}/memory.events").get(b"oom")
        return self._memory if is_out else None

    def processes_reached(self) -> int | None:
        """Return the step's processes and threads, if it has wanted more than the limit."""
        if not self._processes:
            return None
        was_refused = numbers(f"{self._step}/pids.events").get(b"max")
        is_over = int(read(f"{self._step}/pids.current") or 0) > self._processes
        return self._processes + 1 if was_refused or is_over else None

    def kill(self) -> None:
        """Kill all at once, so that none can fork meanwhile."""
        with suppress(OSError):  # new in Linux 5.14
            _write(f"{self._step}/cgroup.kill", 1)


def create(memory: int | None, processes: int | None) -> Cgroup | None:
    """Return a group with these limits, or None unless we are alone in a delegated group."""
    membership = os.fsdecode(read("/proc/self/cgroup")).strip()
    top = _MOUNT + membership.removeprefix("0::")
    if not (memory or processes) or read(f"{top}/cgroup.procs").split() != [b"%d" % os.getpid()]:
        return None
    try:
        return Cgroup(top, memory, processes)
    except OSError:
        return None


def _write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)
