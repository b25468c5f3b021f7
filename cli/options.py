"""What the commands that drive a run have in common: their options and their ending."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import click

from loopd.cli import screen, summary
from loopd.runner import views
from loopd.statemachine.errors import InputError
from loopd.storage import listing
from loopd.storage.home import Home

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
    click.option("--max-rounds", type=click.IntRange(1), metavar="N", help="Review rounds in all."),
    click.option("--budget-usd", type=float, metavar="USD", help="Dollars in all."),
    click.option("--budget-tokens", type=click.IntRange(1), metavar="N", help="Tokens in all."),
    click.option("--budget-time", metavar="TIME", help="Working time in all, such as 2h."),
)
manner = combined(
    click.option("-y", "--yes", is_flag=True, help="Do not ask before each phase."),
    click.option("--no-wait", is_flag=True, help="At a usage limit, exit rather than sleep."),
    click.option("-q", "--quiet", is_flag=True, help="Print only the transitions."),
    screen.json_option,
)


def require_terminal() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError(
            "loopd asks before each phase, and there is no terminal to ask on. "
            "Add -y to run unattended."
        )


def finish(
    home: Home, ids: Sequence[str], *, as_json: bool, single: bool = True, code: int = 0
) -> NoReturn:
    """Print the runs as they now stand, and exit with the code of the worst."""
    runs = [views.view(listing.find(home, run_id)) for run_id in ids]
    runs.sort(key=lambda run: run["created_at"], reverse=True)
    if as_json:
        screen.print_json(runs[0] if single else runs)
    elif runs:
        screen.say(f"\n{summary.one(runs[0]) if single else summary.many(runs)}")
    sys.exit(code or min(filter(None, (views.exit_code(run["status"]) for run in runs)), default=0))
