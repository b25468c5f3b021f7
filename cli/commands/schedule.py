"""`loopd schedule`."""

import json
import os
import re
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import click

from loopd.cli import options
from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.common.text import count, dollars, one_line
from loopd.config import engine_flags
from loopd.config.loader import Flags
from loopd.queries import wait_reasons
from loopd.scheduler.batches import integrations, issues, parse, submit
from loopd.scheduler.schedules import cron
from loopd.scheduler.schedules.trigger import check_batch, flags_of, next_times, trigger_now
from loopd.statemachine.records import storable
from loopd.storage import batches, clock, schedules
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.schedules import Schedule, Trigger

_TIME_FORMAT = "%a %Y-%m-%d %H:%M %Z"


@dataclass(frozen=True)
class ScheduleView:
    """A schedule with its next times and past triggers. The fields are the keys of its JSON."""

    name: str
    cron: str
    tz: str
    path: str
    repo: str
    until: str | None
    budget_usd: float | None
    jobs: int | None
    engines: engine_flags.Entries
    paused: bool
    host: str
    next: list[str]
    firings: list[Trigger]
    integrate: bool
    issues: str | None
    """The label of the issues that it takes. Its path is then empty."""


@click.group()
def schedule() -> None:
    """Run a batch at set times. `loopd serve` triggers the schedules.

    \b
    Examples:
      loopd schedule add nightly --cron "0 22 * * 1-5" --batch tasks/ --until 07:00
      loopd schedule add tracker --cron @hourly --issues loopd
      loopd schedule list
    """


