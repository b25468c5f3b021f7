"""Runs one step's commands.

The supervisor reads `job.json`, copies the output to files, enforces the timeouts and limits, ends
every process that the step started, syncs, and only then writes `exit.json`. A daemon of release
0.1.0 may have written the job, and may read the record, so each newer key is optional.
"""

import errno
import json
import os
import select
import signal
from contextlib import suppress

from . import stopping
from .clock import RunningClock
from .disk import Ballast, watch_each_disk
from .limits import LimitWatch
from .lines import LineWatcher
from .process_tree import ProcessTree, send_signal
from .stream import NO_ROOM, Stream
from .syncing import sync_descriptor, sync_filesystem, sync_path

POLL_SECONDS = 0.1
FAST_POLL_SECONDS = 0.005
# Time for an agent to save its conversation between SIGTERM and SIGKILL.
TERM_SECONDS = 2.0
# A step at a limit may still be growing. One that forks may not even leave us time to list it.
TERM_SECONDS_AT_A_LIMIT = {"memory": 0.3, "disk": 0.3, "room": 0.3, "inodes": 0.3, "processes": 0}
# We may not be allowed to signal a process, such as one that was started with sudo.
KILL_SECONDS = 10.0
START_SECONDS = 10.0
# `pause` and `cancel` free some room, which may be enough for the output.
LAST_WAIT_SECONDS = 2.0
_MACHINE_ERRORS = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE)


