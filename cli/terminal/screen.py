"""Prints text with escape sequences stripped and secrets masked.

This module does not import Rich, because every command loads it, and `status` must start fast.
"""

import json
import os
import select
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import TextIO

import click

from loopd.common.redaction import Secrets
from loopd.common.text import plain

COLOURS = {
    "done": "green",
    "running": "cyan",
    "blocked": "red",
    "interrupted": "red",
    "paused": "yellow",
    "waiting": "yellow",
}
FIELD_INDENT = 12
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")

# Takes the text, and whether it goes to stderr.
Writer = Callable[[str, bool], None]
# Runs print from several threads, and a live view is erased and redrawn around each line.
output_lock = threading.RLock()
_live_writer: Writer | None = None


@cache
def _secrets() -> Secrets:
    return Secrets(os.environ)


def safe(text: str) -> str:
    """Return the text with its escape sequences stripped and its secrets masked."""
    return _secrets().mask(plain(text))


def styled(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    """Return the text with ANSI styles, unless `NO_COLOR` or `TERM=dumb` is set."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return click.style(text, fg=colour, bold=bold or None, dim=dim or None)


def echo(text: str = "", *, err: bool = False, end: str = "\n") -> None:
    """Print a progress message, through the live view if one is shown."""
    with output_lock:
        writer = _live_writer or write
        writer(text + end, err)


def write(text: str, err: bool) -> None:
    """Write the text and ignore errors, so that a closed terminal or pipe does not end a run."""
    try:
        click.echo(text, nl=False, err=err)
    except OSError:
        with suppress(OSError):  # otherwise Python would fail to flush the stream again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream(err).fileno())


def set_live_writer(writer: Writer | None) -> None:
    """Send all that `echo` prints to a live view, so that no message garbles the view."""
    global _live_writer
    _live_writer = writer


def warn(text: str) -> None:
    echo(f"{styled('warning:', 'yellow')} {safe(text)}", err=True)


def error(text: str) -> None:
    echo(f"{styled('error:', 'red', bold=True)} {safe(text)}", err=True)


def print_json(document: object) -> None:
    """Print one JSON document. A dataclass is printed as an object of its fields."""
    click.echo(json.dumps(document, indent=2, default=vars))


def fields(pairs: Sequence[tuple[str, str | None]]) -> str:
    """Format labelled values, one below the other. Empty values are left out."""
    lines = []
    for label, value in pairs:
        if value:
            text = safe(value).replace("\n", "\n" + " " * FIELD_INDENT)
            lines.append(f"  {styled(f'{label:<9}', dim=True)} {text}")
    return "\n".join(lines)


def stream(err: bool) -> TextIO:
    return sys.stderr if err else sys.stdout


def is_terminal(*, err: bool = False) -> bool:
    """Return whether stdout, or stderr, is a terminal that can move its cursor."""
    output = stream(err)
    return bool(output and output.isatty()) and os.environ.get("TERM") not in ("dumb", "unknown")


def is_stdout_closed() -> bool:
    """Return whether the reader has gone, as after `| head`.

    A failed write would show that too, but the next change may be hours away.
    """
    poll = select.poll()
    poll.register(sys.stdout, 0)
    return any(event & (select.POLLERR | select.POLLHUP) for _, event in poll.poll(0))


def is_background_job(*, err: bool = False) -> bool:
    """Return whether another job has the terminal, as after Ctrl-Z and `bg`."""
    try:
        return os.tcgetpgrp(stream(err).fileno()) != os.getpgrp()
    except OSError:  # it is not this process's controlling terminal
        return False
