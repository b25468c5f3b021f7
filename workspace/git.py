"""Runs the `git` program."""

import fcntl
import logging
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Self

from loopd.common.errors import InputError, LoopdError
from loopd.common.log import command_line, get_logger
from loopd.workspace.environment import clean_environment
from loopd.workspace.processes import exits_within
from loopd.workspace.sandbox import git_calls
from loopd.workspace.sandbox.git_calls import GitSandbox
from loopd.workspace.supervision.clock import RunningClock

_log = get_logger(__name__)

_SETTINGS = (
    # Background work would outlive the step, and leave locks among the user's objects if killed.
    "maintenance.auto=false gc.auto=0 core.fsmonitor=false "
    # What the journal names must be on disk before it does. On macOS, git's default method
    # stops at the drive's cache. `batch` would stage a file whose object a full disk has lost.
    "core.fsync=added,reference core.fsyncMethod=fsync "
    # The gate needs every file, even if the user's own checkout is sparse.
    "core.sparseCheckout=false "
    "submodule.recurse=false core.quotePath=false log.showSignature=false"
).split()
_QUIET = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
# A git command gets this long to finish by itself after the user has asked to stop.
_STOP_GRACE_SECONDS = 2
_POLL_SECONDS = 0.25
_LONGEST_ERROR = 64 * 1024
_QUERIES = "for-each-ref ls-files ls-remote merge-base rev-list rev-parse status".split()
_URL_LOGIN = re.compile(r"(?<=://)[^\s/]+@")

Input = str | IO[bytes]


class GitError(LoopdError):
    """A git command failed, or the repository is not as the run needs it."""


class GitTimeout(GitError):
    pass


class GitStopped(GitError):
    """The user has asked to stop the run, and did not want to wait for a hook or a checkout."""


@dataclass(frozen=True)
class ProcessResult:
    code: int
    out: str
    err: str


_query_cache: ContextVar[dict[object, ProcessResult] | None] = ContextVar(
    "query_cache", default=None
)


@contextmanager
def cached_queries() -> Iterator[None]:
    """Cache this thread's read-only git queries, until a command may have changed an answer.

    Changes by other processes are not seen, so use this only for a short time.
    """
    token = _query_cache.set({})
    try:
        yield
    finally:
        _query_cache.reset(token)


_failure_check: ContextVar[Callable[[ProcessResult], None] | None] = ContextVar(
    "failure_check", default=None
)


@contextmanager
def on_failure(check: Callable[[ProcessResult], None] | None) -> Iterator[None]:
    """Have `check` see each of this thread's commands that fails with an error. It may raise."""
    token = _failure_check.set(check)
    try:
        yield
    finally:
        _failure_check.reset(token)


def _only_reads(args: tuple[str, ...]) -> bool:
    match args:
        case ("config", _) | ("config", "--type=path", _) | ("symbolic-ref", "-q", _):
            return True
        case ("symbolic-ref", "-q", "--short", _) | ("check-ref-format", _):
            return True
    return args[0] in _QUERIES


def without_logins(text: str) -> str:
    """Remove the user name and password from each URL in a text. The name is often a token."""
    return _URL_LOGIN.sub("", text)