class Supervisor:
    def __init__(self, folder: str) -> None:
        with open(f"{folder}/job.json") as file:
            self.job = job = json.load(file)
        self.folder = folder
        self.clock = RunningClock()
        self.stopping = False
        self.lines = LineWatcher(job["last_lines"], job.get("busy_lines", []))
        self.streams = [Stream(f"{folder}/stdout", self.lines)]
        if job["split_stderr"]:
            self.streams.append(Stream(f"{folder}/stderr", LineWatcher([], [])))
        self.processes = ProcessTree(folder)
        self.ballast = Ballast(folder)
        folders = [os.path.realpath(path) for path in job.get("folders") or (job["cwd"], folder)]
        used = [os.environ.get("TMPDIR") or "/tmp", job["cwd"], folder]
        self.disks = watch_each_disk(used, folders)
        self.limits = LimitWatch(job.get("limits", {}), folders, self.disks, self.processes)
        self.next_poll = 0.0
        self.commands: list[dict[str, float]] = []
        self.start_error = ""
        # These belong to the current command. A pid can be used again once it is reaped.
        self.running_pid: int | None = None
        self.exit_code: int | None = None
        # Each signal writes to this pipe, which ends the wait for output.
        self.wakeup, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._request_stop)

    def run(self) -> None:
        try:
            ended = self._run_commands()
        finally:
            self._end_descendants()
        if ended != "stopped":
            self.limits.poll(is_last=True)
        self.processes.forget()
        self.ballast.release()
        for stream in self.streams:
            # The loop is bounded, since a process that escaped may still be writing.
            for _ in range(64):
                stream.read()
        if self.job.get("sync"):
            with suppress(FileNotFoundError):
                sync_filesystem(self.job["cwd"])
        self._save_when_there_is_room("stopped" if self.limits.breach else ended)

    def _request_stop(self, *_: object) -> None:
        self.stopping = True

    def _must_stop(self) -> bool:
        is_orphaned = self.job.get("ends_with") not in (None, os.getppid())
        return self.stopping or is_orphaned or stopping.is_requested(self.folder)

    def _run_commands(self) -> str:
        """Run the commands until one fails, and return why the last one ended."""
        time_left = self.job["timeout"]
        for argv in self.job["commands"]:
            self.limits.poll()
            try:
                has_started = self._start(argv)
            except OSError as error:
                self.streams[-1].add(os.fsencode(_cannot_start(argv, error) + "\n"))
                self.commands.append({"code": 127, "seconds": 0})
                break
            if not has_started:
                return "stopped"
            began = self.clock.now()
            ended = self._follow(deadline=began + time_left)
            seconds = self.clock.now() - began
            time_left -= seconds
            code = -signal.SIGKILL if self.exit_code is None else self.exit_code
            self.commands.append({"code": code, "seconds": round(seconds, 3)})
            if ended != "exited" or code != 0:
                return ended
        return "exited"

    def _start(self, argv: list[str]) -> bool:
        """Start a command, and return whether it runs. Raise if the command itself is at fault."""
        self.exit_code = None
        deadline = self.clock.now() + START_SECONDS
        while not self.limits.breach:
            try:
                self.running_pid = self._spawn(argv)
                return True
            except OSError as error:
                if error.errno not in _MACHINE_ERRORS:
                    raise
                if self.clock.now() > deadline:
                    self.start_error = _cannot_start(argv, error)
            if self.start_error or self._must_stop():
                break
            self._wait()
        return False

    def _spawn(self, argv: list[str]) -> int:
        """Start a command in its own process group, so that a script's `kill 0` spares us."""
        os.chdir(self.job["cwd"])
        actions = [
            (os.POSIX_SPAWN_OPEN, 0, self.job["stdin"] or os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, self.streams[0].writer, 1),
            (os.POSIX_SPAWN_DUP2, self.streams[-1].writer, 2),
        ]
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        with self.limits.applied():
            return os.posix_spawnp(
                argv[0],
                argv,
                os.environ,
                file_actions=actions,
                setpgroup=0,
                setsigdef=ignored_by_python,
            )

    def _follow(self, deadline: float) -> str:
        """Wait until the command exits or has to be ended, and return which it was."""
        active_at = self.clock.now()
        result_at = None
        while True:
            had_output = self._wait()
            if had_output or self.lines.is_busy:
                active_at = self.clock.now()
            if self.lines.has_result and result_at is None:
                result_at = self.clock.now()
            if self.exit_code is not None and not self.stopping:
                return "exited"
            reason = self._reason_to_end(deadline, active_at, result_at)
            if reason:
                self._end_descendants()
                return reason if result_at is None else "result"

    def _reason_to_end(
        self, deadline: float, active_at: float, result_at: float | None
    ) -> str | None:
        now = self.clock.now()
        if self.limits.breach or self._must_stop():
            return "stopped"
        if result_at is not None and now - result_at > self.job["grace"]:
            return "result"
        if now > deadline:
            return "timeout"
        if self.job["idle_timeout"] and now - active_at > self.job["idle_timeout"]:
            return "idle"
        return None

    def _wait(self) -> bool:
        """Wait for output, a signal or the next poll, and return whether there was output."""
        is_urgent = any(disk.is_filling_fast for disk in self.disks)
        seconds = FAST_POLL_SECONDS if is_urgent else POLL_SECONDS
        ready = self._sleep(seconds, [stream.reader for stream in self.streams])
        had_output = [stream.read() for stream in self.streams if stream.reader in ready]
        for stream in self.streams:
            stream.write_what_fits()
        if self.clock.now() >= self.next_poll:
            self.limits.poll()
            self.next_poll = self.clock.now() + FAST_POLL_SECONDS
        return any(had_output)

    def _sleep(self, seconds: float, readers: list[int]) -> list[int]:
        ready, _, _ = select.select([self.wakeup, *readers], [], [], seconds)
        if self.wakeup in ready:
            os.read(self.wakeup, 4096)
        self._reap()
        return ready

    def _reap(self) -> bool:
        """Collect the children that have exited, and return whether any child is still alive."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.running_pid:
                self.running_pid = None
                self.exit_code = os.waitstatus_to_exitcode(status)

    def _end_descendants(self) -> None:
        """End every descendant. A process group would miss the sessions that agents start."""
        began, processes, breach = self.clock.now(), self.processes, self.limits.breach
        grace = TERM_SECONDS_AT_A_LIMIT[str(breach["resource"])] if breach else TERM_SECONDS
        terminated: set[int] = set()
        while self.clock.now() - began < KILL_SECONDS:
            must_kill = self.clock.now() - began >= grace
            if must_kill:
                # A whole group dies at once, so its members cannot outrun the list by forking.
                self.limits.kill_all()
                send_signal(signal.SIGKILL, [-self.running_pid] if self.running_pid else [])
            processes.refresh()
            has_children = self._reap()
            if not has_children and (processes.is_subreaper or not processes.pids):
                return
            if must_kill:
                send_signal(signal.SIGKILL, processes.pids)
            else:
                send_signal(signal.SIGTERM, [p for p in processes.pids if p not in terminated])
                terminated.update(processes.pids)
            self._sleep(0.02, [])

    def _save_when_there_is_room(self, ended: str) -> None:
        """Write the output and then the exit record. Only a request to stop ends the wait."""
        give_up_at = None
        while give_up_at is None or self.clock.now() < give_up_at:
            try:
                for stream in self.streams:
                    stream.finish()
                self._write_exit_record(ended)
                return
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
            self.streams[0].found_no_room = True
            if give_up_at is None and self._must_stop():
                give_up_at = self.clock.now() + LAST_WAIT_SECONDS
            self._sleep(POLL_SECONDS, [])

    def _write_exit_record(self, ended: str) -> None:
        was_full = any(disk.was_full for disk in self.disks) or any(
            stream.found_no_room for stream in self.streams
        )
        record = {
            "ended": ended,
            "commands": self.commands,
            "disk_was_full": was_full and not self.limits.breach,
            "breach": self.limits.breach,
            "start_error": self.start_error,
        }
        with open(f"{self.folder}/exit.tmp", "w") as file:
            json.dump(record, file)
            file.flush()
            sync_descriptor(file.fileno())
        os.rename(f"{self.folder}/exit.tmp", f"{self.folder}/exit.json")
        sync_path(self.folder)


def _cannot_start(argv: list[str], error: OSError) -> str:
    is_about_folder = error.filename not in (None, argv[0])
    what = f"in {error.filename}" if is_about_folder else argv[0]
    return f"cannot start {what}: {error.strerror}"
