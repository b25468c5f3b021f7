"""Runs a batch in the foreground."""

import signal
import sys
from typing import BinaryIO, NoReturn

from loopd.cli.terminal import final_output, screen
from loopd.cli.terminal.batch_progress import BatchProgress
from loopd.cli.terminal.signals import handle_once
from loopd.common.errors import OwnedError
from loopd.common.text import count, listing
from loopd.queries.run_view import RunView
from loopd.scheduler.daemon import Daemon
from loopd.scheduler.dispatcher import DEFAULT_JOBS
from loopd.statemachine.states import DONE
from loopd.storage import locks, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home


def lock_batch(home: Home, batch: str) -> BinaryIO:
    """Lock a batch for this process. Do so before its runs are queued, or a daemon takes them."""
    lock = locks.acquire(home.foreground_lock(batch))
    if lock:
        return lock
    raise OwnedError(
        f"another process is running batch {batch}. Watch it with `loopd status --batch {batch}`."
    )


def drive(database: Database, batch: str, *, quiet: bool, as_json: bool, no_wait: bool) -> bool:
    """Work on the batch while it can make progress, and return whether the user has paused it."""
    home = database.home
    progress = BatchProgress(home, batch, quiet=quiet, err=as_json)
    daemon = Daemon(
        database, progress, run_queries.find_batch(home, batch).jobs or DEFAULT_JOBS, batch
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        handle_once(number, lambda: daemon.request_shutdown("stop"))
    try:
        daemon.run_batch(wait=not no_wait, each_tick=progress.refresh)
    finally:
        progress.close()
    return daemon.shutdown is not None


def run_batch(
    database: Database, batch: str, *, quiet: bool, as_json: bool, no_wait: bool
) -> NoReturn:
    home = database.home
    is_paused = drive(database, batch, quiet=quiet, as_json=as_json, no_wait=no_wait)
    ids = [row.id for row in run_queries.newest(home, batch=batch)]
    runs = final_output.print_runs(home, ids, as_json=as_json, single=False)
    for run in runs:
        if run.merge_command:
            screen.echo(screen.safe(_format_integration(run)), err=as_json)
    next_command = "resume" if is_paused else "report"
    screen.echo(f"\nnext: loopd {next_command} --batch {batch}", err=as_json)
    if all(run.status == DONE for run in runs):
        sys.exit(0)
    sys.exit(4 if is_paused else 3)


def _format_integration(run: RunView) -> str:
    left_out = [member.name for member in run.members if member.status == "left_out"]
    merged = len(run.members) - len(left_out)
    heading = f"{run.branch} has {merged} of {count(len(run.members), 'run')}"
    if left_out:
        heading += f", without {listing(left_out)}"
    return f"\n{heading}. To merge it:\n  {run.open_pull_url or run.merge_command}"
