"""Fits text to a terminal with Rich. Import it only once a terminal needs it.

Rich is only ever given `Text` objects, so users' text is never parsed as markup or emoji codes.
"""

import os
from collections.abc import Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_COLUMN_GAP = 2
_MIN_TRUNCATED_WIDTH = 8
_MIN_WRAP_WIDTH = 20


def new_console(width: int | None = None) -> Console:
    """Return a console for a stream that `screen.is_terminal` has accepted."""
    return Console(
        width=width,
        force_terminal=True,
        force_interactive=True,
        color_system=None if os.environ.get("NO_COLOR") else "standard",
        markup=False,
        emoji=False,
        highlight=False,
    )


def truncated(line: str, width: int) -> Text:
    """Return a styled string as one line of at most that width."""
    text = Text.from_ansi(" ".join(line.expandtabs(1).splitlines()), no_wrap=True)
    text.truncate(max(width, 1), overflow="ellipsis")
    return text


def to_ansi(console: Console, text: Text) -> str:
    """Return a line as a string with ANSI styles."""
    with console.capture() as capture:
        console.print(text, end="", soft_wrap=True)
    return capture.get()


def wrap(console: Console, paragraphs: Sequence[str], indent: int) -> list[str]:
    """Wrap unstyled paragraphs to the width that the indent leaves."""
    width = max(console.width - indent, _MIN_WRAP_WIDTH)
    lines = []
    for paragraph in paragraphs:
        lines += [line.plain.rstrip() for line in Text(paragraph).wrap(console, width)]
    return lines


def table_lines(
    console: Console,
    titles: Sequence[str],
    rows: Sequence[Sequence[str]],
    max_widths: Mapping[str, int],
) -> list[str]:
    """Return a table's header, then one line per row.

    Only the columns in `max_widths` are truncated. If the others alone are too wide, the lines are
    too, because a truncated id or path would be useless.
    """
    cells = [[Text.from_ansi(cell, no_wrap=True) for cell in row] for row in rows]
    table = Table(box=None, padding=(0, _COLUMN_GAP, 0, 0), pad_edge=False, header_style="")
    min_width = _COLUMN_GAP * (len(titles) - 1)
    for index, title in enumerate(titles):
        width = max([cell_len(title), *(row[index].cell_len for row in cells)])
        can_shrink = title in max_widths and width > _MIN_TRUNCATED_WIDTH
        if can_shrink:
            table.add_column(Text(title, no_wrap=True), max_width=max_widths[title])
            min_width += _MIN_TRUNCATED_WIDTH
        else:
            table.add_column(Text(title), no_wrap=True)
            min_width += width
    for row in cells:
        table.add_row(*row)

    options = console.options.update_width(max(console.width, min_width))
    lines = []
    for segments in console.render_lines(table, options, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        lines.append(to_ansi(console, line))
    return lines
