"""`loopd batch`."""

import sys
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NoReturn

import click

from loopd.cli import options
from loopd.cli.terminal import final_output, foreground_batch, screen
from loopd.cli.terminal.foreground_run import member_names
from loopd.cli.terminal.tables import TableRow, format_table
from loopd.common.errors import InputError
from loopd.common.text import count, dollars, listing
from loopd.config.loader import Flags
from loopd.config.pipelines import engine_phases
from loopd.runner.base import engine_choice
from loopd.runner.operations import issue_sync
from loopd.runner.operations.drafts import RunDraft
from loopd.scheduler.batches import integrations, issues, parse, submit
from loopd.scheduler.batches.submit import CheckedBatch
from loopd.scheduler.schedules import cron
from loopd.statemachine.kinds import Product
from loopd.storage import clock
from loopd.storage.batches import Batch
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import WorkTaken, user


@dataclass(frozen=True)
class TaskPreview:
    """A task in a dry run. The fields are the keys of its JSON."""

    name: str
    repo: str
    priority: int
    after: str | None
    engines: list[str]
    phases: list[str]
    unchecked: list[str]
    after_all: list[str]
    product: Product
    members: list[str]
    """For an integration, the names of the tasks that it merges."""


@click.command()
@click.argument("path", type=Path, required=False)
@options.issues
@options.batch_limits
@options.engines
@click.option("--at", metavar="HH:MM", help="Start nothing before this time.")
@options.integrate
@options.queue
@click.option("--dry-run", is_flag=True, help="Check the batch and list it; create nothing.")
@options.interaction
def batch(
    path: Path | None,
    label: str | None,
    repo: str | None,
    jobs: int | None,
    until: str | None,
    budget_usd: float | None,
    at: str | None,
    integrate: bool,
    queue: bool,
    dry_run: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **engines: tuple[str, ...],
) -> None:
    """Run a folder of Markdown tasks, a batch file or labelled issues, unattended.

    A batch file is TOML, JSON or JSON lines, and `-` reads JSON from stdin. Every task is checked
    before any is queued. Exits with 0 when every run is done, and otherwise with 3. Ctrl-C pauses
    the batch, and `loopd resume --batch ID` continues it.

    \b
    Examples:
      loopd batch tasks/ --dry-run
      loopd batch tasks/ --jobs 4 --until 07:00 --budget-usd 40
      loopd batch tasks/ --until 07:00 --integrate
      loopd batch tasks/ --engine reviewer=codex
      loopd batch --issues loopd
      loopd batch night.toml --queue --at 23:00
      loopd batch - --queue < tasks.jsonl
    """
    home = Home()
    opens_at, closes_at = _window(at, until)
    new_batch = replace(
        issues.batch_of(path, label, "a PATH"),
        jobs=jobs,
        budget_usd=budget_usd,
        opens_at=opens_at,
        closes_at=closes_at,
    )
    repo = submit.default_repo(Path(new_batch.path), repo)
    check = partial(
        _check, home, new_batch, repo, Flags.parse(**engines), label, integrate, as_json
    )
    checked = check()
    if dry_run:
        _print_dry_run(checked, as_json)
    database = Database(home)
    with nullcontext() if queue else foreground_batch.lock_batch(home, new_batch.id):
        while True:
            try:
                with database.writing() as connection:
                    ids = checked.enqueue(connection, user())
                break
            except WorkTaken:  # by another command, since the check
                checked = check()
        screen.echo(_header(checked, f"batch {new_batch.id}"), err=as_json)
        if queue:
            final_output.finish_queued(home, ids, as_json=as_json, single=False)
        issue_sync.update_comments(home, ids if label else [], screen.warn)
        foreground_batch.run_batch(
            database, new_batch.id, quiet=quiet, as_json=as_json, no_wait=no_wait
        )


