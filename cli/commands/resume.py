"""`loopd resume` and `loopd fork`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from loopd.cli import ending, launching, options, screen
from loopd.cli.live import Live, pause_on_signals
from loopd.runner import control
from loopd.runner.amend import Changes
from loopd.runner.settings import Flags
from loopd.scheduler import foreground
from loopd.statemachine.errors import InputError
from loopd.statemachine.states import INTERRUPTED
from loopd.storage import listing
from loopd.storage.database import Database
from loopd.storage.home import Home

change_options = options.combined(
    click.option(
        "--message", metavar="TEXT", help="Guidance for the next agent and later reviewers."
    ),
    click.option(
        "--from", "from_phase", metavar="PHASE", help="Do this phase and those after it again."
    ),
    click.option(
        "--allow", metavar="PATH", multiple=True, help="Accept a change to a protected path."
    ),
    click.option(
        "--config", type=Path, metavar="FILE", help="Freeze this config, and the prompts, anew."
    ),
    options.overrides,
    options.max_scopes,
)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every interrupted run, at the same time.")
@change_options
@click.option("--now", is_flag=True, help="Try a waiting run at once.")
@options.manner
def resume(
    runs: tuple[str, ...],
    everything: bool,
    now: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Continue runs that were killed, paused or blocked.

    An agent that is still at work is attached to, and one that has finished is collected. Limits
    are totals for the whole run. Every change is journaled.

    \b
    Examples:
      loopd resume k3v9x2qa
      loopd resume request-tracing --max-rounds 5
      loopd resume k3v9 --message "Keep the old flag working"
      loopd resume --all -y
    """
    if everything == bool(runs):
        raise InputError("name the runs to resume, or give --all. `loopd status` lists them.")
    home, changes = Home(), _changes(yes, **given)
    rows = (
        listing.newest(home, statuses=[INTERRUPTED])
        if everything
        else [listing.find(home, run) for run in runs]
    )
    ids, single = list(dict.fromkeys(row["id"] for row in rows)), len(runs) == 1
    if not ids:
        screen.say("No run is interrupted.", err=as_json)
        ending.finish(home, [], as_json=as_json, single=False)

    database = Database(home)
    err = as_json or (single and rows[0]["product"] == "review")  # stdout is for the result
    views = {id: Live(quiet=quiet, err=err, label="" if len(ids) == 1 else f"{id} ") for id in ids}
    pause_on_signals(list(views.values()))
    go = partial(foreground.resume, database, changes=changes, wait=not no_wait, now=now)
    errors = foreground.together([partial(go, id, watcher=live) for id, live in views.items()])
    for live in views.values():
        live.close()
    if errors and single:
        raise errors[0]
    for error in errors:
        screen.error(str(error))
    code = min((error.exit_code for error in errors), default=0)
    ending.finish(home, ids, as_json=as_json, single=single, code=code)


@click.command()
@click.argument("run")
@click.option("--at", "seq", type=int, required=True, metavar="SEQ", help="The last entry to keep.")
@click.option("-n", "--name", help="The new run's name.")
@click.option("-b", "--branch", metavar="NAME", help="The new run's branch.")
@change_options
@options.manner
def fork(
    run: str,
    seq: int,
    name: str | None,
    branch: str | None,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Start a new run from a point in another's history.

    It has a branch and a worktree of its own, and repeats no step that had finished by then,
    except setup. The old run stays as it is.

    \b
    Examples:
      loopd fork k3v9x2qa --at 9 --model sonnet
      loopd fork k3v9x2qa --at 9 --message "Use a queue, not a lock"
    """
    home = Home()
    parent = listing.find(home, run)["id"]
    draft = control.fork(
        Database(home), parent, seq, _changes(yes, **given), name=name, branch=branch
    )
    if draft.event.interactive:
        options.require_terminal()
    launching.launch(draft, quiet=quiet, as_json=as_json, no_wait=no_wait)


def _changes(
    yes: bool,
    message: str | None,
    from_phase: str | None,
    allow: tuple[str, ...],
    config: Path | None,
    **flags: Any,
) -> Changes:
    return Changes(message, from_phase, allow, config, Flags(**flags), False if yes else None)
