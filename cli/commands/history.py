"""`loopd history`."""

import csv
import shutil
import sys
import textwrap
from datetime import datetime

import click

from loopd.cli import completion
from loopd.cli.terminal import screen
from loopd.cli.terminal.event_text import narrate
from loopd.common.errors import InputError
from loopd.common.text import one_line
from loopd.queries.history import COLUMNS, columns, documents
from loopd.storage import chain, run_queries
from loopd.storage.chain import JournalRow
from loopd.storage.database import Database
from loopd.storage.home import Home


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("--commit", metavar="SHA", help="Find the run behind a commit, and sum it up.")
@click.option("--repo", default=".", metavar="PATH", help="The commit's, if not this repository.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="The default is a table.",
)
@screen.json_option
def history(run: str | None, commit: str | None, repo: str, form: str, as_json: bool) -> None:
    """Show a run's journal: every transition, with its time, its actor and its evidence.

    \b
    Examples:
      loopd history k3v9x2qa
      loopd history request-tracing --format csv > audit.csv
      loopd history --commit 4f1c2ab
    """
    home = Home()
    if commit is not None and run is None and form != "csv":
        from loopd.cli.terminal import provenance

        provenance.show(home, repo, commit, as_json=as_json or form == "json")
        return
    if run is None or commit is not None:
        raise InputError("name one run, or give --commit SHA, which has no CSV form.")
    run_id = run_queries.find(home, run).id
    with Database(home).reading() as connection:
        links = chain.read_rows(connection, run_id)
    if as_json or form == "json":
        screen.print_json(list(documents(links)))
    elif form == "csv":
        writer = csv.writer(sys.stdout)
        writer.writerow(COLUMNS)
        writer.writerows(map(_cell, columns(link).values()) for link in links)
    else:
        click.echo("\n".join(_table(links)))


def _cell(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{value}" if str(value).startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _table(links: list[JournalRow]) -> list[str]:
    moments = [_local(link.at) for link in links]
    rows = [
        [
            str(link.seq),
            moment[11:],
            link.event,
            link.to_state
            if link.from_state == link.to_state
            else f"{link.from_state} → {link.to_state}",
            one_line(link.actor, 24),
        ]
        for link, moment in zip(links, moments, strict=True)
    ]
    header, *lines = screen.table(
        ["SEQ", "TIME", "EVENT", "STATE", "ACTOR"], [list(map(screen.safe, row)) for row in rows]
    )
    shown, day, width = [header], "", shutil.get_terminal_size((100, 24)).columns
    for link, moment, line in zip(links, moments, lines, strict=True):
        if moment[:10] != day:
            shown.append(screen.styled(day := moment[:10], dim=True))
        notes = textwrap.wrap(screen.safe(one_line(_note(link), 400)), max(width - 18, 20))
        shown += [line, *(screen.styled(f"{'':17}{note}", dim=True) for note in notes)]
    return shown


def _note(link: JournalRow) -> str:
    try:
        note = narrate(link.entry().event)
    except (KeyError, ValueError):
        return "(unreadable: run `loopd verify`)"
    return "" if link.event == "step_started" and "," not in note else note


def _local(stamp: str) -> str:
    try:
        return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}"
    except ValueError:
        return stamp
