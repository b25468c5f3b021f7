"""`loopd history`."""

import csv
import sys
from datetime import datetime

import click

from loopd.cli import completion
from loopd.cli.terminal import screen
from loopd.cli.terminal.event_text import describe_event
from loopd.cli.terminal.tables import TableRow, format_table
from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.queries.entry_json import COLUMNS, columns
from loopd.queries.history import documents
from loopd.storage import chain, run_queries
from loopd.storage.chain import JournalRow
from loopd.storage.database import Database
from loopd.storage.home import Home


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("--commit", metavar="SHA", help="Find and summarize the run that made a commit.")
@click.option(
    "--repo", default=".", metavar="PATH", help="The commit's repository, if not this one."
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="The default is a table.",
)
@screen.json_option
def history(
    run: str | None, commit: str | None, repo: str, output_format: str, as_json: bool
) -> None:
    """Show a run's journal: every transition, with its time, its actor and its evidence.

    \b
    Examples:
      loopd history k3v9x2qa
      loopd history request-tracing --format csv > audit.csv
      loopd history --commit 4f1c2ab
    """
    home = Home()
    if commit is not None and run is None and output_format != "csv":
        from loopd.cli.terminal import provenance

        provenance.print_provenance(home, repo, commit, as_json=as_json or output_format == "json")
        return
    if run is None or commit is not None:
        raise InputError("name one run, or give --commit SHA, which has no CSV form.")
    run_id = run_queries.find(home, run).id
    with Database(home).reading() as connection:
        rows = chain.read_rows(connection, run_id)
    if as_json or output_format == "json":
        screen.print_json(list(documents(rows)))
    elif output_format == "csv":
        writer = csv.writer(sys.stdout)
        writer.writerow(COLUMNS)
        writer.writerows(map(_csv_cell, columns(row._asdict()).values()) for row in rows)
    else:
        click.echo(_format_journal(rows))


def _csv_cell(value: object) -> object:
    """Quote a value that starts like a formula, because a spreadsheet would run it."""
    return f"'{value}" if str(value).startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _format_journal(rows: list[JournalRow]) -> str:
    titles = ["SEQ", "TIME", "EVENT", "STATE", "ACTOR"]
    table_rows = [_table_row(row) for row in rows]
    return format_table(titles, table_rows, max_widths={"ACTOR": 24}, note_indent=17)


def _table_row(row: JournalRow) -> TableRow:
    day, _, time = _local_time(row.at).partition(" ")
    state = row.to_state
    if row.from_state != row.to_state:
        state = f"{row.from_state} → {row.to_state}"
    # The column is too narrow for what has happened on a forge.
    actor, cause = row.actor.split(": ", 1) if row.actor.startswith("forge: ") else (row.actor, "")
    cells = [str(row.seq), time, row.event, state, actor]
    note = "; ".join(filter(None, (cause, _note(row))))
    return TableRow(
        [screen.safe(cell) for cell in cells],
        notes=[screen.safe(one_line(note, 400))],
        heading=screen.styled(screen.safe(day), dim=True),
    )


def _note(row: JournalRow) -> str:
    try:
        note = describe_event(row.entry().event)
    except (KeyError, ValueError):
        return "(unreadable: run `loopd verify`)"
    is_only_step_number = row.event == "step_started" and "," not in note
    return "" if is_only_step_number else note


def _local_time(stamp: str) -> str:
    try:
        return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"
    except ValueError:
        return stamp
