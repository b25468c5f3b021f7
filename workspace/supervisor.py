"""The supervisor runs one step's commands, and outlives loopd.

python -I -S supervisor.py STEP_FOLDER LOCK_DESCRIPTOR...

It reads `job.json`, copies the output to files, enforces the timeouts, ends every process that the
step started, syncs, and only then writes `exit.json`. It holds the step's lock by an inherited
descriptor, which the commands never get. It imports only a few modules of the standard library,
since a hundred supervisors may be in memory at once.
"""

import ctypes
import json
import os
import select
import signal
import sys
import time
from contextlib import suppress

# Output is kept in segments: the first, and the last two. That caps a stream at three of them.
SEGMENT_BYTES = 8 * 1024 * 1024
MAX_LINE_LENGTH = 4 * 1024 * 1024
POLL_SECONDS = 0.1
# Time for an agent to save its conversation between SIGTERM and SIGKILL.
TERM_SECONDS = 2.0
PR_SET_CHILD_SUBREAPER = 36
# A disk with less than this counts as full.
FULL_BYTES = 256 * 1024
FULL_INODES = 8

Fields = dict[str, object]


class Stream:
    """A pipe from the commands, and the files that it is copied to."""

    def __init__(self, path: str, last_lines: list[Fields], busy_lines: list[list[Fields]]) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.path = path
        self.segment = 0
        self.size = 0
        self.file = self._open()
        self.last_lines = last_lines
        self.busy_lines = busy_lines
        self.open_periods = [0] * len(busy_lines)
        self.partial_line = b""
        self.has_result = False

    def copy(self) -> bool:
        """Copy one chunk from the pipe to the log, and return whether there was any."""
        try:
            data = os.read(self.reader, 65536)
        except BlockingIOError:
            return False
        self.write(data)
        if (self.last_lines or self.busy_lines) and not self.has_result:
            self._read_lines(data)
        return True

    def write(self, data: bytes) -> None:
        while data:
            if self.size == SEGMENT_BYTES:
                self._rotate()
            written = os.write(self.file, data[: SEGMENT_BYTES - self.size])
            self.size += written
            data = data[written:]

    def close(self) -> None:
        os.fsync(self.file)
        os.close(self.file)

    def _open(self) -> int:
        return os.open(f"{self.path}.{self.segment}.log", os.O_WRONLY | os.O_CREAT, 0o600)

    def _rotate(self) -> None:
        self.close()
        self.segment += 1
        self.size = 0
        if self.segment > 2:
            os.unlink(f"{self.path}.{self.segment - 2}.log")
        self.file = self._open()

    def _read_lines(self, data: bytes) -> None:
        *lines, rest = (self.partial_line + data).split(b"\n")
        # An overlong line is dropped. The dash keeps its remainder from being parsed as JSON.
        self.partial_line = rest if len(rest) < MAX_LINE_LENGTH else b"-"
        self.has_result = any(
            has_fields(line, fields) for line in lines for fields in self.last_lines
        )
        for line in lines:
            for index, (opening, closing) in enumerate(self.busy_lines):
                if has_fields(line, opening):
                    self.open_periods[index] += 1
                elif self.open_periods[index] and has_fields(line, closing):
                    self.open_periods[index] -= 1


