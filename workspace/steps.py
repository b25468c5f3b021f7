"""loopd's side of a supervised step: the job that goes in, and the exit record that comes out."""

import itertools
import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal

import psutil

from loopd.workspace import supervisor
from loopd.workspace.sandbox import HOST, Sandbox, records
from loopd.workspace.supervision import stopping

_SUPERVISOR = (sys.executable, "-I", "-S", supervisor.__file__)
# This runs a command in a cgroup that it may manage. Only systemd can make one for a login session.
_IN_OWN_CGROUP = "systemd-run --user --scope --quiet --collect --property=Delegate=yes".split()


@dataclass(frozen=True)
class StepLimits:
    memory: int | None = None
    processes: int | None = None
    disk: int | None = None


@dataclass(frozen=True)
class LimitBreach:
    """Why the supervisor has ended a step that took too much."""

    resource: Literal["memory", "processes", "disk", "room", "inodes"]
    """One of the limits, or what the step was about to use up on a disk."""
    reached: int
    limit: int
    """For `room` and `inodes`: all that the disk had for the step."""
    disk: str = ""
    """That disk's mount point."""
    largest: str = ""
    """The file or folder that takes the most room."""


@dataclass(frozen=True)
class Job:
    commands: Sequence[Sequence[str]]
    """The commands are run in order, until one fails."""
    cwd: str
    timeout: float
    idle_timeout: float | None = None
    stdin: str | None = None
    split_stderr: bool = False
    last_lines: Sequence[Mapping[str, str]] = ()
    """The fields that identify an agent's result line. It then has `grace` seconds to exit."""
    grace: float = 0
    busy_lines: Sequence[tuple[Mapping[str, object], Mapping[str, object]]] = ()
    """Pairs of fields, which may be nested. A line with the first opens a period in which
    `idle_timeout` does not apply, and one with the second closes it. Several may be open."""
    sync: bool = False
    """Whether the step's files must be on disk before its exit record says that it has ended."""
    limits: StepLimits = StepLimits()
    folders: Sequence[str] = ()
    """Where the run's files are. The default is `cwd` and the step's folder."""
    sandbox: Sandbox = HOST
    launcher: Sequence[str] = ()
    """A command that stays outside the sandbox, and starts it from its further arguments."""
    ends_with: int | None = None
    """The pid of the process that launches it, if it must not outlive that."""


@dataclass(frozen=True)
class Exit:
    ended: Literal["exited", "result", "timeout", "idle", "stopped", "lost"]
    """`result`: it answered but did not exit. `lost`: the supervisor died without a record.
    `stopped`: on request, or for a `breach` or a `start_error`."""
    codes: tuple[int, ...] = ()
    times: tuple[float, ...] = ()
    ended_ns: int = 0
    """A time by which the step had ended, or 0 if none is known. Later changes are the user's."""
    disk_was_full: bool = False
    """Whether something other than the step left no room on a disk that the step uses."""
    breach: LimitBreach | None = None
    start_error: str = ""
    """Why a command could not be started, if the machine had no process or memory to spare."""
    sandbox_failed: bool = False
    """The sandbox has ended before it could start the first command. The output says why."""

    @property
    def code(self) -> int:
        return self.codes[-1] if self.codes else 0

    @property
    def seconds(self) -> float:
        return round(sum(self.times), 3)

    @property
    def succeeded(self) -> bool:
        return self.ended == "exited" and self.code == 0

    @property
    def interrupted(self) -> bool:
        return self.ended in ("stopped", "lost")


