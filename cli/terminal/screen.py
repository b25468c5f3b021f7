"""Prints. Users' and agents' text stays text, and secrets are masked."""

import json
import os
import sys
import unicodedata
from collections.abc import Sequence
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
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


@cache
def _secrets() -> Secrets:
    return Secrets(os.environ)


def safe(text: str) -> str:
    return _secrets().mask(plain(text))


def styled(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return click.style(text, fg=colour, bold=bold or None, dim=dim or None)


def say(text: str = "", *, err: bool = False, end: str = "\n") -> None:
    """For progress. A closed terminal or pipe must not end the run that is being shown."""
    with suppress(OSError):
        try:
            click.echo(text + end, nl=False, err=err)
        except OSError:  # or Python would try to flush it again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())


def warn(text: str) -> None:
    say(f"{styled('warning:', 'yellow')} {safe(text)}", err=True)


def error(text: str) -> None:
    say(f"{styled('error:', 'red', bold=True)} {safe(text)}", err=True)


def print_json(document: object) -> None:
    """Print one JSON document. A view is printed as an object of its fields."""
    click.echo(json.dumps(document, indent=2, default=vars))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned columns. The last one is not padded, and may be long."""
    widths = [max(map(width, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = [cell + " " * (w - width(cell)) for cell, w in zip(cells, widths, strict=True)]
        return "  ".join(padded).rstrip()

    return [styled(line(header), bold=True), *map(line, rows)]


def fields(pairs: Sequence[tuple[str, str | None]]) -> str:
    """Labelled values, without those that are empty."""
    return "\n".join(
        f"  {styled(f'{label:<9}', dim=True)} " + safe(value).replace("\n", "\n" + " " * 12)
        for label, value in pairs
        if value
    )


def width(cell: str) -> int:
    letters = (c for c in click.unstyle(cell) if not unicodedata.combining(c))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in letters)


def fit(text: str, columns: int, *, pad: bool = False) -> str:
    """One line of at most that width."""
    text = " ".join(text[: columns * 4].expandtabs(1).splitlines())
    if width(text) > columns:
        text = text[:columns]
        while text and width(text) >= columns:
            text = text[:-1]
        text += "…"
    return text + " " * (columns - width(text)) * pad


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"
