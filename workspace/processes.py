"""Finds a run's processes by a marker in their environment. A bare pid may have been reused."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import psutil

from loopd.common.errors import LoopdError

ProcessRole = Literal["step", "git"]
# A signed commit may start these. They hold the user's passphrase, and are the user's to keep.
_KEY_AGENTS = ("gpg-agent", "keyboxd", "scdaemon")
# One that is killed in the middle of a request leaves open whether that took effect.
_WORTH_WAITING_FOR = ("git", "gh", "glab")
_DYING_SECONDS = 30


def marker(run_id: str, role: ProcessRole) -> dict[str, str]:
    """The run's id is in the name, so a loopd inside a step adds its marker to the outer one."""
    return {_variable(run_id): role}


def wait_for_git(run_id: str, seconds: float, give_up: Callable[[], bool]) -> None:
    """Let git commands that a dead owner left finish, hooks and all. End those that do not."""
    deadline = time.monotonic() + seconds
    while any(map(_is_git, _marked(run_id, "git"))):
        if time.monotonic() > deadline or give_up():
            break
        time.sleep(0.05)
    end_survivors(run_id, "git")


def end_survivors(run_id: str, role: ProcessRole | None = None) -> None:
    deadline = time.monotonic() + _DYING_SECONDS
    while survivors := _marked(run_id, role):
        if time.monotonic() > deadline:
            pids = ", ".join(str(process.pid) for process in survivors)
            raise LoopdError(f"processes of run {run_id} do not end (pid {pids}). End them first.")
        for process in survivors:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def exits_within(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """`Popen.wait` polls, which would double the time of a quick command; a pidfd does not."""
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


def _marked(run_id: str, role: ProcessRole | None) -> list[psutil.Process]:
    found = []
    for pid in _suspects(_variable(run_id).encode()):
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            mark = process.environ().get(_variable(run_id))
            if mark and role in (None, mark) and process.name() not in _KEY_AGENTS:
                found.append(process)
    if not found:
        return []
    # `loopd cancel` may be typed by the run's own agent.
    ours = {psutil.Process(), *psutil.Process().parents()}
    return [process for process in found if process not in ours]


def _suspects(word: bytes) -> list[int]:
    """Those whose environment may hold the word. psutil is slow to parse that of every process."""
    if sys.platform != "linux":
        return psutil.pids()
    return [pid for pid in psutil.pids() if word in _environment(pid)]


def _environment(pid: int) -> bytes:
    """It is read for every process at every step, so this makes no file object."""
    chunks = []
    try:
        descriptor = os.open(f"/proc/{pid}/environ", os.O_RDONLY)
        try:
            while chunk := os.read(descriptor, 65536):
                chunks.append(chunk)
        finally:
            os.close(descriptor)
    except OSError:  # it has ended, or is not ours
        pass
    return b"".join(chunks)


def _is_git(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.name() in _WORTH_WAITING_FOR
    return False


def _variable(run_id: str) -> str:
    return f"LOOPD_MARK_{run_id}"
