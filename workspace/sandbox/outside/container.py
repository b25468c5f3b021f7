"""Starts a container that lives only as long as this process keeps its standard input open.

Its first shell reads from there the script with the variables, then the commands' own input, and
then a line for each SIGTERM. So no secret is on a command line, or in what `inspect` shows.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from . import namespace
from .proxy import Proxy
from .relay import Relay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

INPUT_FOLDER = "/run/loopd/input"
OVERLAY_SUFFIX = ".work"
"""Names the work folder of a container's overlay, which lies beside its note."""
_CLIENT_HAS_FAILED = 125
# The supervisor's own grace period is shorter. This one ends a command that has no supervisor.
_TERM_SECONDS = 5
_FIRST = '_newline="\n"; IFS= read -r _script && eval "$_script"'
# Nothing inside can kill the first process, but that ends with its command.
_WATCH_INPUT = f"""
[ $$ = 1 ] || {{ echo "it has no pid namespace" >&2; exit {_CLIENT_HAS_FAILED}; }}
(trap '' TERM INT HUP; while read -r _; do kill -s TERM -- -1; done
while :; do kill -s KILL -- -1; done) <&3 >/dev/null 2>&1 &
exec 3<&-
"""


def for_client(env: Mapping[str, str]) -> dict[str, str]:
    """Leave out a run's marks, since Podman may start a helper that serves all containers."""
    return {name: value for name, value in env.items() if not name.startswith("LOOPD_")}


def run(job: "dict[str, Any]", env: dict[str, str], proxy: Proxy) -> int:
    os.makedirs(os.path.dirname(job["note"]), exist_ok=True)
    os.close(os.open(job["note"], os.O_WRONLY | os.O_CREAT, 0o600))
    container, entered = _Container(job), None
    try:
        container.connect(proxy)
        container.begin(env)
        entered = container.enter() if "enter" in job else None
    except BaseException:
        container.end()
        raise
    finally:
        code = container.wait()
    if code >= 0 and code != _CLIENT_HAS_FAILED and not container.is_ending:
        _remove_note(job["argv"][0], job["note"])
    return code if entered is None else entered


def _remove_note(podman: str, note: str) -> None:
    """Say that nothing is left of the container. While the note exists, loopd will clean up."""
    with suppress(OSError, subprocess.CalledProcessError):
        if os.path.exists(note + OVERLAY_SUFFIX):  # it has files of the container's root
            remove = [podman, "unshare", "rm", "-rf", "--", note + OVERLAY_SUFFIX]
            subprocess.run(remove, env=for_client(os.environ), capture_output=True, check=True)
        os.unlink(note)


class _Container:
    def __init__(self, job: "dict[str, Any]") -> None:
        self._job, self._env = job, for_client(os.environ)
        self._has_begun = self.is_ending = False
        self._relay: Relay | None = None
        pid_file = [f"--pidfile={job['note']}"] if job["is_local"] else []
        reader, self._writer = os.pipe()
        signal.signal(signal.SIGTERM, self._terminate)
        argv = [*job["argv"], *pid_file, "--", job["image"], "-c", _FIRST]
        self._client = subprocess.Popen(argv, stdin=reader, env=self._env, cwd="/")
        os.close(reader)

    def connect(self, proxy: Proxy) -> None:
        """Wait until the proxy listens inside, or the container has failed to start."""
        job = self._job
        if job["is_local"] and job["has_network"]:
            pid = self._first_process()
            if pid:
                proxy.serve(namespace.listen(pid, proxy.ports))
        elif not job["is_local"] and (job["has_network"] or job["usage"]):
            enter = [job["argv"][0], "exec", "--interactive", job["name"]]
            ports = proxy.ports if job["has_network"] else []
            self._relay = Relay(enter, self._env, proxy, ports, job["usage"])
            self._relay.start(self._is_running)

    def begin(self, env: dict[str, str]) -> None:
        """Send the script and its input."""
        with tempfile.TemporaryFile() as data:
            shutil.copyfileobj(sys.stdin.buffer, data)
            script = _script(self._job["script"], env, data.tell())
            line = shlex.quote(script).replace("\n", "'\"$_newline\"'")
            data.seek(0)
            if self.is_ending:
                return
            # If it has ended, the client has said why.
            with suppress(BrokenPipeError), open(os.dup(self._writer), "wb") as pipe:
                pipe.write(os.fsencode(f"eval {line}\n"))
                shutil.copyfileobj(data, pipe)
        self._has_begun = True

    def enter(self) -> int | None:
        """Run the commands on their terminal, and then end. Return their code, if they have run."""
        while self._is_running() and not os.path.exists(self._job["ready"]):
            time.sleep(0.01)
        if not self._is_running():
            return None
        code = subprocess.call(shlex.split(self._job["enter"]), env=self._env, cwd="/")
        self.end()
        return code

    def end(self) -> None:
        """Close its input. The descriptor stays valid, since a signal may come at any time."""
        self.is_ending = True
        with open(os.devnull, "wb") as nothing:
            os.dup2(nothing.fileno(), self._writer)

    def wait(self) -> int:
        code = self._client.wait()
        if self._relay:
            self._relay.close()
        return code

    def _is_running(self) -> bool:
        return not self.is_ending and self._client.poll() is None

    def _first_process(self) -> int | None:
        while self._is_running():
            with suppress(FileNotFoundError, ValueError), open(self._job["note"]) as file:
                return int(file.read())
            time.sleep(0.005)
        return None

    def _terminate(self, *_: object) -> None:
        if not self._has_begun:
            self.end()
            return
        self.is_ending = True
        # A supervisor signals each process that it can see, and a second signal means "at once".
        if not (self._job["is_local"] and self._job["usage"]):
            with suppress(OSError):
                os.write(self._writer, b"\n")
        timer = threading.Timer(_TERM_SECONDS, self.end)
        timer.daemon = True
        with suppress(RuntimeError):  # no thread can be started
            timer.start()


def _script(commands: str, env: dict[str, str], input_size: int) -> str:
    source, lines = os.devnull, []
    if input_size:
        source = f"{INPUT_FOLDER}/stdin"
        lines.append(f"head -c {input_size} > {source}")
        lines.append(f"[ $(wc -c < {source}) -eq {input_size} ] || exit {_CLIENT_HAS_FAILED}")
    lines += [f"exec 3<&0 < {source}", _WATCH_INPUT, 'export LANG="${LANG:-C.UTF-8}"']
    named = ((name, value) for name, value in env.items() if name.isascii() and name.isidentifier())
    lines += [f"export {name}={shlex.quote(value)}" for name, value in named]
    return "\n".join([*lines, commands])
