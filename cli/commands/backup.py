"""`loopd backup` and `loopd restore`."""

import signal
from pathlib import Path

import click

from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.common.text import count, listing
from loopd.runner.operations.backups import restore as restoring
from loopd.runner.operations.backups.backup import back_up
from loopd.storage.home import Home

_PG_DUMP = """The journals are in {server}, which this backup lacks. Dump it first, and then
back up each host, so that the backups have every file that the dump names:
  pg_dump --format=custom --file=loopd.dump "$LOOPD_DATABASE_URL" && loopd backup PATH
To restore, load the dump into an empty database first:
  pg_restore --no-owner --dbname="$LOOPD_DATABASE_URL" loopd.dump && loopd restore PATH"""


@click.command()
@click.argument("path", type=click.Path(readable=False))
@screen.json_option
def backup(path: str, as_json: bool) -> None:
    """Save a consistent copy of the home, also while runs are at work.

    PATH is a new file, or a folder to put one in. The copy has the database, the runs' records
    and any work that only a workspace has. The runs' commits stay in your repositories.

    \b
    Examples:
      loopd backup ~/backups/
      loopd backup loopd.tar.gz --json
    """
    _clean_up_on_sigterm()
    summary = back_up(Home(), path)
    lines = [f"Saved {count(summary.runs, 'run')} to {summary.path}."]
    if summary.repos:
        lines.append(
            f"Their commits are not in it. Back up {listing(summary.repos)} too, with the runs' "
            "branches and refs/loopd/, which a plain clone leaves out."
        )
    if summary.server:
        lines.append(_PG_DUMP.format(server=summary.server))
    _show(summary, lines, summary.warnings, as_json)


@click.command()
@click.argument("path", type=Path, required=False)
@click.option(
    "--salvage", is_flag=True, help="With no backup, keep what a damaged database still has."
)
@screen.json_option
def restore(path: Path | None, salvage: bool, as_json: bool) -> None:
    """Restore a backup into an empty home, or repair a damaged or deleted database with it.

    PATH is a backup, or a folder whose newest backup to use. It never overwrites runs: it keeps
    all that a damaged database still has, and all the files in the home.

    \b
    Examples:
      LOOPD_HOME=~/restored loopd restore loopd.tar.gz
      loopd restore --salvage
    """
    if path is None and not salvage:
        raise InputError("name a backup. If there is none, --salvage repairs a damaged database.")
    _clean_up_on_sigterm()
    summary = restoring.restore(Home(), path)
    lines = [
        f"Restored {count(summary.runs, 'run')} in {summary.home}. `loopd verify` checks them."
    ]
    if summary.old_database:
        lines.append(f"The old database is kept in {summary.old_database}.")
    if summary.unfinished:
        lines.append(
            f"`loopd status` shows how to continue {count(summary.unfinished, 'unfinished run')}."
        )
    _show(summary, lines, summary.warnings, as_json)


def _clean_up_on_sigterm() -> None:
    """End as after Ctrl-C, so that no half-written folder stays."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _show(summary: object, lines: list[str], warnings: list[str], as_json: bool) -> None:
    for warning in warnings:
        screen.warn(warning)
    screen.echo(screen.safe("\n".join(lines)), err=as_json)
    if as_json:
        screen.print_json(summary)
