"""Ends the processes that a dead supervisor or driver has left.

They are found by a marker in their environment, or by their session. A bare pid may be reused.
"""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from loopd.common.errors import LoopdError
from loopd.workspace.sandbox import entry
from loopd.workspace.supervision import process_table
from loopd.workspace.supervision.clock import RunningClock
from loopd.workspace.supervision.process_table import ProcessRow
from loopd.workspace.supervision.process_tree import SESSIONS_FILE

ProcessRole = Literal["step", "git"]
# A signed commit may start these. They cache the user's passphrase, so they are left alive.
_KEY_AGENTS = ("gpg-agent", "keyboxd", "scdaemon")
# These are waited for. If one is killed during a request, nobody knows whether that took effect.
_GIT_PROGRAMS = ("git", "gh", "glab")
_KILL_TIMEOUT_SECONDS = 30
_READ_BYTES = 65536


def marker(run_id: str, role: ProcessRole) -> dict[str, str]:
    """Return the variable that marks a run's processes.

    The run's id is in the name, so a loopd inside a step adds its marker to the outer one.
    """
    return {_variable(run_id): role}


def is_inside_a_run() -> bool:
    """Return whether a run's step or hook has started this process, however indirectly.

    The ancestors are asked too, since an agent may pass its children only a few variables.
    """
    names = set(os.environ)
    for ancestor in psutil.Process().parents():
        with suppress(psutil.Error, OSError):
            names.update(ancestor.environ())
    return any(name == "LOOPD_RUN_ID" or name.startswith(_variable("")) for name in names)


def wait_for_git(run_id: str, seconds: float, give_up: Callable[[], bool]) -> None:
    """Wait for the git commands and hooks that a dead owner left, and then kill any that remain."""
    clock = RunningClock()
    while left := _marked_processes(run_id, "git"):
        if not any(map(_is_git, left)) or clock.now() > seconds or give_up():
            end_survivors(run_id, "git")
            return
        time.sleep(0.05)


def end_survivors(run_id: str, role: ProcessRole | None = None) -> None:
    """Kill the run's remaining processes, and wait until they are gone."""
    _kill(run_id, lambda: _marked_processes(run_id, role))


def end_sessions(run_id: str, step_folder: Path) -> None:
    """Kill what is left in the sessions of a step whose supervisor has died.

    This finds processes that have cleared their environment, or hide it as macOS's own do.
    """
    path = step_folder / SESSIONS_FILE
    try:
        saved, seen_at = set(json.loads(path.read_bytes())), path.stat().st_mtime
    except (FileNotFoundError, ValueError):  # it never started, or a power cut has emptied it
        return
    if seen_at < psutil.boot_time():
        return
    table = _process_table()
    unchanged = process_table.unchanged_sessions(table, saved, seen_at)
    sessions = {row.session for row in process_table.members_of(table, unchanged)}

    def members() -> list[psutil.Process]:
        found = []
        for row in process_table.members_of(_process_table(), sessions):
            sessions.add(row.session)
            with suppress(psutil.Error):
                process = psutil.Process(row.pid)
                process.send_signal(0)  # raises for another user's
                if process.name() not in _KEY_AGENTS:
                    found.append(process)
        return _without_ours(found)

    _kill(run_id, members)


def _process_table() -> list[ProcessRow]:
    table = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                table.append(ProcessRow(pid, process.ppid(), process.create_time()))
    return table


def _kill(run_id: str, find: Callable[[], list[psutil.Process]]) -> None:
    clock = RunningClock()
    while survivors := find():
        if clock.now() > _KILL_TIMEOUT_SECONDS:
            pids = ", ".join(str(process.pid) for process in survivors)
            raise LoopdError(f"processes of run {run_id} do not end (pid {pids}). End them first.")
        for process in survivors:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def exits_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Wait for a process, and return whether it exited in time.

    This uses a pidfd, because `Popen.wait` polls, which would double the time of a quick command.
    """
    try:
        descriptor = os.pidfd_open(process.pid)
    except (AttributeError, OSError):
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode is not None
    try:
        poller = select.poll()
        poller.register(descriptor)
        return bool(poller.poll(min(seconds * 1000, 2**31 - 1)))
    finally:
        os.close(descriptor)


def _marked_processes(run_id: str, role: ProcessRole | None) -> list[psutil.Process]:
    found = []
    for pid in _candidate_pids(_variable(run_id).encode()):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            mark = process.environ().get(_variable(run_id))
            if mark and role in (None, mark) and process.name() not in _KEY_AGENTS:
                found.append(process)
    return _without_ours(found)


def _without_ours(found: list[psutil.Process]) -> list[psutil.Process]:
    if not found:
        return []
    # `loopd cancel` may be typed by the run's own agent.
    ours = {psutil.Process(), *psutil.Process().parents()}
    return [process for process in found if process not in ours]


def _candidate_pids(word: bytes) -> list[int]:
    """Return the pids whose environment may contain the word.

    psutil is slow to parse the environment of every process.
    """
    if sys.platform != "linux":
        return psutil.pids()
    skipped = _kernel_threads()
    return [pid for pid in psutil.pids() if pid not in skipped and word in _environment(pid)]


def _kernel_threads() -> set[int]:
    """Return the pids of Linux's own threads, which often outnumber all the others."""
    if not process_table.read("/proc/2/stat").startswith(b"2 (kthreadd) S 0 "):
        return set()
    return set(map(int, process_table.read("/proc/2/task/2/children").split()))


def _environment(pid: int) -> bytes:
    """Return a process's raw environment.

    This runs for every process at every step, so it avoids creating a file object.
    """
    chunks: list[bytes] = []
    try:
        descriptor = os.open(f"/proc/{pid}/environ", os.O_RDONLY)
        try:
            while not chunks or len(chunks[-1]) == _READ_BYTES:
                chunks.append(os.read(descriptor, _READ_BYTES))
        finally:
            os.close(descriptor)
    except OSError:  # it has ended, or is not ours
        pass
    return b"".join(chunks)


def _is_git(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        # A container's git may be out of sight, but the process that waits for it is not.
        return process.name() in _GIT_PROGRAMS or entry.__file__ in process.cmdline()
    return False


def _variable(run_id: str) -> str:
    return f"LOOPD_MARK_{run_id}"
