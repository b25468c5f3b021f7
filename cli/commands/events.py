"""`loopd events`."""

import json
import os
import sys
import time

import click

from loopd.cli import completion
from loopd.cli.terminal import screen
from loopd.common.errors import Interrupted
from loopd.queries.event_stream import EventStream
from loopd.storage import run_queries
from loopd.storage.home import Home


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new entries, until Ctrl-C.")
@click.option("--after", metavar="CURSOR", help="Begin after the entry that has this cursor.")
@click.option("--json", is_flag=True, expose_value=False, help="Changes nothing here.")
def events(run: str | None, follow: bool, after: str | None) -> None:
    """Print the journal entries of one run or of all, as one JSON object a line.

    Each is an entry of `loopd history --json`, with the run's id in `run`, and a `cursor`. A reader
    that goes on with --after misses no entry, and sees none twice.

    \b
    Examples:
      loopd events k3v9x2qa
      loopd events --follow --after 1207-5f0c81d2e9ab
    """
    home = Home()
    try:
        stream = EventStream(home, None if run is None else run_queries.find(home, run).id, after)
        entries = stream.follow(warn=screen.warn, sleep=_sleep) if follow else stream.read()
        for entry in entries:
            sys.stdout.write(json.dumps(entry, separators=(",", ":")) + "\n")
            sys.stdout.flush()
    except (BrokenPipeError, KeyboardInterrupt) as ending:
        # Otherwise Python would try to flush the stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(ending, KeyboardInterrupt) and not follow:
            sys.exit(Interrupted.exit_code)


def _sleep(seconds: float) -> None:
    """Sleep, and then raise if the reader has gone."""
    time.sleep(seconds)
    if screen.is_stdout_closed():
        raise BrokenPipeError
