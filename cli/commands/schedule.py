"""`loopd schedule`."""

import os
import re
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from loopd.cli import options
from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.common.text import count, dollars, one_line
from loopd.queries import wait_reasons
from loopd.scheduler.batches import submit
from loopd.scheduler.schedules import cron
from loopd.scheduler.schedules.trigger import next_times, trigger_now
from loopd.statemachine.records import storable
from loopd.storage import batches, clock, schedules
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.schedules import Schedule

_TIME = "%a %Y-%m-%d %H:%M %Z"


@click.group()
def schedule() -> None:
    """Run a batch at set times. `loopd serve` fires the schedules.

    \b
    Examples:
      loopd schedule add nightly --cron "0 22 * * 1-5" --batch tasks/ --until 07:00
      loopd schedule list
    """


@schedule.command()
@click.argument("name")
@click.option("--cron", "expression", required=True, metavar="EXPR", help="Five fields, or @daily.")
@click.option("--batch", "path", type=Path, required=True, metavar="PATH", help="What to run.")
@click.option("--tz", metavar="ZONE", help="Such as Europe/Paris. The default is this machine's.")
@options.batch_limits
@screen.json_option
def add(
    name: str,
    expression: str,
    path: Path,
    tz: str | None,
    repo: str | None,
    jobs: int | None,
    until: str | None,
    budget_usd: float | None,
    as_json: bool,
) -> None:
    """Add a schedule. Its batch is checked now, and read anew at each firing."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise InputError("a schedule's name is one word of letters, digits, ., - and _.")
    zone, batch = cron.zone(tz), replace(submit.new_batch(path), budget_usd=budget_usd)
    cron.Cron(expression, zone)
    new = Schedule(
        name=name,
        cron=" ".join(expression.split()),
        tz=zone.key,
        # Not resolved, since a link may point elsewhere each night.
        path=storable(os.path.abspath(path.expanduser())),  # noqa: PTH100
        repo=submit.default_repo(Path(batch.path), repo),
        until=None if until is None else f"{cron.time_of_day(until, '--until'):%H:%M}",
        budget_usd=budget_usd,
        jobs=jobs,
        paused=False,
        settled=clock.stamp(),
        host=(home := Home()).host,
    )
    database = Database(home)
    with database.reading() as connection:
        earlier = batches.tasks_run_by(connection, name)
    for warning in submit.check(database.home, batch, new.repo, earlier).warnings:
        screen.warn(warning)
    schedules.add(database, new)
    _show(database, [new], as_json, single=True)


@schedule.command("list")
@click.argument("name", required=False)
@click.option("--limit", type=click.IntRange(1, 10**9), default=5, metavar="N", help="Past slots.")
@screen.json_option
def list_(name: str | None, limit: int, as_json: bool) -> None:
    """Show the schedules, with their next times and what became of the last ones."""
    database = Database(Home())
    found = schedules.every(database) if name is None else [schedules.find(database, name)]
    if not found and not as_json:
        click.echo("No schedules yet. See `loopd schedule add --help`.")
    _show(database, found, as_json, single=False, limit=limit)


@schedule.command("next")
@click.argument("name")
@click.option(
    "--count", "number", type=click.IntRange(1, 10_000), default=3, metavar="N", help="How many."
)
@click.option("--after", metavar="TIME", help="ISO 8601; without an offset, in its time zone.")
@screen.json_option
def next_(name: str, number: int, after: str | None, as_json: bool) -> None:
    """Print the next times at which a schedule fires."""
    found = schedules.find(Database(Home()), name)
    times = next_times(found, clock.now() if after is None else _moment(after, found), number)
    if as_json:
        screen.print_json([time.isoformat() for time in times])
    else:
        click.echo("\n".join(f"{time:{_TIME}}" for time in times))


@schedule.command()
@click.argument("name")
@screen.json_option
def pause(name: str, as_json: bool) -> None:
    """Fire no more until it is resumed. Runs that it has queued go on."""
    _set_paused(name, True, as_json)


@schedule.command()
@click.argument("name")
@screen.json_option
def resume(name: str, as_json: bool) -> None:
    """Fire again, from the next time on."""
    _set_paused(name, False, as_json)


@schedule.command()
@click.argument("name")
@screen.json_option
def trigger(name: str, as_json: bool) -> None:
    """Fire it now. The runs are queued for the daemon."""
    database = Database(Home())
    fired = trigger_now(database, schedules.find(database, name))
    if fired.outcome == "failed":
        raise InputError(fired.detail)
    if as_json:
        screen.print_json(asdict(fired))
    else:
        look = f"\nnext: loopd status --batch {fired.batch}" if fired.batch else ""
        click.echo(screen.safe(f"{name} {fired.outcome}: {fired.detail}{look}"))
    _warn(database)


@schedule.command()
@click.argument("name")
@screen.json_option
def remove(name: str, as_json: bool) -> None:
    """Remove a schedule. Its runs stay, and those that are queued go on."""
    database = Database(Home())
    gone = _view(database, schedules.find(database, name), 5)
    schedules.remove(database, name)
    screen.print_json(gone | {"next": []}) if as_json else click.echo(f"{name} is removed.")


def _set_paused(name: str, paused: bool, as_json: bool) -> None:
    database = Database(Home())
    schedules.set_paused(database, schedules.find(database, name).name, paused)
    _show(database, [schedules.find(database, name)], as_json, single=True)


def _moment(text: str, of: Schedule) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = datetime.min
    if not 1970 <= moment.year < 9000:
        raise InputError(f"--after takes a time such as 2030-03-09T22:00-05:00, not {text!r}.")
    return moment if moment.tzinfo else moment.replace(tzinfo=cron.zone(of.tz))


def _view(database: Database, found: Schedule, limit: int) -> dict[str, Any]:
    times = [] if found.paused else next_times(found, clock.now(), 3)
    past = schedules.history(database, found.name, limit=limit)
    return {
        **{key: value for key, value in asdict(found).items() if key != "settled"},
        "next": [time.isoformat() for time in times],
        "firings": [asdict(one) for one in past],
    }


def _show(
    database: Database, found: list[Schedule], as_json: bool, *, single: bool, limit: int = 5
) -> None:
    views = [_view(database, one, limit) for one in found]
    if as_json:
        screen.print_json(views[0] if single else views)
    elif views:
        click.echo("\n\n".join(map(_described, views)))
    _warn(database)


def _described(view: dict[str, Any]) -> str:
    def local(stamp: str) -> str:
        return f"{datetime.fromisoformat(stamp).astimezone(cron.zone(view['tz'])):{_TIME}}"

    past = (
        f"{local(f['slot'])}  {f['outcome']}"
        + f" batch {f['batch']}" * bool(f["batch"])
        + f": {one_line(f['detail'], 400)}"
        for f in view["firings"]
    )
    facts = [
        ("batch", view["path"]),
        ("until", view["until"]),
        ("budget", view["budget_usd"] and f"{dollars(view['budget_usd'])} for each firing"),
        ("jobs", view["jobs"] and f"{count(view['jobs'], 'run')} at once"),
        ("next", "\n".join(map(local, view["next"]))),
        ("past", "\n".join(past)),
    ]
    heading = f"{view['name']}: {view['cron']} in {view['tz']}" + ", paused" * view["paused"]
    return f"{screen.styled(heading, bold=True)}\n{screen.fields(facts)}"


def _warn(database: Database) -> None:
    if warning := wait_reasons.missing_daemon(database.home):
        screen.warn(warning)
