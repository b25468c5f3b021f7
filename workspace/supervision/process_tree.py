"""Keeps track of the processes that a step has started, and measures what they use."""

import ctypes
import json
import os
import sys
import time
from contextlib import suppress

from . import process_table
from .process_table import ProcessRow, numbers

SESSIONS_FILE = "sessions.json"
_PR_SET_CHILD_SUBREAPER = 36


class ProcessTree:
    """The step's processes, as of the last `refresh`.

    On Linux, orphans become our children, so the descendants are all there is. Elsewhere orphans
    are known by their sessions: ours, and each one in which a descendant was seen. Those are also
    saved, so that loopd can end them if the supervisor is killed.
    """

    def __init__(self, folder: str) -> None:
        self.is_subreaper = sys.platform == "linux"
        if self.is_subreaper:
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        with suppress(PermissionError):  # we lead a session already
            os.setsid()
        self.pids: list[int] = []
        self._rows: list[ProcessRow] = []
        self._file = f"{folder}/{SESSIONS_FILE}"
        self._usage = f"{folder}/sandbox/usage"
        self._sessions = {os.getpid()}
        self._saved: set[int] = set()
        self._seen_at = time.time()
        self._save()

    def refresh(self) -> None:
        now = time.time()
        if self.is_subreaper:
            self.pids = process_table.descendants()
            self._sessions = {os.getpid(), *_sessions_of(self.pids)}
        else:
            try:
                self._find_by_session()
            except OSError:  # no process can be started, so the last list is the best there is
                return
        self._seen_at = now
        self._save()

    def forget(self) -> None:
        for path in (self._file, f"{self._file}.tmp"):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def in_container(self, resource: bytes) -> int:
        """Return the `tasks` or the `memory` of a container whose processes are not among ours."""
        return numbers(self._usage).get(resource, 0)

    def count_tasks(self) -> int:
        """Return the number of processes and, on Linux, of their further threads."""
        if not self.is_subreaper:
            return len(self.pids)
        return sum(len(process_table.names(f"/proc/{pid}/task")) for pid in self.pids)

    def memory(self, *, exact_above: int) -> int:
        """Return the bytes in memory or in swap, without the cached pages of files.

        Dividing shared pages among their processes is slow, so a small result may be too high.
        """
        if not self.is_subreaper:
            return sum(row.resident_bytes for row in self._rows)
        bounds = {pid: _memory_with_all_shared_pages(pid) for pid in self.pids}
        if sum(bounds.values()) <= exact_above:
            return sum(bounds.values())
        return sum(min(bound, _memory_in_proportion(pid) or bound) for pid, bound in bounds.items())

    def _find_by_session(self) -> None:
        table, own = process_table.from_ps(), os.getpid()
        sessions = process_table.unchanged_sessions(table, self._sessions, self._seen_at)
        members = process_table.members_of(table, {own, *sessions})
        self._rows = [row for row in members if row.pid != own]
        self.pids = [row.pid for row in self._rows]
        self._sessions = {own, *(row.session for row in members)}

    def _save(self) -> None:
        """Save the sessions. The file's time says when they were last seen to be the step's."""
        with suppress(OSError):  # on a full disk, the old file and its old time are still true
            if self._sessions != self._saved:
                with open(f"{self._file}.tmp", "w") as file:
                    json.dump(sorted(self._sessions), file)
                os.rename(f"{self._file}.tmp", self._file)
                self._saved = self._sessions
            os.utime(self._file, (self._seen_at, self._seen_at))


def send_signal(number: int, pids: list[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def _sessions_of(pids: list[int]) -> set[int]:
    sessions = set()
    for pid in pids:
        with suppress(OSError):
            sessions.add(os.getsid(pid))
    return sessions


def _memory_with_all_shared_pages(pid: int) -> int:
    status = numbers(f"/proc/{pid}/status")
    return 1024 * sum(status.get(name, 0) for name in (b"RssAnon", b"RssShmem", b"VmSwap"))


def _memory_in_proportion(pid: int) -> int:
    """Return a process's share, or 0 if it has ended or hides its maps."""
    maps = numbers(f"/proc/{pid}/smaps_rollup")
    return 1024 * (maps.get(b"Pss", 0) - maps.get(b"Pss_File", 0) + maps.get(b"SwapPss", 0))
