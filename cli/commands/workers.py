"""`loopd workers`."""

import click

from loopd.cli.terminal import screen
from loopd.common.text import duration, listing
from loopd.queries.workers import WorkerView, list_workers
from loopd.storage import clock
from loopd.storage.home import Home


@click.command()
@screen.json_option
def workers(as_json: bool) -> None:
    """List the daemons, on every host: their engines, their load and their held logins.

    \b
    Examples:
      loopd workers
      loopd workers --json
    """
    found = list_workers(Home())
    if as_json:
        screen.print_json(found)
    elif not found:
        click.echo("No worker is alive. Start one with `loopd serve`.")
    else:
        header, *lines = screen.table(
            ["HOST", "PID", "STATUS", "LOAD", "ENGINES"], list(map(_cells, found))
        )
        click.echo(header)
        for worker, line in zip(found, lines, strict=True):
            notes = (screen.styled(f"  {screen.safe(note)}", dim=True) for note in _notes(worker))
            click.echo("\n".join([line, *notes]))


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
    held = [
        f"{hold.engine} is at a usage limit until {clock.local(hold.until)}"
        if hold.until
        else f"{hold.engine} needs a login"
        for hold in worker.holds
    ]
    lacking = [f"declines {listing(ids, 3)}: {why}" for why, ids in worker.declines.items()]
    return [*[f"runs {listing(worker.runs, 6)}"] * bool(worker.runs), *held, *lacking[:5]]
