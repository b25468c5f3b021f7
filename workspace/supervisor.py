"""The supervisor: runs one step's commands, and outlives loopd.

It reads `job.json`, copies the output to files, enforces the timeouts, ends every process that the
step started, syncs, and only then writes `exit.json`. It holds the step's lock by an inherited
descriptor, which the commands never get. It uses the standard library alone, and little of that,
since it starts for every step and a hundred may run at once. `json`, `signal` and `ctypes` would
double the time that it takes to start, so it uses the C modules beneath them.
"""

import _json
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

# Output is kept in segments: the first, and the last two. That caps a stream at three of them.
SEGMENT_BYTES = 8 * 1024 * 1024
LONGEST_LINE = 4 * 1024 * 1024
POLL_SECONDS = 0.1
# Time for an agent to save its conversation between SIGTERM and SIGKILL.
TERM_SECONDS = 2.0
PR_SET_CHILD_SUBREAPER = 36


class JsonOptions:
    """What `json` would give its scanner."""

    strict, object_hook, object_pairs_hook = True, None, None
    parse_int, parse_float, parse_constant = int, float, float


class Stream:
    """A pipe from the commands, and the files that it is copied to."""

    def __init__(self, path: str, last_lines: list[dict[str, str]]) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.path, self.segment, self.size = path, 0, 0
        self.file = self._open()
        self.last_lines, self.line, self.has_result = last_lines, b"", False

    def pump(self) -> bool:
        try:
            data = os.read(self.reader, 65536)
        except BlockingIOError:
            return False
        self.write(data)
        if self.last_lines and not self.has_result:
            self._watch(data)
        return True

    def write(self, data: bytes) -> None:
        while data:
            if self.size == SEGMENT_BYTES:
                self._rotate()
            written = os.write(self.file, data[: SEGMENT_BYTES - self.size])
            self.size, data = self.size + written, data[written:]

    def close(self) -> None:
        os.fsync(self.file)
        os.close(self.file)

    def _open(self) -> int:
        return os.open(f"{self.path}.{self.segment}.log", os.O_WRONLY | os.O_CREAT, 0o600)

    def _rotate(self) -> None:
        self.close()
        self.segment, self.size = self.segment + 1, 0
        if self.segment > 2:
            os.unlink(f"{self.path}.{self.segment - 2}.log")
        self.file = self._open()

    def _watch(self, data: bytes) -> None:
        """Look for the JSON line with which the agent gives its result."""
        *lines, rest = (self.line + data).split(b"\n")
        self.line = rest if len(rest) < LONGEST_LINE else b"-"
        for line, wanted in ((line, wanted) for line in lines for wanted in self.last_lines):
            if line.startswith(b"{") and all(word.encode() in line for word in wanted.values()):
                import json

                try:
                    self.has_result |= wanted.items() <= json.loads(line).items()
                except (ValueError, RecursionError):
                    continue


