"""Prints the result of a command that drives runs, and exits with the right code."""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from loopd.cli.terminal import run_summary, screen
from loopd.queries import branch_status, run_view, wait_reasons
from loopd.queries.run_view import RunView
from loopd.runner.operations import issue_sync
from loopd.runner.prompts import pull_request
from loopd.scheduler.notifications import delivery
from loopd.statemachine.states import REVIEW_JUDGE
from loopd.storage import chain, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home


def finish(
    home: Home, ids: Sequence[str], *, as_json: bool, single: bool = True, code: int = 0
) -> NoReturn:
    """Print the runs, send pending notifications, and exit.

    The exit code is `code`, or else the lowest code of the runs that did not succeed.
    """
    runs = print_runs(home, ids, as_json=as_json, single=single)
    if runs:
        delivery.deliver(Database(home), screen.warn)
    failure_codes = [run.exit_code for run in runs if run.exit_code]
    sys.exit(code or min(failure_codes, default=0))


def finish_queued(
    home: Home, ids: Sequence[str], *, as_json: bool, single: bool, code: int = 0
) -> NoReturn:
    """Print runs that were queued, warn if no daemon will take them, and exit."""
    print_runs(home, ids, as_json=as_json, single=single)
    warning = wait_reasons.missing_daemon(home)
    if warning:
        screen.warn(warning)
    sys.exit(code)


def finish_detached(
    home: Home, ids: Sequence[str], *, as_json: bool, single: bool, code: int = 0
) -> NoReturn:
    """Print runs that another process now drives, and exit."""
    print_runs(home, ids, as_json=as_json, single=single)
    sys.exit(code)


def print_runs(home: Home, ids: Sequence[str], *, as_json: bool, single: bool) -> list[RunView]:
    """Print one run in full, or several as a table, and return their views.

    Their issues are told the same, since there may be no daemon to do that.
    """
    rows = [run_queries.find(home, run_id) for run_id in ids]
    runs = [branch_status.detailed_view(home, rows[0])] if single else run_view.views(home, rows)
    runs.sort(key=lambda run: run.created_at, reverse=True)
    if single and runs[0].review:
        _print_review(home, runs[0], as_json)
    elif as_json:
        screen.print_json(runs[0] if single else runs)
    elif single:
        screen.echo(f"\n{run_summary.format_run(runs[0])}", err=runs[0].product == "review")
    elif runs:
        screen.echo(f"\n{run_summary.format_runs(runs)}")
    issue_sync.update_comments(home, [row.id for row in rows if row.issue_url], screen.warn)
    return runs


def _print_review(home: Home, view: RunView, as_json: bool) -> None:
    with Database(home).reading() as connection:
        run = chain.load(connection, view.id)
    verdict = run.progress.verdict(REVIEW_JUDGE)
    if as_json and verdict:
        screen.print_json(vars(view) | verdict.model_dump(exclude={"complete"}))
    else:
        screen.echo(err=True)
        click.echo(screen.safe(pull_request.review(run)), nl=False)
