"""`status --watch`: a table that refreshes itself, or in a pipe one line for each change."""

import time
from collections.abc import Callable
from contextlib import suppress

import click

from loopd.cli.terminal import formatting, screen
from loopd.common.errors import DatabaseUnavailable
from loopd.queries import wait_reasons
from loopd.queries.live import LiveRuns, LiveView
from loopd.statemachine import states
from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

REFRESH_SECONDS = 1
_STOPPED = (states.BLOCKED, states.PAUSED, *states.ENDED)

# Takes the runs and a warning.
Display = Callable[[list[LiveView], str | None], None]


def watch(home: Home, find: Callable[[], list[RunRow]], *, until_stopped: bool) -> None:
    """Show the runs until Ctrl-C, or with `until_stopped` until none can continue unattended."""
    with suppress(KeyboardInterrupt):
        if screen.is_terminal():
            from loopd.cli.terminal.watch_screen import WatchScreen  # it loads Rich

            with WatchScreen() as watch_screen:
                _poll(home, find, watch_screen.show, until_stopped)
        else:
            _poll(home, find, _ChangeLog().show, until_stopped)


def _poll(
    home: Home, find: Callable[[], list[RunRow]], display: Display, until_stopped: bool
) -> None:
    live_runs = LiveRuns(Database(home))
    runs: list[LiveView] = []
    while True:
        try:
            runs = sorted(live_runs.views(find()), key=_sort_key)
            display(runs, wait_reasons.missing_daemon(home))
        except DatabaseUnavailable as error:
            display(runs, str(error))
        all_stopped = runs and all(run.status in _STOPPED for run in runs)
        if (until_stopped and all_stopped) or screen.is_stdout_closed():
            return
        time.sleep(REFRESH_SECONDS)


def _sort_key(run: LiveView) -> tuple[int, int, str]:
    """Sort by status, and queued runs in the order in which they will start."""
    rank = formatting.STATUS_ORDER.index(run.status)
    if run.status == states.QUEUED:
        return rank, -run.priority, run.created_at
    return rank, 0, ""


class _ChangeLog:
    """Prints a line whenever a run's summary changes."""

    def __init__(self) -> None:
        self._warning: str | None = None
        self._summaries: dict[str, str] = {}

    def show(self, runs: list[LiveView], warning: str | None) -> None:
        if warning and warning != self._warning:
            screen.warn(warning)
        self._warning = warning
        for run in runs:
            summary = _summary(run)
            if summary != self._summaries.get(run.id):
                click.echo(f"{clock.now().astimezone():%H:%M:%S}  {run.id}  {summary}")
            self._summaries[run.id] = summary


def _summary(run: LiveView) -> str:
    parts = [run.name, run.status, formatting.position(run)]
    if run.cost_usd is not None:
        parts.append(run.cost.phrase)
    if run.wake_at:
        parts.append(f"until {clock.local(run.wake_at)}")
    parts.append(run.activity or formatting.pull_summary(run.pr, run.pr_note))
    return screen.safe("  ".join(filter(None, parts)))