def _check(
    home: Home,
    batch: Batch,
    repo: str,
    flags: Flags,
    label: str | None,
    integrate: bool,
    as_json: bool,
) -> CheckedBatch:
    """Check the batch, and print its warnings. End the command if there is nothing to run."""
    if label:
        checked = issues.check(home, batch, repo, flags, label)
    else:
        checked = submit.check(home, batch, repo, flags)
    if integrate:
        checked = checked.integrating(home, integrations.members_of(home, checked.drafts), flags)
    for warning in checked.warnings:
        screen.warn(warning)
    _print_skipped(checked.skipped)
    if checked.drafts:
        return checked
    if not label:
        raise InputError(
            f"{'stdin' if Path(batch.path) == parse.STDIN else batch.path} has no tasks to run. "
            "A folder has one .md file for each task, and a batch "
            "file one [[task]] table or one JSON object."
        )
    # That is no error, since the same command is given again and again.
    screen.echo(screen.safe(f"No open issue with the label {label} needs a run."), err=as_json)
    if as_json:
        screen.print_json([])
    sys.exit(0)


def _print_skipped(skipped: dict[str, str]) -> None:
    """Print one line for each reason, since a tracker's folder has hundreds of finished tasks."""
    by_reason = defaultdict(list)
    for name, reason in skipped.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        line = f"{names[0]} is skipped: {reason}."
        if len(names) > 1:
            line = f"{len(names):,} tasks are skipped, each because {reason}: {listing(names)}."
        screen.echo(screen.safe(line), err=True)


def _window(at: str | None, until: str | None) -> tuple[str | None, str | None]:
    """Return when the batch opens and closes, each at the next occurrence of its time of day."""
    start = clock.now()
    if at is not None:
        start = cron.next_at(cron.time_of_day(at, "--at"), start)
    end = None if until is None else cron.next_at(cron.time_of_day(until, "--until"), start)
    return (clock.stamp(start) if at else None), (clock.stamp(end) if end else None)


def _header(checked: CheckedBatch, title: str) -> str:
    batch = checked.batch
    fields = [
        ("starts", batch.opens_at and clock.local(batch.opens_at)),
        ("until", batch.closes_at and clock.local(batch.closes_at)),
        ("budget", dollars(batch.budget_usd) if batch.budget_usd else None),
        ("jobs", str(batch.jobs or "")),
        ("then", "\n".join(map(_describe_integration, checked.integrations))),
        (
            "chosen",
            "\n".join(dict.fromkeys(note for draft in checked.drafts for note in draft.notes)),
        ),
    ]
    heading = f"{title} {screen.safe(batch.name)}: {count(len(checked.drafts), 'task')}"
    return f"{screen.styled(heading, bold=True)}\n{screen.fields(fields)}".rstrip()


def _describe_integration(draft: RunDraft) -> str:
    tasks = count(len(member_names(draft.event)), "task")
    return f"{draft.event.name} merges {tasks} onto {draft.event.base_branch}"


def _print_dry_run(checked: CheckedBatch, as_json: bool) -> NoReturn:
    tasks = _preview_tasks(checked)
    screen.echo(f"A dry run: nothing is created.\n{_header(checked, 'batch')}", err=as_json)
    if as_json:
        screen.print_json(tasks)
    else:
        titles = ["NAME", "PRIORITY", "AFTER", "ENGINES", "UNCHECKED", "REPO"]
        click.echo(format_table(titles, [_table_row(task) for task in tasks]))
    sys.exit(0)


def _preview_tasks(checked: CheckedBatch) -> list[TaskPreview]:
    names = {draft.event.id: draft.event.name for draft in checked.drafts}
    tasks = []
    for draft in (*checked.drafts, *checked.integrations):
        created = draft.event
        if not created.queue_entry:
            continue
        parents = [names[id] for id in created.queue_entry.parents]
        task = TaskPreview(
            name=created.name,
            repo=created.repo,
            priority=created.queue_entry.priority,
            after=next(iter(parents), None),
            engines=_engines(draft),
            phases=list(created.pipeline.names()),
            unchecked=list(created.pipeline.unchecked),
            after_all=parents,
            product=created.pipeline.product,
            members=member_names(created),
        )
        tasks.append(task)
    return tasks


def _engines(draft: RunDraft) -> list[str]:
    phases = engine_phases(draft.event.pipeline)
    selections = (
        engine_choice.first_choice(draft.inputs.config, phase, here=False) for phase in phases
    )
    return list(dict.fromkeys(selection.name for selection in selections))


def _table_row(task: TaskPreview) -> TableRow:
    cells = [
        task.name,
        str(task.priority or ""),
        listing(task.after_all or task.members),
        ", ".join(task.engines),
        ", ".join(task.unchecked),
        task.repo,
    ]
    return TableRow([screen.safe(cell) for cell in cells])
