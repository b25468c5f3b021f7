"""Options that several commands share, and helpers for their values."""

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
_CENTURY_SECONDS = 100 * 365 * 86400


def combined(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """Return one decorator that applies several options, in the given order."""

    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def dollars(text: str) -> float:
    amount = float(text.removeprefix("$"))
    if not 0 < amount < math.inf:
        raise ValueError(f"{text} is not an amount above 0")
    return amount


def _for_each_role(*names: str, metavar: str, subject: str) -> Callable[[Function], Function]:
    text = f"{subject}, or that of a role or phase."
    return click.option(*names, metavar=f"[ROLE=]{metavar}", multiple=True, help=text)


engines = combined(
    _for_each_role("-e", "--engine", metavar="NAME", subject="The default engine"),
    _for_each_role("-m", "--model", metavar="NAME", subject="The default model"),
    _for_each_role("--effort", metavar="LEVEL", subject="The default effort"),
)
# Each of these is an argument of `loader.Flags.parse`.
overrides = combined(
    engines,
    click.option(
        "--max-rounds", type=click.IntRange(1), metavar="N", help="The most rounds for each scope."
    ),
    click.option(
        "--budget-usd", type=float, metavar="USD", help="The run's total budget in dollars."
    ),
    click.option(
        "--budget-tokens",
        type=click.IntRange(1),
        metavar="N",
        help="The run's total budget in tokens.",
    ),
    click.option("--budget-time", metavar="TIME", help="The run's total working time, such as 2h."),
)
max_scopes = click.option(
    "--max-scopes", type=click.IntRange(1), metavar="N", help="Total repeats of a recurring scope."
)
config = click.option(
    "--config", type=Path, metavar="FILE", help="Use this instead of the repo's loopd.toml."
)
# Where a new run works, and under which name.
run_setup = combined(
    click.option("-n", "--name", help="The run's name. The default is made from the task."),
    click.option(
        "--repo", default=".", metavar="PATH", help="The repository; `run` also takes a git URL."
    ),
    config,
)
JOBS = click.IntRange(1, 10_000)
queue = click.option("--queue", is_flag=True, help="Queue it for `loopd serve`, and exit.")
detach = click.option(
    "--detach", is_flag=True, help="Return at once, and go on unattended, with no daemon."
)
issues = click.option(
    "--issues", "label", metavar="LABEL", help="Run the open issues with this label."
)
batch_limits = combined(
    click.option("--repo", metavar="PATH|URL", help="The repository of tasks that name none."),
    click.option("--jobs", type=JOBS, metavar="N", help="How many runs to drive at once."),
    click.option("--until", metavar="HH:MM", help="Start no step after this time."),
    click.option("--budget-usd", type=dollars, metavar="USD", help="Dollars for the whole batch."),
)
integrate = click.option(
    "--integrate", is_flag=True, help="At the end, merge the done runs into one branch."
)
dry_run = click.option(
    "--dry-run", is_flag=True, help="Print the pipeline and prompts; create nothing."
)
no_wait = click.option("--no-wait", is_flag=True, help="At a usage limit, exit rather than sleep.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print only the transitions.")
interaction = combined(
    click.option("-y", "--yes", is_flag=True, help="Do not ask before each phase."),
    no_wait,
    quiet,
    screen.json_option,
)


def ago(text: str, flag: str) -> str:
    """Return the timestamp that lies this duration in the past."""
    try:
        return clock.stamp(
            clock.now() - timedelta(seconds=min(parse_duration(text), _CENTURY_SECONDS))
        )
    except ValueError:
        raise InputError(f"{flag} takes a time such as 90m, 12h or 7d, not {text!r}.") from None


def refuse_both(*, queue: bool, detach: bool) -> None:
    if queue and detach:
        raise InputError(
            "--queue leaves the work to `loopd serve`, and --detach needs no daemon. Give only one."
        )


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def require_terminal() -> None:
    if not has_terminal():
        raise InputError(
            "loopd asks before each phase, and there is no terminal to ask on. "
            "Add -y to run unattended."
        )
