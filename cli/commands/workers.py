"""`loopd workers`."""

import click

from loopd.cli.terminal import screen
from loopd.cli.terminal.tables import TableRow, format_table
from loopd.common.text import duration, listing
from loopd.queries.workers import WorkerView, list_workers
from loopd.storage import clock
from loopd.storage.home import Home


@click.command()
@screen.json_option
def workers(as_json: bool) -> None:
    """List the daemons, on every host: their engines, their load and any unavailable logins.

    \b
    Examples:
      loopd workers
      loopd workers --json
    """
    views = list_workers(Home())
    if as_json:
        screen.print_json(views)
    elif not views:
        click.echo("No worker is alive. Start one with `loopd serve`.")
    else:
        rows = [TableRow(_cells(worker), _notes(worker)) for worker in views]
        click.echo(format_table(["HOST", "PID", "STATUS", "LOAD", "ENGINES"], rows))


def _cells(worker: WorkerView) -> list[str]:
    status = screen.styled("alive", "green")
    if worker.status == "silent":
        status = screen.styled(f"silent for {duration(round(worker.silent_seconds or 0))}", "red")
    elif worker.status == "dead":
        status = screen.styled("dead", "red")
    return [
        screen.safe(worker.host or "this machine"),
        str(worker.pid),
        status,
        f"{worker.load}/{worker.jobs}",
        screen.safe(", ".join(worker.engines)),
    ]


def _notes(worker: WorkerView) -> list[str]:
    notes = []
    if worker.runs:
        notes.append(f"runs {listing(worker.runs, 6)}")
    for login in worker.holds:
        if login.until:
            notes.append(f"{login.engine} is at a usage limit until {clock.local(login.until)}")
        else:
            notes.append(f"{login.engine} needs a login")
    for reason, ids in list(worker.declines.items())[:5]:
        notes.append(f"declines {listing(ids, 3)}: {reason}")
    return [screen.safe(note) for note in notes]
