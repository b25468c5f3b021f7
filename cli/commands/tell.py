"""`loopd tell`."""

import sys

import click

from loopd.cli import completion
from loopd.cli.terminal import run_summary, screen
from loopd.queries import run_view
from loopd.queries.run_view import RunView
from loopd.runner.operations.tell import MAX_LENGTH
from loopd.scheduler import telling
from loopd.statemachine.states import RUNNING
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.argument("message")
@screen.json_option
def tell(run: str, message: str, as_json: bool) -> None:
    """Give a run guidance, and return at once. A MESSAGE of - is read from stdin.

    A coder at work gets it now, and otherwise the next coder does. A stopped run keeps it for its
    resume, and a run that is done is reopened.

    \b
    Examples:
      loopd tell k3v9x2qa "Use the existing retry helper"
      loopd tell request-tracing - < notes.md
    """
    home = Home()
    run_id = run_queries.find(home, run).id
    text = _read_stdin() if message == "-" else message
    is_reopened = telling.tell(Database(home), run_id, text, screen.warn)
    [view] = run_view.views(home, [run_queries.find(home, run_id)])
    screen.echo(_outcome(view, is_reopened=is_reopened), err=as_json)
    if as_json:
        screen.print_json(view)
    else:
        click.echo(run_summary.format_run(view))


def _read_stdin() -> str:
    """Read just enough to know of a message that is too long. A character has up to four bytes."""
    data = sys.stdin.buffer.read(4 * MAX_LENGTH + 4) if sys.stdin else b""
    return data.decode("utf-8-sig", "replace")


def _outcome(run: RunView, *, is_reopened: bool) -> str:
    if is_reopened:
        return f"Run {run.id} is reopened with the message."
    if run.status == RUNNING:
        return f"Run {run.id} has the message. A coder at work gets it, or else the next one."
    return f"Run {run.id} keeps the message until it goes on."
