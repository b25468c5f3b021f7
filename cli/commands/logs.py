"""`loopd logs`."""

import json
import sys

import click

from loopd.cli import screen
from loopd.runner import records
from loopd.statemachine.wording import plain
from loopd.storage import listing
from loopd.storage.database import Database
from loopd.storage.home import Home


@click.command()
@click.argument("run")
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
    row = listing.find(home, run)
    # Written piece by piece, since a log may be far larger than is wise to hold in memory.
    write, separator = sys.stdout.write, ""
    write("[" if as_json else "")
    for step, blocks in records.logs(Database(home), row["id"], follow=follow, only=only):
        if as_json:
            about = json.dumps({"step": step.step, "phase": step.phase, "engine": step.engine})
            write(f'{separator}{about[:-1]}, "text": "')
        else:
            about = f" ({step.actor})" if step.engine else " on the base commit" * step.baseline
            click.echo(screen.styled(f"── step {step.step}: {step.phase}{plain(about)}", "cyan"))
        for block in blocks:
            write(json.dumps(block)[1:-1] if as_json else block)
            sys.stdout.flush()
        write('"}' if as_json else "")
        separator = ",\n"
    write("]\n" if as_json else "")
    if not separator:
        none = (
            "No step has printed anything yet." if only is None else f"Step {only} has no output."
        )
        screen.say("The logs were removed by `loopd clean`." if row["cleaned"] else none, err=True)
