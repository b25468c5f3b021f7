"""`loopd pause` and `loopd cancel`."""

import sys

import click

from loopd.cli import completion, options
from loopd.cli.terminal import final_output, run_summary, screen
from loopd.common.errors import InputError
from loopd.queries import run_view
from loopd.runner.base.observer import Observer
from loopd.runner.operations import issue_sync, stop
from loopd.scheduler import foreground
from loopd.statemachine.states import BLOCKED, ENDED, PAUSED, RUNNING
from loopd.storage import reserve, run_queries, stop_requests
from loopd.storage.database import Database
from loopd.storage.home import Home

_run_or_batch = options.combined(
    click.argument("run", required=False, shell_complete=completion.runs),
    click.option(
        "--batch",
        metavar="ID",
        shell_complete=completion.batches,
        help="Every unfinished run of this batch.",
    ),
)


@click.command()
@_run_or_batch
@click.option("--now", is_flag=True, help="Stop the agent at once, and keep its work.")
@screen.json_option
def pause(run: str | None, batch: str | None, now: bool, as_json: bool) -> None:
    """Pause a run after its current step. `loopd resume` continues it.

    \b
    Examples:
      loopd pause k3v9x2qa
      loopd pause request-tracing --now
      loopd pause --batch nightly
    """
    _stop(run, batch, "pause_now" if now else "pause", as_json)


@click.command()
@_run_or_batch
@screen.json_option
def cancel(run: str | None, batch: str | None, as_json: bool) -> None:
    """End a run permanently. Its agent stops at once; its branch, workspace and history stay.

    \b
    Example:
      loopd cancel k3v9x2qa
    """
    _stop(run, batch, "cancel", as_json)


def _stop(run: str | None, batch: str | None, kind: stop_requests.StopKind, as_json: bool) -> None:
    click.get_current_context().with_resource(reserve.opening_database(Home()))
    if run is not None and batch is None:
        _stop_run(Home(), run, kind, as_json)
    elif batch is not None and run is None:
        _stop_batch(Home(), batch, kind, as_json)
    else:
        raise InputError("name one run, or give --batch ID. `loopd status` lists the runs.")


def _stop_batch(home: Home, reference: str, kind: stop_requests.StopKind, as_json: bool) -> None:
    batch = run_queries.find_batch(home, reference).id
    errors = foreground.stop_batch(Database(home), batch, kind)
    for error in errors:
        screen.error(str(error))
    ids = [row.id for row in run_queries.newest(home, batch=batch)]
    runs = final_output.print_runs(home, ids, as_json=as_json, single=False)
    if kind == "pause" and any(run.status == RUNNING for run in runs):
        screen.echo("\nRunning runs pause after their current step.", err=as_json)
    elif not errors and any(not _has_stopped(run.status, kind) for run in runs):
        screen.echo("\nSome requests stay pending. Their runs start no further step.", err=as_json)
    sys.exit(min((error.exit_code for error in errors), default=0))


def _stop_run(home: Home, reference: str, kind: stop_requests.StopKind, as_json: bool) -> None:
    run_id = run_queries.find(home, reference).id
    stop.stop_run(Database(home), run_id, kind, Observer())
    [run] = run_view.views(home, [run_queries.find(home, run_id)])
    if run.status == RUNNING:
        note = (
            "It pauses after its current step; --now stops that too."
            if kind == "pause"
            else "Its step is stopped, but its owner does not answer. The request stays pending."
        )
        screen.echo(f"Run {run_id} is still running. {note}", err=as_json)
    elif not _has_stopped(run.status, kind):
        note = "The database cannot be written now, so the request stays pending."
        screen.echo(f"Run {run_id} starts no further step. {note}", err=as_json)
    if as_json:
        screen.print_json(run)
    else:
        click.echo(run_summary.format_run(run))
    if run.issue_url:
        issue_sync.update_comments(home, [run_id], screen.warn)


def _has_stopped(status: str, kind: stop_requests.StopKind) -> bool:
    return status in (ENDED if kind == "cancel" else (*ENDED, PAUSED, BLOCKED))
