"""`status --watch`: a table that keeps itself current. In a pipe, a line for each change."""

import os
import select
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

from loopd.cli.terminal import formatting, screen
from loopd.common.errors import DatabaseUnavailable
from loopd.common.text import one_line
from loopd.queries import wait_reasons
from loopd.queries.live import LiveRuns, LiveView
from loopd.statemachine import states
from loopd.storage import clock
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

SECONDS = 1
# The other screen, with no cursor. Wrapping is off, so each line takes one row whatever it holds.
_ENTER, _LEAVE = b"\x1b[?1049h\x1b[?25l\x1b[?7l", b"\x1b[?7h\x1b[?25h\x1b[?1049l"
_AT_REST = (states.BLOCKED, states.PAUSED, *states.ENDED)
_ORDER: tuple[states.RunStatus, ...] = (
    "running",
    "interrupted",
    "blocked",
    "paused",
    "waiting",
    "queued",
    "done",
    "cancelled",
)


def watch(home: Home, find: Callable[[], list[RunRow]], *, to_the_end: bool) -> None:
    """With `to_the_end` it returns once none of the runs can go on without a person."""
    live_runs, on_terminal = LiveRuns(Database(home)), screen.can_redraw(sys.stdout)
    runs: list[LiveView] = []
    with suppress(KeyboardInterrupt), _screen() if on_terminal else _lines() as show:
        while True:
            try:
                runs = sorted(live_runs.views(find()), key=_rank)
                show(runs, wait_reasons.missing_daemon(home))
            except DatabaseUnavailable as error:
                show(runs, str(error))
            rests = runs and all(run.status in _AT_REST for run in runs)
            if (to_the_end and rests) or _is_unread():
                break
            time.sleep(SECONDS)
    if on_terminal:
        click.echo("\n".join(frame(runs, None, *shutil.get_terminal_size())))


def _is_unread() -> bool:
    """As after `| head`. Otherwise only the next change would show that, perhaps in hours."""
    poll = select.poll()
    poll.register(sys.stdout, 0)
    return any(event & (select.POLLERR | select.POLLHUP) for _, event in poll.poll(0))


def _rank(run: LiveView) -> tuple[int, tuple[int, str]]:
    """The queue is in the order in which it is taken."""
    turn = (-run.priority, run.created_at) if run.status == states.QUEUED else (0, "")
    return _ORDER.index(run.status), turn


def frame(runs: list[LiveView], warning: str | None, columns: int, rows: int) -> list[str]:
    """Where the rows do not suffice, finished and queued runs go first, then second lines."""
    counts = Counter(run.status for run in runs)
    tally = " · ".join(f"{counts[status]} {status}" for status in _ORDER if counts[status])
    now = f"{clock.now().astimezone():%H:%M:%S}"
    top = [
        screen.styled(
            f"{screen.fit(tally or 'No runs yet', columns - 10, pad=True)} {now}", bold=True
        )
    ]
    top += (
        [screen.styled(screen.fit(screen.safe(warning), columns - 1), "yellow")] if warning else []
    )
    if not runs:
        return top
    room, shown = rows - len(top) - 3, runs[: max(rows - len(top) - 4, 1)]

    def notes_without(dropped: tuple[str, ...]) -> list[str]:
        kept = [run for run in shown if run.status not in dropped]
        spare = max(room - len(kept) - (len(runs) > len(kept)), 0)
        return [run.id for run in kept if _note(run)][:spare]

    choices = ((), states.ENDED, (states.QUEUED, *states.ENDED))
    noted = max(map(notes_without, choices), key=len)
    if len(runs) + len(noted) > room:
        shown = shown[: max(room - len(noted) - 1, 1)]
    header, *lines = _table(shown, columns)
    body = []
    for run, line in zip(shown, lines, strict=True):
        note = screen.fit(f"{'':10}{screen.safe(_note(run))}", columns - 1)
        body += [line, *[screen.styled(note, dim=True)] * (run.id in noted)]
    more = [screen.styled(f"… and {len(runs) - len(shown):,} more", dim=True)] * (runs != shown)
    return [*top, "", header, *body, *more]


def _table(runs: list[LiveView], columns: int) -> list[str]:
    titles = ["ID", "NAME", "STATUS", "PHASE", "TIME", "COST"]
    rows = [
        [
            run.id,
            screen.safe(run.name),
            screen.styled(run.status, screen.COLOURS.get(run.status)),
            screen.fit(screen.safe(formatting.place(run)), 20),
            "" if run.status in states.ENDED else formatting.since(run.since),
            "" if run.cost_usd is None else formatting.money(run.cost_usd),
        ]
        for run in runs
    ]
    if columns >= 100 and any(run.host for run in runs):
        titles.append("HOST")
        for row, run in zip(rows, runs, strict=True):
            row.append(screen.fit(screen.safe(run.host or ""), 20))
    widths = [max(map(screen.width, column)) + 2 for column in zip(titles, *rows, strict=True)]
    for row in rows:
        row[1] = screen.fit(row[1], max(columns + 1 - sum(widths) + widths[1] - 2, 8))
    return screen.table(titles, rows)


def _note(run: LiveView) -> str:
    """A countdown, the agent's last action, or why it rests."""
    if run.wake_at:
        return f"goes on in {formatting.until(run.wake_at)}: {one_line(run.detail or '')}"
    return run.activity


Show = Callable[[list[LiveView], str | None], None]


@contextmanager
def _screen() -> Iterator[Show]:
    def show(runs: list[LiveView], warning: str | None) -> None:
        lines = frame(runs, warning, *shutil.get_terminal_size())
        click.echo("\x1b[H" + "".join(f"{line}\x1b[K\n" for line in lines) + "\x1b[J", nl=False)

    def suspend(*_: object) -> None:
        os.write(sys.stdout.fileno(), _LEAVE)
        os.kill(os.getpid(), signal.SIGSTOP)
        with suppress(OSError):  # after `bg` it would draw over the shell
            while os.tcgetpgrp(sys.stdout.fileno()) != os.getpgrp():
                os.kill(os.getpid(), signal.SIGSTOP)
        os.write(sys.stdout.fileno(), _ENTER)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGTSTP, suspend)
    click.echo(_ENTER, nl=False)
    try:
        yield show
    finally:
        click.echo(_LEAVE, nl=False)


@contextmanager
def _lines() -> Iterator[Show]:
    told: dict[str, object] = {}

    def show(runs: list[LiveView], warning: str | None) -> None:
        if warning != told.get("") and warning:
            screen.warn(warning)
        told[""] = warning
        for run in runs:
            wake = run.wake_at and f"until {clock.local(run.wake_at)}"
            cost = run.cost_usd is not None and formatting.money(run.cost_usd)
            parts = (
                run.name,
                run.status,
                formatting.place(run),
                cost,
                wake,
                run.activity,
            )
            if told.get(run.id) != parts:
                said = screen.safe("  ".join(part for part in parts if part))
                click.echo(f"{clock.now().astimezone():%H:%M:%S}  {run.id}  {said}")
            told[run.id] = parts

    yield show