class Supervisor:
    def __init__(self, folder: str) -> None:
        with open(f"{folder}/job.json") as file:
            self.job = json.load(file)
        self.folder = folder
        self.started = time.monotonic()
        self.stopping = False
        self.disk_was_full = False
        busy_lines = self.job.get("busy_lines", [])
        self.streams = [Stream(f"{folder}/stdout", self.job["last_lines"], busy_lines)]
        if self.job["split_stderr"]:
            self.streams.append(Stream(f"{folder}/stderr", [], []))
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
        ended = "exited"
        commands = []
        try:
            for argv in self.job["commands"]:
                began = time.monotonic()
                ended, code = self._run_command(argv)
                commands.append({"code": code, "seconds": round(time.monotonic() - began, 3)})
                if ended != "exited" or code != 0:
                    break
        finally:
            self._end_descendants()
        for stream in self.streams:
            # The loop is bounded, since a process that escaped may still be writing.
            for _ in range(64):
                stream.copy()
            stream.close()
        if self.job.get("sync"):  # a daemon of release 0.1.0 does not write that key
            with suppress(FileNotFoundError):
                sync_filesystem(self.job["cwd"])
        self._write_exit_record(
            {"ended": ended, "commands": commands, "disk_was_full": self.disk_was_full}
        )

    def _request_stop(self, *_: object) -> None:
        self.stopping = True

    def _run_command(self, argv: list[str]) -> tuple[str, int]:
        """Run one command, and return why it ended and its exit code."""
        self.exit_code = None
        try:
            os.chdir(self.job["cwd"])
            self.running_pid = self._spawn(argv)
        except OSError as error:
            self.streams[-1].write(os.fsencode(f"cannot start {argv[0]}: {error.strerror}\n"))
            return "exited", 127
        output_at = time.monotonic()
        result_at = None
        while True:
            had_output = self._wait(POLL_SECONDS)
            paths = (self.job["cwd"], self.folder, os.environ.get("TMPDIR", "/tmp"))
            self.disk_was_full = self.disk_was_full or any(map(is_full, paths))
            if had_output or any(self.streams[0].open_periods):
                output_at = time.monotonic()
            if self.streams[0].has_result and result_at is None:
                result_at = time.monotonic()
            if self.exit_code is not None and not self.stopping:
                return "exited", self.exit_code
            reason = self._reason_to_end(output_at, result_at)
            if reason:
                self._end_descendants()
                code = -signal.SIGKILL if self.exit_code is None else self.exit_code
                return (reason if result_at is None else "result"), code

    def _spawn(self, argv: list[str]) -> int:
        """Start a command in its own process group, so that a script's `kill 0` spares us."""
        actions = [
            (os.POSIX_SPAWN_OPEN, 0, self.job["stdin"] or os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, self.streams[0].writer, 1),
            (os.POSIX_SPAWN_DUP2, self.streams[-1].writer, 2),
        ]
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawnp(
            argv[0],
            argv,
            os.environ,
            file_actions=actions,
            setpgroup=0,
            setsigdef=ignored_by_python,
        )

    def _reason_to_end(self, output_at: float, result_at: float | None) -> str | None:
        now = time.monotonic()
        if self.stopping or os.path.exists(f"{self.folder}/stop"):
            return "stopped"
        if result_at is not None and now - result_at > self.job["grace"]:
            return "result"
        if now - self.started > self.job["timeout"]:
            return "timeout"
        if self.job["idle_timeout"] and now - output_at > self.job["idle_timeout"]:
            return "idle"
        return None

    def _wait(self, seconds: float, *, copy: bool = True) -> bool:
        """Sleep until there is output or a signal, and return whether output was copied."""
        readers = [stream.reader for stream in self.streams] if copy else []
        ready, _, _ = select.select([self.wakeup, *readers], [], [], seconds)
        if self.wakeup in ready:
            os.read(self.wakeup, 4096)
        self._reap()
        copied = [stream.copy() for stream in self.streams if stream.reader in ready]
        return any(copied)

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
        began = time.monotonic()
        terminated = set()
        while True:
            any_alive = self._reap()
            waited = time.monotonic() - began
            # The deadline is for a process that we may not signal, such as one started with sudo.
            if not any_alive or waited >= 5 * TERM_SECONDS:
                return
            for pid in descendants():
                if waited > TERM_SECONDS:
                    send_signal(pid, signal.SIGKILL)
                elif pid not in terminated:
                    terminated.add(pid)
                    send_signal(pid, signal.SIGTERM)
            self._wait(0.02, copy=False)

    def _write_exit_record(self, record: dict[str, object]) -> None:
        with open(f"{self.folder}/exit.tmp", "w") as file:
            json.dump(record, file)
            file.flush()
            os.fsync(file.fileno())
        os.rename(f"{self.folder}/exit.tmp", f"{self.folder}/exit.json")
        os.fsync(os.open(self.folder, os.O_RDONLY))


def has_fields(line: bytes, fields: Fields) -> bool:
    """Return whether a line is a JSON object with these fields. Most lines need no parsing."""
    words = (value.encode() for value in fields.values() if isinstance(value, str))
    if not line.startswith(b"{") or not all(word in line for word in words):
        return False
    try:
        return contains(json.loads(line), fields)
    except (ValueError, RecursionError):
        return False


def contains(value: object, pattern: object) -> bool:
    """Return whether a JSON value has all that the pattern has, at any depth."""
    if isinstance(pattern, dict) and isinstance(value, dict):
        return all(key in value and contains(value[key], part) for key, part in pattern.items())
    return value == pattern


def is_full(path: str) -> bool:
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    no_room = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < FULL_BYTES
    return no_room or (disk.f_files > 0 and disk.f_favail < FULL_INODES)


def sync_filesystem(path: str) -> None:
    """Flush the filesystem that has this path. Only Linux can flush one and spare the others."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).syncfs(descriptor)
        else:
            os.sync()
    finally:
        os.close(descriptor)


def send_signal(pid: int, number: int) -> None:
    with suppress(OSError):
        os.kill(pid, number)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in process_table():
        children.setdefault(parent, []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found[1:]


def process_table() -> list[tuple[int, int]]:
    """Return the pid of each process with that of its parent. A Linux system may lack `ps`."""
    if not os.path.exists("/proc/self/stat"):
        with os.popen("ps -A -o pid= -o ppid=") as table:
            return [(int(pid), int(parent)) for pid, parent in map(str.split, table)]
    pairs = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            after_name = file.read().rpartition(b")")[2]
            pairs.append((int(name), int(after_name.split()[1])))
    return pairs


def main(folder: str, *locks: str) -> None:
    """Supervise the step in `folder`. A daemon of release 0.1.0 imports and calls this."""
    for descriptor in locks:
        os.set_inheritable(int(descriptor), False)
    if sys.platform == "linux":
        # Orphans of the step become our children, even those that drop their environment.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    Supervisor(folder).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