@schedule.command()
@click.argument("name")
@click.option("--cron", "expression", required=True, metavar="EXPR", help="Five fields, or @daily.")
@click.option("--batch", "path", type=Path, metavar="PATH", help="What to run.")
@options.issues
@click.option("--tz", metavar="ZONE", help="Such as Europe/Paris. The default is this machine's.")
@options.batch_limits
@options.engines
@options.integrate
@screen.json_option
def add(
    name: str,
    expression: str,
    path: Path | None,
    label: str | None,
    tz: str | None,
    repo: str | None,
    jobs: int | None,
    until: str | None,
    budget_usd: float | None,
    integrate: bool,
    as_json: bool,
    **engines: tuple[str, ...],
) -> None:
    """Add a schedule. Its batch is checked now, and read again at each trigger."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError("a schedule's name is one word of letters, digits, ., - and _.")
    if path == parse.STDIN:
        raise InputError("a schedule reads its tasks at each trigger. Give a file, and not stdin.")
    zone = cron.zone(tz)
    batch = replace(issues.batch_of(path, label, "--batch PATH"), budget_usd=budget_usd)
    cron.Cron(expression, zone)  # raises if the expression is invalid
    home = Home()
    new = Schedule(
        name=name,
        cron=" ".join(expression.split()),
        tz=zone.key,
        # Not resolved, since a symlink may point elsewhere each night.
        path=storable(os.path.abspath(path.expanduser())) if path else "",  # noqa: PTH100
        repo=submit.default_repo(Path(batch.path), repo),
        until=None if until is None else f"{cron.time_of_day(until, '--until'):%H:%M}",
        budget_usd=budget_usd,
        jobs=jobs,
        paused=False,
        settled=clock.stamp(),
        host=home.host,
        flags=json.dumps(Flags.parse(**engines).given()),
        integrate=integrate,
        issues=label,
    )
    database = Database(home)
    with database.reading() as connection:
        earlier = batches.tasks_run_by(connection, name)
    checked = check_batch(home, new, batch, earlier)
    if integrate:  # raises if one could not be made
        checked.integrating(home, integrations.members_of(home, checked.drafts), flags_of(new))
    for warning in checked.warnings:
        screen.warn(warning)
    schedules.add(database, new)
    _print_schedules(database, [new], as_json, single=True)


@schedule.command("list")
@click.argument("name", required=False)
@click.option(
    "--limit", type=click.IntRange(1, 10**9), default=5, metavar="N", help="Past triggers to show."
)
@screen.json_option
def list_(name: str | None, limit: int, as_json: bool) -> None:
    """Show the schedules, with their next times and the outcomes of their last triggers."""
    database = Database(Home())
    found = schedules.every(database) if name is None else [schedules.find(database, name)]
    if not found and not as_json:
        click.echo("No schedules yet. See `loopd schedule add --help`.")
    _print_schedules(database, found, as_json, single=False, limit=limit)


@schedule.command("next")
@click.argument("name")
@click.option(
    "--count",
    "number",
    type=click.IntRange(1, 10_000),
    default=3,
    metavar="N",
    help="How many times to print.",
)
@click.option("--after", metavar="TIME", help="ISO 8601; without an offset, in its time zone.")
@screen.json_option
def next_(name: str, number: int, after: str | None, as_json: bool) -> None:
    """Print the next times at which a schedule triggers."""
    found = schedules.find(Database(Home()), name)
    times = next_times(found, clock.now() if after is None else _parse_time(after, found), number)
    if as_json:
        screen.print_json([time.isoformat() for time in times])
    else:
        click.echo("\n".join(f"{time:{_TIME_FORMAT}}" for time in times))


@schedule.command()
@click.argument("name")
@screen.json_option
def pause(name: str, as_json: bool) -> None:
    """Stop triggering a schedule until it is resumed. Runs that it has queued continue."""
    _set_paused(name, True, as_json)


@schedule.command()
@click.argument("name")
@screen.json_option
def resume(name: str, as_json: bool) -> None:
    """Resume a paused schedule, from its next time."""
    _set_paused(name, False, as_json)


@schedule.command()
@click.argument("name")
@screen.json_option
def trigger(name: str, as_json: bool) -> None:
    """Trigger a schedule now. The runs are queued for the daemon."""
    database = Database(Home())
    result = trigger_now(database, schedules.find(database, name))
    if result.outcome == "failed":
        raise InputError(result.detail)
    if as_json:
        screen.print_json(result)
    else:
        hint = f"\nnext: loopd status --batch {result.batch}" if result.batch else ""
        click.echo(screen.safe(f"{name} {result.outcome}: {result.detail}{hint}"))
    _warn_if_no_daemon(database)


@schedule.command()
@click.argument("name")
@screen.json_option
def remove(name: str, as_json: bool) -> None:
    """Remove a schedule. Its runs stay, and those that are queued continue."""
    database = Database(Home())
    removed = _view(database, schedules.find(database, name), 5)
    schedules.remove(database, name)
    if as_json:
        screen.print_json(replace(removed, next=[]))
    else:
        click.echo(f"{name} is removed.")


def _set_paused(name: str, paused: bool, as_json: bool) -> None:
    database = Database(Home())
    schedules.set_paused(database, schedules.find(database, name).name, paused)
    _print_schedules(database, [schedules.find(database, name)], as_json, single=True)


def _parse_time(text: str, schedule: Schedule) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = datetime.min
    if not 1970 <= moment.year < 9000:
        raise InputError(f"--after takes a time such as 2030-03-09T22:00-05:00, not {text!r}.")
    return moment if moment.tzinfo else moment.replace(tzinfo=cron.zone(schedule.tz))


def _view(database: Database, schedule: Schedule, limit: int) -> ScheduleView:
    times = [] if schedule.paused else next_times(schedule, clock.now(), 3)
    triggers = schedules.history(database, schedule.name, limit=limit)
    return ScheduleView(
        name=schedule.name,
        cron=schedule.cron,
        tz=schedule.tz,
        path=schedule.path,
        repo=schedule.repo,
        until=schedule.until,
        budget_usd=schedule.budget_usd,
        jobs=schedule.jobs,
        engines=flags_of(schedule).engine_entries(),
        paused=schedule.paused,
        host=schedule.host,
        next=[time.isoformat() for time in times],
        firings=triggers,
        integrate=schedule.integrate,
        issues=schedule.issues,
    )


def _print_schedules(
    database: Database, found: list[Schedule], as_json: bool, *, single: bool, limit: int = 5
) -> None:
    views = [_view(database, schedule, limit) for schedule in found]
    if as_json:
        screen.print_json(views[0] if single else views)
    elif views:
        click.echo("\n\n".join(map(_format_schedule, views)))
    _warn_if_no_daemon(database)


def _format_schedule(view: ScheduleView) -> str:
    def local(stamp: str) -> str:
        return f"{datetime.fromisoformat(stamp).astimezone(cron.zone(view.tz)):{_TIME_FORMAT}}"

    past = []
    for trigger in view.firings:
        batch = f" batch {trigger.batch}" if trigger.batch else ""
        detail = one_line(trigger.detail, 400)
        past.append(f"{local(trigger.slot)}  {trigger.outcome}{batch}: {detail}")
    fields = [
        ("batch", view.path),
        ("issues", view.issues and f"labelled {view.issues}, in {view.repo}"),
        ("until", view.until),
        ("budget", f"{dollars(view.budget_usd)} for each trigger" if view.budget_usd else None),
        ("jobs", f"{count(view.jobs, 'run')} at once" if view.jobs else None),
        ("engines", " ".join(map(str, engine_flags.each(view.engines)))),
        ("integrate", "the done runs, at the end of each batch" if view.integrate else None),
        ("next", "\n".join(map(local, view.next))),
        ("past", "\n".join(past)),
    ]
    heading = f"{view.name}: {view.cron} in {view.tz}"
    if view.paused:
        heading += ", paused"
    return f"{screen.styled(heading, bold=True)}\n{screen.fields(fields)}"


def _warn_if_no_daemon(database: Database) -> None:
    warning = wait_reasons.missing_daemon(database.home)
    if warning:
        screen.warn(warning)
