"""`loopd pause` and `loopd cancel`."""

import click

from loopd.cli import screen, summary
from loopd.runner import control, views
from loopd.runner.watcher import Watcher
from loopd.statemachine.states import RUNNING
from loopd.storage import listing, requests
from loopd.storage.database import Database
from loopd.storage.home import Home


@click.command()
@click.argument("run")
@click.option("--now", is_flag=True, help="Stop the agent at once, and keep its work.")
@screen.json_option
def pause(run: str, now: bool, as_json: bool) -> None:
    """Let a run rest after its current step. `loopd resume` continues it.

    \b
    Examples:
      loopd pause k3v9x2qa
      loopd pause request-tracing --now
    """
    _stop(run, "pause_now" if now else "pause", as_json)


@click.command()
@click.argument("run")
@screen.json_option
def cancel(run: str, as_json: bool) -> None:
    """End a run for good. Its agent stops at once; its branch, worktree and history stay.

    \b
    Example:
      loopd cancel k3v9x2qa
    """
    _stop(run, "cancel", as_json)


def _stop(reference: str, kind: requests.Kind, as_json: bool) -> None:
    home = Home()
    run_id = listing.find(home, reference)["id"]
    control.stop(Database(home), run_id, kind, Watcher())
    run = views.view(listing.find(home, run_id))
    if run["status"] == RUNNING:
        note = (
            "It pauses after its current step; --now stops that too."
            if kind == "pause"
            else "Its step is stopped, but its owner does not answer. The request stands."
        )
        screen.say(f"Run {run_id} is still running. {note}", err=as_json)
    if as_json:
        screen.print_json(run)
    else:
        click.echo(summary.one(run))