class Supervisor:
    def __init__(self, folder: str) -> None:
        with open(f"{folder}/job.json") as file:
            self.job, _ = _json.make_scanner(JsonOptions)(file.read(), 0)  # type: ignore[arg-type]
        self.folder, self.started, self.stopping = folder, time.monotonic(), False
        self.streams = [Stream(f"{folder}/stdout", self.job["last_lines"])]
        if self.job["split_stderr"]:
            self.streams.append(Stream(f"{folder}/stderr", []))
        self.exit_codes: dict[int, int] = {}
        self.wakeup, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "stopping", True))

    def run(self) -> None:
        ended, commands = "exited", []
        try:
            for argv in self.job["commands"]:
                begun = time.monotonic()
                ended, code = self._run_command(argv)
                commands.append(f'{{"code": {code}, "seconds": {time.monotonic() - begun:.3f}}}')
                if ended != "exited" or code != 0:
                    break
        finally:
            self._end_tree()
        for stream in self.streams:
            # Bounded, in case something that escaped us still writes.
            for _ in range(64):
                stream.pump()
            stream.close()
        self._record(f'{{"ended": "{ended}", "commands": [{", ".join(commands)}]}}')

    def _run_command(self, argv: list[str]) -> tuple[str, int]:
        try:
            os.chdir(self.job["cwd"])
            pid = self._spawn(argv)
        except OSError as error:
            self.streams[-1].write(os.fsencode(f"cannot start {argv[0]}: {error.strerror}\n"))
            return "exited", 127
        heard, answered = time.monotonic(), None
        while True:
            if self._wait(POLL_SECONDS):
                heard = time.monotonic()
            if self.streams[0].has_result and answered is None:
                answered = time.monotonic()
            if pid in self.exit_codes and not self.stopping:
                return "exited", self.exit_codes.pop(pid)
            if ended := self._reason_to_end(heard, answered):
                self._end_tree()
                return ended if answered is None else "result", self.exit_codes.get(pid, -9)

    def _spawn(self, argv: list[str]) -> int:
        actions = [
            (os.POSIX_SPAWN_OPEN, 0, self.job["stdin"] or os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, self.streams[0].writer, 1),
            (os.POSIX_SPAWN_DUP2, self.streams[-1].writer, 2),
        ]
        # In a group of its own, so that a script's `kill 0` does not reach us.
        restored = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawnp(
            argv[0], argv, os.environ, file_actions=actions, setpgroup=0, setsigdef=restored
        )

    def _reason_to_end(self, heard: float, answered: float | None) -> str | None:
        now, job = time.monotonic(), self.job
        if self.stopping or os.path.exists(f"{self.folder}/stop"):
            return "stopped"
        if answered is not None and now - answered > job["grace"]:
            return "result"
        if now - self.started > job["timeout"]:
            return "timeout"
        if job["idle_timeout"] and now - heard > job["idle_timeout"]:
            return "idle"
        return None

    def _wait(self, seconds: float, *, copy: bool = True) -> bool:
        """Sleep until there is output or a signal. Returns whether there was output."""
        readers = [stream.reader for stream in self.streams if copy]
        ready = select.select([self.wakeup, *readers], [], [], seconds)[0]
        if self.wakeup in ready:
            os.read(self.wakeup, 4096)
        self._reap()
        return sum(stream.pump() for stream in self.streams if stream.reader in ready) > 0

    def _reap(self) -> bool:
        """Collect dead children. Returns whether any still lives."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                self.exit_codes[child[0]] = os.waitstatus_to_exitcode(child[1])
        except ChildProcessError:
            return False
        return True

    def _end_tree(self) -> None:
        """Agents start shells in new sessions, so this follows parentage, not process groups."""
        begun, warned = time.monotonic(), set()
        # The deadline is for a process that we may not signal, such as one started with sudo.
        while self._reap() and (waited := time.monotonic() - begun) < 5 * TERM_SECONDS:
            for pid in descendants():
                if waited > TERM_SECONDS or pid not in warned:
                    warned.add(pid)
                    send(pid, signal.SIGKILL if waited > TERM_SECONDS else signal.SIGTERM)
            self._wait(0.02, copy=False)

    def _record(self, record: str) -> None:
        with open(f"{self.folder}/exit.tmp", "w") as file:
            file.write(record)
            file.flush()
            os.fsync(file.fileno())
        os.rename(f"{self.folder}/exit.tmp", f"{self.folder}/exit.json")
        os.fsync(os.open(self.folder, os.O_RDONLY))


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:
        return


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in parents():
        children.setdefault(parent, []).append(pid)
    found = [os.getpid()]
    for pid in found:
        found.extend(children.pop(pid, ()))
    return found[1:]


def parents() -> list[tuple[int, int]]:
    if not os.path.exists("/proc/self/stat"):
        with os.popen("ps -A -o pid= -o ppid=") as table:
            return [(int(line.split()[0]), int(line.split()[1])) for line in table]
    pairs = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                pairs.append((int(name), int(file.read().rpartition(b")")[2].split()[1])))
        except (OSError, IndexError):
            continue
    return pairs


def main(folder: str, *locks: str) -> None:
    for descriptor in locks:
        os.set_inheritable(int(descriptor), False)
    if sys.platform == "linux":
        import _ctypes

        # Orphans of the step become our children, even those that drop their environment.
        prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")  # type: ignore[arg-type]
        _ctypes.call_function(prctl, (PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
    Supervisor(folder).run()
    os._exit(0)  # all is on disk, and loopd should not wait for the interpreter's clean-up
