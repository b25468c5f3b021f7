"""`loopd logs`."""

import json
import sys
from pathlib import Path

import click

from loopd.cli import completion
from loopd.cli.terminal import screen
from loopd.common.text import plain
from loopd.queries import logs as reader
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.option("-f", "--follow", is_flag=True, help="Keep printing while the run works.")
@click.option("--step", "only", type=int, metavar="N", help="Only this step.")
@screen.json_option
def logs(run: str, follow: bool, only: int | None, as_json: bool) -> None:
    """Show what a run's agents and gates printed, in readable form.

    \b
    Examples:
      loopd logs k3v9x2qa
      loopd logs request-tracing -f
    """
    home = Home()
    row = run_queries.find(home, run)
    # Written piece by piece, since a log may be far larger than is wise to hold in memory.
    write, separator = sys.stdout.write, ""
    write("[" if as_json else "")
    for log in reader.read(Database(home), row.id, follow=follow, only=only):
        if as_json:
            write(f'{separator}{json.dumps(_facts(log))[:-1]}, "text": "')
        else:
            click.echo(screen.styled(plain(_heading(log)), "cyan"))
        for block in log.blocks:
            write(json.dumps(block)[1:-1] if as_json else block)
            sys.stdout.flush()
        write('"}' if as_json else "")
        separator = ",\n"
    write("]\n" if as_json else "")
    if not separator:
        none = (
            "No step has printed anything yet." if only is None else f"Step {only} has no output."
        )
        if row.elsewhere and row.phase:
            none += f" Its files are on {row.host}, in {_folder(row)}."
        screen.echo("The logs were removed by `loopd clean`." if row.cleaned else none, err=True)


def _folder(row: RunRow) -> str:
    return plain(str(Home(Path(row.worktree).parent.parent).run(row.id)))


def _facts(log: reader.StepLog) -> dict[str, object]:
    step = {"step": log.step.step, "phase": log.step.phase, "engine": log.step.engine}
    return step | {"host": log.host or None, "folder": log.folder, "whole": log.whole}


def _heading(log: reader.StepLog) -> str:
    step = log.step
    about = f" ({step.actor})" if step.engine else " on the base commit" * step.baseline
    rest = "" if log.whole else f"\n   its last lines; all of it is on {log.host}, in {log.folder}"
    return f"── step {step.step}: {step.phase}{about}{rest}"
