"""`loopd batch`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import NoReturn

import click

from loopd.cli import options
from loopd.cli.terminal import final_output, foreground_batch, screen
from loopd.common.errors import InputError
from loopd.common.text import count, dollars
from loopd.config.pipelines import agent_phases
from loopd.runner.base import engine_choice
from loopd.runner.operations.create import RunDraft
from loopd.scheduler.batches import submit
from loopd.scheduler.batches.submit import CheckedBatch
from loopd.scheduler.schedules import cron
from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import user


@click.command()
@click.argument("path", type=Path)
@options.terms
@click.option("--at", metavar="HH:MM", help="Start nothing before this time.")
@options.queue
@click.option("--dry-run", is_flag=True, help="Check the batch and list it; create nothing.")
@options.manner
def batch(
    path: Path,
    repo: str | None,
    jobs: int | None,
    until: str | None,
    budget_usd: float | None,
    at: str | None,
    queue: bool,
    dry_run: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
) -> None:
    """Run a folder of Markdown tasks, or a batch file, unattended.

    All of it is checked before anything is queued. Exits with 0 when every run is done, and else
    with 3. Ctrl-C pauses the batch, and `loopd resume --batch ID` continues it.

    \b
    Examples:
      loopd batch tasks/ --dry-run
      loopd batch tasks/ --jobs 4 --until 07:00 --budget-usd 40
      loopd batch night.toml --queue --at 23:00
    """
    home, (opens_at, closes_at) = Home(), _window(at, until)
    terms = submit.new_batch(path)._replace(
        jobs=jobs, budget_usd=budget_usd, opens_at=opens_at, closes_at=closes_at
    )
    checked = submit.check(home, terms, submit.default_repo(Path(terms.path), repo))
    for warning in checked.warnings:
        screen.warn(warning)
    for name, why in checked.skipped.items():
        screen.say(screen.safe(f"{name} is skipped: {why}."), err=True)
    if not checked.drafts:
        raise InputError(
            f"{path} has no tasks to run. A folder holds one .md file for each task, and a batch "
            "file one [[task]] table."
        )
    if dry_run:
        _rehearse(checked, as_json)
    database = Database(home)
    with nullcontext() if queue else foreground_batch.attend(home, terms.id):
        with database.writing() as connection:
            ids = checked.enqueue(connection, user())
        screen.say(_header(checked, f"batch {terms.id}"), err=as_json)
        if queue:
            final_output.leave(home, ids, as_json=as_json, single=False)
        foreground_batch.run_batch(
            database, terms.id, quiet=quiet, as_json=as_json, no_wait=no_wait
        )


def _window(at: str | None, until: str | None) -> tuple[str | None, str | None]:
    """Each is the next time that the clock shows it."""
    start = clock.now()
    if at is not None:
        start = cron.next_at(cron.time_of_day(at, "--at"), start)
    end = None if until is None else cron.next_at(cron.time_of_day(until, "--until"), start)
    return (clock.stamp(start) if at else None), (clock.stamp(end) if end else None)


def _header(checked: CheckedBatch, title: str) -> str:
    batch = checked.batch
    facts = [
        ("starts", batch.opens_at and clock.local(batch.opens_at)),
        ("until", batch.closes_at and clock.local(batch.closes_at)),
        ("budget", dollars(batch.budget_usd) if batch.budget_usd else None),
        ("jobs", str(batch.jobs or "")),
        ("chosen", "\n".join(dict.fromkeys(n for draft in checked.drafts for n in draft.notes))),
    ]
    heading = f"{title} {screen.safe(batch.name)}: {count(len(checked.drafts), 'task')}"
    return f"{screen.styled(heading, bold=True)}\n{screen.fields(facts)}".rstrip()


def _rehearse(checked: CheckedBatch, as_json: bool) -> NoReturn:
    names = {draft.event.id: draft.event.name for draft in checked.drafts}
    tasks = [
        {
            "name": draft.event.name,
            "repo": draft.event.repo,
            "priority": queue_entry.priority,
            "after": names.get(queue_entry.after or ""),
            "engines": _engines(draft),
            "phases": draft.event.pipeline.names(),
            "unchecked": draft.event.pipeline.unchecked,
        }
        for draft in checked.drafts
        if (queue_entry := draft.event.queue_entry)
    ]
    screen.say(f"A dry run: nothing is created.\n{_header(checked, 'batch')}", err=as_json)
    if as_json:
        screen.print_json(tasks)
    else:
        keys = ("name", "priority", "after", "engines", "unchecked", "repo")
        rows = [[screen.safe(_cell(task[key])) for key in keys] for task in tasks]
        click.echo("\n".join(screen.table([key.upper() for key in keys], rows)))
    sys.exit(0)


def _engines(draft: RunDraft) -> list[str]:
    phases = agent_phases(draft.event.pipeline)
    cast = (engine_choice.first_choice(draft.inputs.config, phase, here=False) for phase in phases)
    return list(dict.fromkeys(selection.name for selection in cast))


def _cell(value: object) -> str:
    return ", ".join(value) if isinstance(value, list) else str(value or "")
