"""What the commands that drive a run have in common: their options and their ending."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from loopd.cli import screen
from loopd.statemachine.errors import InputError

Function = Callable[..., Any]


def combined(*options: Callable[[Function], Function]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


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
    click.option("--repo", default=".", metavar="PATH", help="The repository, if not this one."),
    click.option(
        "--config", type=Path, metavar="FILE", help="In place of the repository's loopd.toml."
    ),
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


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def require_terminal() -> None:
    if not has_terminal():
        raise InputError(
            "loopd asks before each phase, and there is no terminal to ask on. "
            "Add -y to run unattended."
        )
