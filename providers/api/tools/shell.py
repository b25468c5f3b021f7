"""Tools that start programs. Only a coder has them."""

import os
import select
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from pydantic import Field

from loopd.providers.api.clipping import Clipped
from loopd.providers.api.tools.tool import Tool, ToolContext

# `idle_timeout` does not apply to a command, so this ends one that hangs.
MAX_SECONDS = 600
# A poll that takes longer means that we were frozen, and that time does not count.
_LONGEST_POLL_SECONDS = 0.5
_CHUNK = 65536
# New files are compared one by one, since `git add -N` writes to .git, which a sandbox forbids.
_DIFF = """
export GIT_OPTIONAL_LOCKS=0 GIT_LITERAL_PATHSPECS=1
git diff --no-color --no-ext-diff "$1" -- "$2"
git ls-files -z --others --exclude-standard -- "$2" |
    xargs -0 -r -n 1 git diff --no-color --no-ext-diff --no-index -- /dev/null
"""


class RunCommand(Tool):
    """Run a shell command in the working folder, with no input, and get its output and exit code.
    Each call has a new shell. It is killed after `timeout` seconds (default and most: 600). Start
    anything longer in the background, with its output in a file."""

    name = "run"
    command: str
    timeout: float = Field(MAX_SECONDS, gt=0)

    def use(self, context: ToolContext) -> str:
        seconds = min(self.timeout, MAX_SECONDS)
        output, code = _run_shell([self.command], context.cwd, seconds)
        ending = f"killed after {seconds:g} seconds" if code is None else f"exit code {code}"
        return f"{output}\n[{ending}]".lstrip("\n")


class GitDiff(Tool):
    """Show all changes since the task began, new files included. `path` limits it to a file or a
    folder."""

    name = "git_diff"
    path: str = "."

    def use(self, context: ToolContext) -> str:
        arguments = [_DIFF, "git_diff", context.base, str(context.resolve(self.path))]
        output, code = _run_shell(arguments, context.cwd, 60)
        if code is None:
            raise TimeoutError("the diff takes too long. Limit it with `path`.")
        return output or "Nothing has changed."


def _run_shell(arguments: list[str], cwd: Path, seconds: float) -> tuple[str, int | None]:
    process = subprocess.Popen(
        [shutil.which("bash") or "/bin/sh", "-c", *arguments],
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        bufsize=0,
        start_new_session=True,
    )
    pipe, output = process.stdout, Clipped()
    assert pipe is not None
    # The shell's exit ends the call, not the pipe's end: a background child may keep that open.
    code = process.poll()
    while code is None and seconds > 0:
        began = time.monotonic()
        copied = _copy(pipe, output, wait=0.05)
        if not copied:
            time.sleep(0.005)
        code = process.poll()
        seconds -= min(time.monotonic() - began, _LONGEST_POLL_SECONDS)
    if code is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    for _ in range(16):  # enough to empty the pipe, but bounded, since a child may keep writing
        _copy(pipe, output, wait=0)
    threading.Thread(target=_discard, args=(pipe,), daemon=True).start()
    return str(output), code


def _copy(pipe: IO[bytes], output: Clipped, wait: float) -> bool:
    data = pipe.read(_CHUNK) if select.select([pipe], [], [], wait)[0] else b""
    output.add(data)
    return bool(data)


def _discard(pipe: IO[bytes]) -> None:
    """Drain the pipe, since closing it would kill a background server.

    The supervisor ends such a server later.
    """
    with pipe:
        while pipe.read(_CHUNK):
            continue
