"""A scratch repository with its own HOME and LOOPD_HOME, and a scripted agent."""

import io
import json
import os
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from loopd.storage import reserve
from loopd.storage.database import Database
from loopd.storage.home import Home
from support import first_commit, forking

LOOPD = str(Path(sys.executable).with_name("loopd"))

# The agent and the gate. The Nth call in a phase runs that phase's Nth script, or else its last.
AGENT_SCRIPT = """#!/bin/sh
CONTROL=${0%/*}
echo "$LOOPD_PHASE" >> "$CONTROL/calls"
n=0
while read -r call; do [ "$call" != "$LOOPD_PHASE" ] || n=$((n + 1)); done < "$CONTROL/calls"
cat > "$CONTROL/prompt.$LOOPD_PHASE.$n"
script="$CONTROL/$LOOPD_PHASE.$n.sh"
[ -f "$script" ] || script="$CONTROL/$LOOPD_PHASE.last.sh"
[ ! -f "$script" ] || . "$script"
"""
# Says that the step is in the middle of its work, and waits there for `release()`.
WAIT_FOR_RELEASE = (
    'touch "$CONTROL/waiting"; while [ ! -e "$CONTROL/released" ]; do sleep 0.02; done'
)
# Most tests need no `docs` step, and are quicker without. Giving it a script turns it on.
WITHOUT_DOCS = ["implement", "gate", "review", "address", "git"]


def answer(text):
    return f'printf %s {shlex.quote(text)} > "$LOOPD_RESULT_FILE"'


def approve(**fields):
    return answer(json.dumps({"verdict": "APPROVED", "summary": "Looks right.", **fields}))


def reject(issue="It is wrong."):
    finding = {"file": "app.txt", "line": 1, "issue": issue}
    return answer(json.dumps({"verdict": "CHANGES_REQUESTED", "blocking": [finding]}))


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return json.dumps(value)