def launch(
    folder: Path, job: Job, env: Mapping[str, str], locks: Sequence[BinaryIO]
) -> subprocess.Popen[bytes]:
    """Start a supervisor that holds `locks` for as long as it lives."""
    descriptors = [lock.fileno() for lock in locks]
    has_limits = job.limits.memory or job.limits.processes
    use_cgroup = has_limits and job.sandbox.stays_in_cgroup and _has_cgroups(env)
    command = [*(_IN_OWN_CGROUP if use_cgroup else ()), *_SUPERVISOR]
    commands, env = job.sandbox.wrap(job.commands, Path(job.cwd), env, folder)
    commands = [[*job.launcher, *command] for command in commands]
    # The supervisor may get one command for them all. `read_exit` tells them apart again.
    supervised = asdict(replace(job, commands=commands, sandbox=HOST))
    supervised |= {"sandbox": job.sandbox.kind, "sandboxed_commands": job.commands}
    try:
        (folder / "job.json").write_text(json.dumps(supervised))
        with (folder / "supervisor.err").open("wb") as errors:
            return subprocess.Popen(
                [*command, folder, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=env,
                cwd=folder,
                pass_fds=descriptors,
                start_new_session=True,
            )
    except OSError:
        (folder / "job.json").unlink(missing_ok=True)  # or the step would count as launched
        raise


def _has_cgroups(env: Mapping[str, str]) -> bool:
    """Return whether the user's systemd gives out cgroups. It may be gone after a logout."""
    with suppress(OSError, subprocess.SubprocessError):
        probe = [*_IN_OWN_CGROUP, "true"]
        subprocess.run(probe, env=env, input=b"", capture_output=True, timeout=10, check=True)
        return True
    return False


def ask_to_stop(folder: Path) -> None:
    """Ask the supervisor to stop the step. This works on a full disk."""
    stopping.request(str(folder))


def was_launched(folder: Path) -> bool:
    """Return whether loopd got as far as handing the step to a supervisor."""
    return (folder / "job.json").exists()


def has_ended(folder: Path) -> bool:
    """Return whether the supervisor has written the exit record, which is the last that it does."""
    return (folder / "exit.json").exists()


def was_asked_to_stop(folder: Path) -> bool:
    """Return whether `ask_to_stop` was called for the step."""
    return stopping.is_requested(str(folder))


def read_exit(folder: Path) -> Exit:
    """Return the step's exit record. Call this only once it has ended, or its lock is free."""
    path = folder / "exit.json"
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        return _lost(folder)
    exit = Exit(
        record["ended"],
        codes=tuple(command["code"] for command in record["commands"]),
        times=tuple(command["seconds"] for command in record["commands"]),
        ended_ns=path.stat().st_mtime_ns,
        disk_was_full=record.get("disk_was_full", False),
        breach=LimitBreach(**record["breach"]) if record.get("breach") else None,
        start_error=record.get("start_error", ""),
    )
    return _with_each_command(folder, exit)


def sandbox_kind(folder: Path) -> str | None:
    """Return the kind of sandbox that a step has had, or None if no job of it is recorded."""
    path = folder / "job.json"
    return json.loads(path.read_bytes()).get("sandbox", HOST.kind) if path.exists() else None


def _with_each_command(folder: Path, exit: Exit) -> Exit:
    """Return the exit with a code and a time for each command that a sandbox has started."""
    if not (exit.codes and records.has_marks(folder)):
        return exit
    job = json.loads((folder / "job.json").read_bytes())
    starts = records.start_times(folder, len(job["sandboxed_commands"]))
    if not starts:
        has_failed = exit.ended == "exited" and exit.code != 0
        return replace(exit, sandbox_failed=has_failed and Path(job["cwd"]).is_dir())
    spans = (max(later - start, 0) / 1e9 for start, later in itertools.pairwise(starts))
    times = [round(min(span, exit.seconds), 3) for span in spans]
    last = round(max(exit.seconds - sum(times), 0), 3)
    return replace(exit, codes=(*(0 for _ in times), exit.code), times=(*times, last))


def _lost(folder: Path) -> Exit:
    """Estimate the exit of a step whose supervisor died.

    The step ran at least until its last output, and that time counts against a budget.
    """
    job = folder / "job.json"
    if not job.exists():
        return Exit("lost")
    started, booted = job.stat().st_mtime, psutil.boot_time()
    last_output = max([started, *(log.stat().st_mtime for log in folder.glob("*.log"))])
    ended_ns = int(booted * 1e9) if started < booted else 0
    return Exit("lost", times=(last_output - started,), ended_ns=ended_ns)


def supervisor_error(folder: Path) -> str:
    """Return the error that ended the supervisor, or an empty string."""
    path = folder / "supervisor.err"
    return path.read_text(errors="replace").strip().rpartition("\n")[2] if path.exists() else ""
