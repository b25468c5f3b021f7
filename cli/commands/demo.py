"""`loopd demo`."""

import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from loopd.cli.demo import sample
from loopd.cli.terminal import final_output, screen
from loopd.common.errors import LoopdError
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


@click.command()
@screen.json_option
def demo(as_json: bool) -> None:
    """Watch a whole run, and then a small night, on a sample project.

    It needs no key and no network, since the agent is a script, not a model. The workspaces, the
    commits, the gate, the journal, the `kill -9` in the middle and the integration are real.

    \b
    Example:
      loopd demo
    """
    home = Home()
    home.create()
    (home.root / "demo").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="", dir=home.root / "demo"))
    repo = sample.create(folder)
    shell = DemoShell(err=as_json)

    shell.comment("The agent in this demo is a script, not a model. Everything else is real.")
    shell.comment(f"The task: {sample.TASK}")
    run_id = _run_with_a_kill(home, shell, repo)
    integration = _night(home, shell, repo)
    shell.comment(f"Look around: loopd report, loopd history {run_id}, loopd diff {integration.id}")
    shell.comment("Then, in a repository of your own: loopd init")
    if as_json:
        final_output.finish(home, [run_id], as_json=True)


def _run_with_a_kill(home: Home, shell: "DemoShell", repo: Path) -> str:
    folder = repo.parent
    first = shell.start("run", "--repo", str(repo), "--name", "demo", "--task", sample.TASK, "-y")
    try:
        while not (folder / sample.WORKING_FILE).exists():
            if first.poll() is not None:
                raise LoopdError("the demo's run stopped early. The lines above say why.")
            time.sleep(0.05)
        time.sleep(0.3)
        first.kill()
        first.wait()
        shell.comment(f"kill -9 {first.pid}: loopd dies while the agent works on the finding.")
        killed = run_queries.newest(home, repo=str(repo))[0]
        run_id = killed.id
        shell.run("status", run_id)
        shell.comment("The resume attaches to that same agent. No step is done twice.")
        second = shell.start("resume", run_id)
        while second.poll() is None and run_queries.find(home, run_id).seq == killed.seq:
            time.sleep(0.05)
    finally:
        (folder / sample.RELEASE_FILE).touch()
    shell.wait(second, "resume")
    shell.run("verify", run_id)
    return run_id


def _night(home: Home, shell: "DemoShell", repo: Path) -> RunRow:
    """Run the night's batch, and return its integration."""
    shell.comment("Now a small night: three tasks at once, each adding a line to one changelog.")
    shell.comment("Each is gated and reviewed. Then loopd merges them, and checks the result.")
    shell.run("batch", str(sample.write_tasks(repo.parent, repo)), "--integrate")
    rows = run_queries.newest(home, repo=str(repo))
    return next(row for row in rows if row.product == "integration")


class DemoShell:
    """Runs the real commands, as a user would type them."""

    def __init__(self, *, err: bool) -> None:
        self._err = err

    def comment(self, text: str) -> None:
        screen.echo(f"\n{screen.styled(f'# {text}', 'magenta', bold=True)}", err=self._err)

    def start(self, *args: str) -> subprocess.Popen[bytes]:
        shown = (f"…/{Path(arg).name}" if arg.startswith("/") else shlex.quote(arg) for arg in args)
        screen.echo(screen.styled(f"$ loopd {' '.join(shown)}", bold=True), err=self._err)
        command = [sys.executable, "-P", "-m", "loopd.cli", *args]
        return subprocess.Popen(command, stdout=sys.stderr if self._err else None)

    def run(self, *args: str) -> None:
        self.wait(self.start(*args), args[0])

    def wait(self, process: subprocess.Popen[bytes], command: str) -> None:
        code = process.wait()
        if code:
            raise LoopdError(f"`loopd {command}` exited with {code}. The lines above say why.")
