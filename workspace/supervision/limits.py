"""Finds out whether a step has passed one of its limits, or is about to fill a disk."""

import time
from contextlib import AbstractContextManager, nullcontext

from . import cgroup, file_usage
from .disk import Breach, DiskWatch
from .process_table import REUSE_SECONDS
from .process_tree import ProcessTree


class _Pace:
    """Spaces out a measurement, so that it takes at most a fiftieth of a processor."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest, longest
        self._began = self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def __enter__(self) -> None:
        self._began = time.monotonic()

    def __exit__(self, *error: object) -> None:
        now = time.monotonic()
        self._due_at = now + min(max(50 * (now - self._began), self._shortest), self._longest)


class LimitWatch:
    def __init__(
        self,
        limits: dict[str, int | None],
        folders: list[str],
        disks: list[DiskWatch],
        processes: ProcessTree,
    ) -> None:
        self.breach: Breach | None = None
        self._memory, self._tasks = limits.get("memory"), limits.get("processes")
        self._disk = limits.get("disk")
        self._folders, self._disks, self._processes = folders, disks, processes
        self._cgroup = cgroup.create(self._memory, self._tasks)
        self._is_polled = bool(self._memory or self._tasks) and not self._cgroup
        # Without a subreaper, a descendant in a new session is known only if it is seen in time.
        is_urgent = self._is_polled or not processes.is_subreaper
        self._process_pace = _Pace(0.2 if is_urgent else 1, REUSE_SECONDS - 1)
        self._folder_pace = _Pace(2, 300)
        self._measure_after_loss = 0

    def applied(self) -> AbstractContextManager[None]:
        """Return the block in which to start a command."""
        return self._cgroup.entered() if self._cgroup else nullcontext()

    def kill_all(self) -> None:
        if self._cgroup:
            self._cgroup.kill()

    def poll(self, *, is_last: bool = False) -> None:
        """Set `breach` if there is one. The last poll leaves nothing for later."""
        for disk in self._disks:
            self.breach = self.breach or disk.poll(self._processes)
        if self._cgroup:
            self._report("memory", self._cgroup.memory_reached(), self._memory)
            self._report("processes", self._cgroup.processes_reached(), self._tasks)
        if self._process_pace.is_due and not is_last:
            with self._process_pace:
                self._poll_processes()
        # The disk's free room is cheap to read, but what others delete can hide the step's growth.
        may_be_over = self._bytes_lost() > self._measure_after_loss
        if self._disk and not self.breach and (is_last or may_be_over or self._folder_pace.is_due):
            with self._folder_pace:
                self._measure_folders(self._disk)

    def _poll_processes(self) -> None:
        self._processes.refresh()
        if not self._is_polled:
            return
        if self._tasks:
            tasks = max(self._processes.count_tasks(), self._processes.in_container(b"tasks"))
            self._report("processes", tasks if tasks > self._tasks else None, self._tasks)
        if self._memory:
            used = self._processes.memory(exact_above=self._memory)
            if used > self._memory:
                # A sum is too high if processes fork or end meanwhile, so it is taken twice.
                self._processes.refresh()
                used = self._processes.memory(exact_above=self._memory)
            used = max(used, self._processes.in_container(b"memory"))
            self._report("memory", used if used > self._memory else None, self._memory)

    def _measure_folders(self, limit: int) -> None:
        lost = self._bytes_lost()
        usage = file_usage.measure(self._folders)
        self._measure_after_loss = lost + max(limit - usage.bytes, limit // 20)
        if usage.bytes > limit:
            self._report("disk", usage.bytes, limit, largest=usage.largest)

    def _bytes_lost(self) -> int:
        return sum(disk.bytes_lost for disk in self._disks)

    def _report(self, resource: str, reached: int | None, limit: int | None, **more: str) -> None:
        if reached and not self.breach:
            self.breach = {"resource": resource, "reached": reached, "limit": limit, **more}
