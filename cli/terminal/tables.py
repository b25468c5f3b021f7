"""Formats tables: fitted to the terminal by Rich, or with one whole line per row for a pipe."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import click

from loopd.cli.terminal import screen

# Rich needs about a millisecond per row, which is too slow for a very long list.
MAX_FITTED_ROWS = 500


@dataclass(frozen=True)
class TableRow:
    """One row. Its texts may be styled, and must have been through `screen.safe`."""

    cells: Sequence[str]
    notes: Sequence[str] = ()
    """Dimmed lines below the row."""
    command: str | None = None
    """A last dimmed line. It is never wrapped, so that it can be copied."""
    heading: str | None = None
    """The row's group. It gets a line above the row if the previous row's group differs."""


def format_table(
    titles: Sequence[str],
    rows: Sequence[TableRow],
    *,
    max_widths: Mapping[str, int] | None = None,
    note_indent: int = 2,
) -> str:
    """Return a table for stdout.

    On a terminal, notes are wrapped, and the columns in `max_widths` are truncated to that width,
    or further if the table would not fit. In a pipe nothing is, so that `grep` finds it.
    """
    cells = [[_on_one_line(cell) for cell in row.cells] for row in rows]
    notes = [row.notes for row in rows]
    if screen.is_terminal() and len(rows) <= MAX_FITTED_ROWS:
        from loopd.cli.terminal import rich_text  # slow to load

        console = rich_text.new_console()
        header, *lines = rich_text.table_lines(console, titles, cells, max_widths or {})
        notes = [rich_text.wrap(console, row.notes, note_indent) for row in rows]
    else:
        header, *lines = _plain_lines([titles, *cells])

    output = [screen.styled(header, bold=True)]
    heading = None
    for row, line, row_notes in zip(rows, lines, notes, strict=True):
        if row.heading and row.heading != heading:
            heading = row.heading
            output.append(heading)
        output.append(line)
        for note in filter(None, (*row_notes, row.command)):
            output.append(screen.styled(" " * note_indent + note, dim=True))
    return "\n".join(output)


def _on_one_line(cell: str) -> str:
    return " ".join(cell.expandtabs(1).splitlines())


def _plain_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the columns without Rich, which `status` must not load for a pipe."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = [
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ]
        lines.append("  ".join(padded).rstrip())
    return lines


def _width(cell: str) -> int:
    characters = [char for char in click.unstyle(cell) if not unicodedata.combining(char)]
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in characters)