@dataclass(frozen=True)
class Git:
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 3600
    give_up: Callable[[], bool] = lambda: False
    settings: tuple[str, ...] = ()
    sandbox: GitSandbox | None = None
    withheld: tuple[str, ...] = ()
    """The variables that it does not inherit, and so its hooks and filters do not either."""

    def writing(self, *folders: Path) -> Self:
        """Return git that may write to these folders of loopd's, as well as to its checkout."""
        sandbox = self.sandbox and replace(self.sandbox, write=(*self.sandbox.write, *folders))
        return replace(self, sandbox=sandbox)

    def online(self) -> Self:
        """Return git with the run's network and home folder, which hooks and clones need."""
        return replace(self, sandbox=self.sandbox and replace(self.sandbox, is_online=True))

    def with_settings(self, *settings: str) -> Self:
        """Return git with more settings, each written as KEY=VALUE. No config file changes."""
        return replace(self, settings=(*self.settings, *settings))

    def with_env(self, **env: str) -> Self:
        return replace(self, env={**self.env, **env})

    def environment(self) -> dict[str, str]:
        """Return loopd's variables with this git's own. The withheld ones are among them."""
        return {**clean_environment(), **self.env}

    def __call__(self, *args: str, stdin: Input = "", into: IO[bytes] | None = None) -> str:
        result = self.attempt(*args, stdin=stdin, into=into)
        if result.code != 0:
            raise GitError(f"`git {args[0]}` failed in {self.cwd}: {result.err or result.out}")
        return result.out

    def ask(self, *args: str) -> str | None:
        """Return the command's output, or None if it fails."""
        result = self.attempt(*args)
        return result.out if result.code == 0 else None

    def paths(self, command: str, *args: str) -> list[str]:
        return [path for path in self(command, "-z", *args).split("\0") if path]

    def commit_of(self, name: str) -> str | None:
        return self.ask("rev-parse", "--verify", "-q", "--end-of-options", f"{name}^{{commit}}")

    def commits_of(self, *refs: str) -> list[str | None]:
        """Return what `commit_of` would for each ref, from one process."""
        asked = "".join(f"{ref}^{{commit}}\n" for ref in refs)
        found = self("cat-file", "--batch-check=%(objectname)", stdin=asked).split("\n")
        return [None if " " in line else line for line in found]  # "NAME missing"

    def tree_of(self, commit: str) -> str:
        return self("rev-parse", "--verify", f"{commit}^{{tree}}")

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", older, newer) is not None

    def changed_paths(self, old: str, new: str) -> list[str]:
        if old == new:
            return []
        return self.paths("diff-tree", "-r", "--name-only", "--no-renames", old, new)

    def attempt(
        self, *args: str, stdin: Input = "", into: IO[bytes] | None = None
    ) -> ProcessResult:
        """Run a git command and return its result, even if it fails."""
        cache = _query_cache.get()
        if cache is None or stdin or into or not _only_reads(args):
            if cache:
                cache.clear()
            return self._run(args, stdin, into)
        key = (self.cwd, args, self.settings, *self.env.items())
        if key not in cache:
            cache[key] = self._run(args, stdin, into)
        return cache[key]

    def run_program(
        self, name: str, command: Sequence[str], stdin: Input = "", into: IO[bytes] | None = None
    ) -> ProcessResult:
        """Run git, or another program in git's folder and environment. Errors call it `name`.

        It has files in place of pipes, and a session of its own, so it finishes if loopd dies.
        """
        is_git = command[0] == "git"
        options = [word for setting in (*_SETTINGS, *self.settings) for word in ("-c", setting)]
        # Git changes the folder itself, so that it is git that reports a missing one.
        argv = ["git", "-C", str(self.cwd), *options, *command[1:]] if is_git else command
        env: Mapping[str, str] = {**_QUIET, **self.env}
        if self.sandbox:
            (argv,), env = self.sandbox.wrap(argv, self.cwd, env)
        else:
            env = {**clean_environment(self.withheld), **env}
        # A file on disk takes longer to make, but a hook or an agent's filter may print any amount.
        is_query = is_git and not self.sandbox and _only_reads(tuple(command[1:]))
        error_file = file_in_memory if is_query else tempfile.TemporaryFile
        with _as_descriptor(stdin) as source, file_in_memory() as out, error_file() as err:
            fcntl.fcntl(err, fcntl.F_SETFL, os.O_APPEND)  # a hook's `> /dev/stderr` opens it anew
            started = time.monotonic()
            process = subprocess.Popen(
                argv,
                cwd=None if is_git or self.sandbox else self.cwd,
                env=env,
                stdin=source,
                stdout=into or out,
                stderr=err,
                start_new_session=True,
            )
            try:
                code = self._wait(process, name)
            finally:
                self._log_command(command, process.returncode, time.monotonic() - started)
                if self.sandbox:
                    self.sandbox.after_command()
            out.seek(0)
            output = os.fsdecode(out.read()).removesuffix("\n")
            error_size = err.seek(0, os.SEEK_END)
            err.seek(max(0, error_size - _LONGEST_ERROR))
            result = ProcessResult(code, output, err.read().decode(errors="replace").strip())
        if self.sandbox:
            result = replace(result, err=git_calls.own_errors(code, result.err))
        check = _failure_check.get()
        if check and code != 0 and (result.err or code != 1):  # a silent 1 only means no
            check(result)
        return result

    def run_hook(self, hook: Path, *args: str, stdin: str = "") -> ProcessResult:
        """Run a hook through a shell, since git also runs one that has no #! line."""
        command = ["/bin/sh", "-c", '"$0" "$@"', str(hook), *args]
        return self.online().run_program(hook.name, command, stdin)

    def _run(self, args: tuple[str, ...], stdin: Input, into: IO[bytes] | None) -> ProcessResult:
        try:
            return self.run_program(f"git {args[0]}", ["git", *args], stdin, into)
        except FileNotFoundError as error:
            if error.filename != "git":
                raise
            raise InputError("git is not on PATH. Install git 2.38 or later.") from None

    def _log_command(self, command: Sequence[str], code: int | None, seconds: float) -> None:
        if _log.isEnabledFor(logging.DEBUG):  # masking reads the whole environment
            shown = command_line(map(without_logins, command))
            _log.debug("%s (in %s): exit %s after %.3f s", shown, self.cwd, code, seconds)

    def _wait(self, process: subprocess.Popen[bytes], name: str) -> int:
        clock = RunningClock()
        while not exits_within(process, min(self.timeout, _POLL_SECONDS)):
            if clock.now() >= self.timeout:
                _terminate(process)
                raise GitTimeout(f"`{name}` did not finish in {self.timeout:g} seconds")
            if clock.now() >= _STOP_GRACE_SECONDS and self.give_up():
                _terminate(process)
                raise GitStopped(f"`{name}` was stopped")
        return process.wait()


@contextmanager
def _as_descriptor(stdin: Input) -> Iterator[int]:
    if stdin == "":
        yield subprocess.DEVNULL
    elif isinstance(stdin, str):
        with file_in_memory() as file:
            file.write(os.fsencode(stdin))
            file.flush()
            yield _rewound(file)
    else:
        yield _rewound(stdin)


def _rewound(file: IO[bytes]) -> int:
    """Return a file's descriptor, at its start. A buffered file may not pass on a `seek`."""
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return file.fileno()


def file_in_memory() -> IO[bytes]:
    """Return a file that needs no disk, where the system has such files.

    On a full disk git could not print its answer, and `Git.ask` would take that for a no.
    """
    try:
        return os.fdopen(os.memfd_create("git"), "r+b")
    except (AttributeError, OSError):
        return tempfile.TemporaryFile()


def _terminate(process: subprocess.Popen[bytes]) -> None:
    """End the process group. SIGTERM comes first, so that git removes its own lock files."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        exits_within(process, 2)
    process.wait()
