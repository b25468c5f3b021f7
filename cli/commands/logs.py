"""`loopd logs`."""

import json
import sys
from collections.abc import Iterable

import click

from loopd.cli import completion
from loopd.cli.terminal import log_text, screen
from loopd.queries import logs as step_logs
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home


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
    steps = step_logs.read(Database(home), row.id, follow=follow, only=only)
    printed = _print_json(steps) if as_json else _print_text(steps)
    if not printed:
        screen.echo(log_text.explain_no_output(row, only), err=True)


def _print_text(steps: Iterable[step_logs.StepLog]) -> int:
    """Print the logs block by block, and return the number of steps."""
    printed = 0
    for log in steps:
        click.echo(screen.styled(log_text.heading(log), "cyan"))
        for block in log.blocks:
            sys.stdout.write(block)
            sys.stdout.flush()
        printed += 1
    return printed


def _print_json(steps: Iterable[step_logs.StepLog]) -> int:
    """Print the logs as a JSON array, and return the number of steps.

    The JSON is written in pieces, because a log may be too large to keep in memory.
    """
    printed = 0
    sys.stdout.write("[")
    for log in steps:
        if printed:
            sys.stdout.write(",\n")
        unclosed_object = json.dumps(_metadata(log)).removesuffix("}")
        sys.stdout.write(f'{unclosed_object}, "text": "')
        for block in log.blocks:
            sys.stdout.write(json.dumps(block)[1:-1])  # without its quotes
            sys.stdout.flush()
        sys.stdout.write('"}')
        printed += 1
    sys.stdout.write("]\n")
    return printed


def _metadata(log: step_logs.StepLog) -> dict[str, object]:
    step = {"step": log.step.step, "phase": log.step.phase, "engine": log.step.engine}
    return step | {"host": log.host or None, "folder": log.folder, "whole": log.whole}