def wait_until(condition, seconds=120):
    """Poll until the condition is true, and return its value. The limit allows for heavy load."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, f"timed out waiting for {condition}"
        # A costly condition is asked less often, or it would slow down what it waits for.
        time.sleep(min(max(10 * (time.monotonic() - began), 0.02), 0.1))


def belongs_to(pid, home):
    """Return whether a process has this LOOPD_HOME, or is in the sandbox of a step in it."""
    if sys.platform != "linux":
        return psutil.Process(pid).environ().get("LOOPD_HOME") == str(home)
    with io.FileIO(f"/proc/{pid}/environ") as file:  # several times as fast as psutil
        variables = b"\0" + file.readall()
    is_sandboxed = b"\0HOME=/run/loopd/home\0" in variables
    wanted = f"\0PWD={home}/" if is_sandboxed else f"\0LOOPD_HOME={home}\0"
    return os.fsencode(wanted) in variables


@cache
def empty_database():
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        Database(home).close()
        return home.database.read_bytes()


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def text(self):
        return self.out + self.err


class Project:
    def __init__(self, root, storage=None):
        """The repository and LOOPD_HOME go into `storage`, or else into `root` with the rest."""
        self.root = root
        self.repo = (storage or root) / "repo"
        self.home = (storage or root) / "state"
        self.control = root / "control"
        """The folder with the agent's scripts, and the files by which a test and they signal."""
        self.closing = ExitStack()
        self.started = []
        self.daemons = []
        """The started processes that may run until the test is over."""
        for folder in (self.repo, self.control, root / "home", root / "bin", root / "tmp"):
            folder.mkdir(parents=True)
        # Built from nothing, so that no test can reach the machine's own agents or keys.
        (root / "bin" / "git").symlink_to(shutil.which("git"))
        self.env = {
            "PATH": f"{root / 'bin'}:/usr/bin:/bin",
            "HOME": str(root / "home"),
            "TMPDIR": str(root / "tmp"),
            "LOOPD_HOME": str(self.home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        (root / "home" / ".gitconfig").write_text("[user]\nname = Test\nemail = test@localhost\n")
        self.agent_script = self.control / "scripted-agent"
        self.agent_script.write_text(AGENT_SCRIPT)
        self.agent_script.chmod(0o755)
        first_commit.make(self)
        self.config = {}
        self.configure(
            phases=WITHOUT_DOCS,
            gate=[[str(self.agent_script)]],
            retry_delay="10ms",
            parallel_checks=False,  # the scripts go by the order of their calls
            engines={"default": {"name": "scripted"}},
            adapters={
                "scripted": {"command": [str(self.agent_script)], "write": [str(self.control)]}
            },
            sandbox={"reviewer": "off"},  # the fixture `sandbox` turns it on
        )
        self.script(implement="echo two > app.txt", review=approve())

    def configure(self, **keys):
        """Change top-level keys in `loopd.toml`. A value of None removes the key."""
        self.config = {k: v for k, v in (self.config | keys).items() if v is not None}
        lines = (f"{key} = {toml(value)}\n" for key, value in self.config.items())
        (self.repo / "loopd.toml").write_text("".join(lines))

    def with_docs(self):
        """Use loopd's default phases, which include `docs`."""
        self.configure(phases=None)

    def script(self, **phases):
        """Set each phase's script. A list has one for each call, and its last one repeats."""
        if "docs" in phases and self.config.get("phases") is WITHOUT_DOCS:
            self.with_docs()
        for phase, scripts in phases.items():
            for old in self.control.glob(f"{phase}.*.sh"):
                old.unlink()
            *first, last = [scripts] if isinstance(scripts, str) else scripts
            for name, text in (*enumerate(first, start=1), ("last", last)):
                (self.control / f"{phase}.{name}.sh").write_text(text + "\n")

    def write(self, files, folder=None):
        for name, text in files.items():
            path = (folder or self.repo) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def commit(self, files, folder=None):
        self.write(files, folder)
        self.git("add", "--", *files, cwd=folder)
        self.git("-c", "maintenance.auto=false", "commit", "-qm", "By hand", cwd=folder)
        return self.git("rev-parse", "HEAD", cwd=folder)

    def hook(self, name, text):
        self.write({f".git/hooks/{name}": f"#!/bin/sh\nCONTROL={self.control}\n{text}\n"})
        (self.repo / ".git/hooks" / name).chmod(0o755)

    def git(self, *args, cwd=None):
        done = subprocess.run(
            ["git", *args], cwd=cwd or self.repo, env=self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _start(self, args, **options):
        return forking.start(args, env=self.env, **options)

    def loopd(self, *args, code=0, stdin=b"", cwd=None):
        streams = {name: self.root / name for name in ("stdin", "stdout", "stderr")}
        for name, path in streams.items():
            path.write_bytes(stdin if name == "stdin" else b"")
        process = self._start(args, cwd=cwd or self.repo, **streams)
        exit_code = forking.finish(process)
        out, err = (streams[name].read_bytes().decode() for name in ("stdout", "stderr"))
        result = CommandResult(exit_code, out, err)
        assert "Traceback" not in result.err, result.err
        assert not self.unexpected_errors()
        assert code in (None, result.code), f"exit {result.code}\n{result.text}"
        return result

    def unexpected_errors(self):
        """Return the tracebacks that loopd has logged. A test that causes one deletes the file."""
        log_file = self.home / "loopd.log"
        return log_file.read_text() if log_file.exists() else ""

    def with_database(self):
        """Copy in a migrated database, which saves time in a test that is not about first use."""
        if not self.home.exists():
            self.home.mkdir(mode=0o700)
            (self.home / "locks").mkdir()  # as a migration leaves it
            (self.home / "loopd.db").write_bytes(empty_database())
            # The same room as loopd's reserve, with no data to make and flush.
            if sys.platform == "linux" and self.home.parent == self.root:
                home = Home(self.home)
                with home.reserve.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, reserve.shortfall(home))

    def run(self, *args, code=0, task="Make it two"):
        self.with_database()
        return self.loopd("run", "-t", task, "-n", "job", "-y", "--json", *args, code=code).json

    def resume(self, *args, code=0):
        return self.loopd("resume", "job", "--json", *args, code=code).json

    def spawn(self, *args, **options):
        """Start the installed `loopd` command in the background."""
        log = self.root / f"spawned-{len(self.started)}.log"
        with log.open("wb") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options
            process = subprocess.Popen([LOOPD, *args], cwd=self.repo, env=self.env, **options)
        process.log = log
        self.started.append(process)
        return process

    def fork(self, *args, prelude=None):
        """Start loopd in the background, without the second that a new interpreter takes.

        `prelude` is called first in the new process, where it can patch loopd.
        """
        log = self.root / f"spawned-{len(self.started)}.log"
        log.touch()
        process = forking.Background(
            self._start(args, cwd=self.repo, stdout=log, stderr=log, prelude=prelude)
        )
        process.log = log
        self.started.append(process)
        return process

    def run_until_waiting(self, *args):
        self.with_database()
        process = self.fork("run", "-t", "Make it two", "-n", "job", "-y", *args)
        return self.wait_for_step(process)

    def wait_for_step(self, process):
        """Wait until a script has reached `WAIT_FOR_RELEASE`."""
        wait_until(lambda: (self.control / "waiting").exists() or process.poll() is not None)
        assert process.poll() is None, process.log.read_text()
        (self.control / "waiting").unlink()
        return process

    def crash_while_waiting(self, *args):
        process = self.run_until_waiting(*args)
        process.kill()
        process.wait()

    def release(self):
        (self.control / "released").touch()

    def status(self, run="job"):
        return self.loopd("status", run, "--json").json

    def history(self, run="job"):
        return self.loopd("history", run, "--json").json

    def events(self, run="job"):
        return [entry["event"] for entry in self.history(run)]

    def calls(self):
        path = self.control / "calls"
        return path.read_text().split() if path.exists() else []

    def prompt(self, phase, number=1):
        return (self.control / f"prompt.{phase}.{number}").read_text()

    def show(self, path, branch="loopd/job"):
        return self.git("show", f"{branch}:{path}")

    def files(self, branch="loopd/job"):
        return self.git("ls-tree", "-r", "--name-only", branch).splitlines()

    def has_object_with(self, text, repo=None):
        """Return whether any object of a repository has the text, even an unreachable one."""
        command = ["git", "cat-file", "--batch-all-objects", "--batch"]
        objects = subprocess.check_output(command, cwd=repo or self.repo, env=self.env)
        return text.encode() in objects

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.home / "loopd.db", timeout=30)) as database, database:
            return database.execute(statement, values).fetchall()

    def processes(self):
        """Return this project's running processes."""
        own = {process.pid for process in self.started if process.poll() is None}
        found = []
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                if pid in own or belongs_to(pid, self.home):
                    found.append(psutil.Process(pid))
        return found

    def command_lines(self):
        """Return the command line of each of those processes that has not ended meanwhile."""
        found = {}
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                found[process] = process.cmdline()
        return found

    def reboot(self):
        """Kill everything at one instant: all are frozen first, so none sees another die."""
        frozen = set()
        while True:
            new = set(self.processes()) - frozen
            if not new:
                break
            frozen |= new
            for process in sorted(new, key=lambda process: process.pid):
                with suppress(psutil.Error):
                    process.send_signal(signal.SIGSTOP)
        alive = frozen and self.processes()
        while alive:
            for process in alive:
                with suppress(psutil.Error):
                    process.kill()
            alive = self.processes()
        for process in self.started:
            process.wait()
