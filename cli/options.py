"""What the commands that drive a run have in common: their options and their ending."""

import math
import sys
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import click

from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.common.text import parse_duration
from loopd.storage import clock

Function = Callable[..., Any]
_A_CENTURY = 100 * 365 * 86400


def combined(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def _dollars(text: str) -> float:
    if not 0 < (amount := float(text.removeprefix("$"))) < math.inf:
        raise ValueError(f"{text} is not an amount above 0")
    return amount


# Each of these is a field of `settings.Flags`.
overrides = combined(
    click.option("-e", "--engine", metavar="NAME", help="The default engine."),
    click.option("-m", "--model", metavar="NAME", help="The default engine's model."),
    click.option("--effort", metavar="LEVEL", help="The default engine's effort."),
    click.option(
        "--max-rounds", type=click.IntRange(1), metavar="N", help="Rounds for each scope."
    ),
    click.option("--budget-usd", type=float, metavar="USD", help="Dollars in all."),
    click.option("--budget-tokens", type=click.IntRange(1), metavar="N", help="Tokens in all."),
    click.option("--budget-time", metavar="TIME", help="Working time in all, such as 2h."),
)
max_scopes = click.option(
    "--max-scopes", type=click.IntRange(1), metavar="N", help="Turns of a recurring scope in all."
)
# Where a new run works, and under which name.
setting = combined(
    click.option("-n", "--name", help="The run's name, if not one made from the task."),
    click.option(
        "--repo", default=".", metavar="PATH", help="The repository; `run` also takes a git URL."
    ),
    click.option(
        "--config", type=Path, metavar="FILE", help="In place of the repository's loopd.toml."
    ),
)
JOBS = click.IntRange(1, 10_000)
queue = click.option("--queue", is_flag=True, help="Leave it to `loopd serve`, and exit.")
batch_limits = combined(
    click.option("--repo", metavar="PATH|URL", help="The repository of tasks that name none."),
    click.option("--jobs", type=JOBS, metavar="N", help="Runs of the batch at once."),
    click.option("--until", metavar="HH:MM", help="Start no step after this time."),
    click.option("--budget-usd", type=_dollars, metavar="USD", help="Dollars for the whole batch."),
)
dry_run = click.option(
    "--dry-run", is_flag=True, help="Print the pipeline and prompts; create nothing."
)
manner = combined(
    click.option("-y", "--yes", is_flag=True, help="Do not ask before each phase."),
    click.option("--no-wait", is_flag=True, help="At a usage limit, exit rather than sleep."),
    click.option("-q", "--quiet", is_flag=True, help="Print only the transitions."),
    screen.json_option,
)


def ago(text: str, flag: str) -> str:
    """The stored form of the time that lies so far back."""
    try:
        return clock.stamp(clock.now() - timedelta(seconds=min(parse_duration(text), _A_CENTURY)))
    except ValueError:
        raise InputError(f"{flag} takes a time such as 90m, 12h or 7d, not {text!r}.") from None


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def require_terminal() -> None:
    if not has_terminal():
        raise InputError(
            "loopd asks before each phase, and there is no terminal to ask on. "
            "Add -y to run unattended."
        )
