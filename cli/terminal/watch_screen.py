"""The full-screen table of `status --watch`."""

import os
import signal
import sys
from collections import Counter, deque
from typing import Self

from rich.console import Group
from rich.control import Control
from rich.live import Live
from rich.text import Text

from loopd.cli.terminal import formatting, rich_text, screen
from loopd.common.text import one_line
from loopd.queries.live import LiveView
from loopd.statemachine import states
from loopd.storage import clock

MAX_DEFERRED_MESSAGES = 1000
_MIN_COLUMNS_FOR_HOST = 100
_NOTE_INDENT = " " * 10


class WatchScreen:
    """Shows the runs on the terminal's alternate screen, and prints the last frame on exit."""

    def __init__(self) -> None:
        self._console = rich_text.new_console()
        self._live = Live(
            console=self._console,
            screen=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._runs: list[LiveView] = []
        self._deferred: deque[tuple[str, bool]] = deque(maxlen=MAX_DEFERRED_MESSAGES)

    def __enter__(self) -> Self:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.signal(signal.SIGTSTP, _suspend)
        screen.set_live_writer(self._defer)
        self._live.start()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._live.stop()
        screen.set_live_writer(None)
        for text, err in self._deferred:
            screen.write(text, err)
        if error_type in (None, KeyboardInterrupt):
            self._console.print(Group(*frame(self._runs, None, *self._console.size)))

    def show(self, runs: list[LiveView], warning: str | None) -> None:
        self._runs = runs
        self._live.update(Group(*frame(runs, warning, *self._console.size)), refresh=True)

    def _defer(self, text: str, err: bool) -> None:
        """Keep a message for the terminal until exit, since the next frame would overwrite it."""
        if screen.is_terminal(err=err):
            self._deferred.append((text, err))
        else:
            screen.write(text, err)


def _suspend(*_: object) -> None:
    """Give the screen back to the shell on Ctrl-Z, and take it again after `fg`.

    It bypasses the console, because the signal may arrive while that is buffering a frame.
    """
    stdout = sys.stdout.fileno()
    os.write(stdout, f"{Control.show_cursor(True)}{Control.alt_screen(False)}".encode())
    os.kill(os.getpid(), signal.SIGSTOP)
    while screen.is_background_job():  # after `bg` it would draw over the shell
        os.kill(os.getpid(), signal.SIGSTOP)
    os.write(stdout, f"{Control.alt_screen(True)}{Control.show_cursor(False)}".encode())


def frame(runs: list[LiveView], warning: str | None, columns: int, rows: int) -> list[Text]:
    """Return the lines of one frame for a terminal of that size."""
    lines = [_title(runs, columns)]
    if warning:
        lines.append(screen.styled(screen.safe(warning), "yellow"))
    if runs:
        # The blank line, the header and the cursor's line take three rows.
        visible, with_note = _choose_visible(runs, rows - len(lines) - 3)
        header, *table_lines = _table(visible, columns)
        lines += ["", screen.styled(header, bold=True)]
        for run, line in zip(visible, table_lines, strict=True):
            lines.append(line)
            if run.id in with_note:
                lines.append(screen.styled(_NOTE_INDENT + screen.safe(_note(run)), dim=True))
        if len(visible) < len(runs):
            lines.append(screen.styled(f"… and {len(runs) - len(visible):,} more", dim=True))
    return [rich_text.truncated(line, columns) for line in lines]


def _title(runs: list[LiveView], columns: int) -> str:
    counts = Counter(run.status for run in runs)
    parts = [f"{counts[status]} {status}" for status in formatting.STATUS_ORDER if counts[status]]
    summary = Text(" · ".join(parts) or "No runs yet")
    summary.truncate(max(columns - 10, 1), overflow="ellipsis", pad=True)
    return screen.styled(f"{summary.plain} {clock.now().astimezone():%H:%M:%S}", bold=True)


def _choose_visible(runs: list[LiveView], height: int) -> tuple[list[LiveView], list[str]]:
    """Return the runs that fit in that many rows, and the ids of those whose note fits too.

    Finished runs are dropped first, then queued runs, then notes.
    """
    visible = runs[: max(height - 1, 1)]
    with_note: list[str] = []
    for dropped in ((), states.ENDED, (states.QUEUED, *states.ENDED)):
        kept = [run for run in visible if run.status not in dropped]
        spare = height - len(kept)
        if len(kept) < len(runs):
            spare -= 1  # for "… and N more"
        fitting = [run.id for run in kept if _note(run)][: max(spare, 0)]
        if len(fitting) > len(with_note):
            with_note = fitting
    if len(runs) + len(with_note) > height:
        visible = visible[: max(height - len(with_note) - 1, 1)]
    return visible, with_note


def _table(runs: list[LiveView], columns: int) -> list[str]:
    titles = ["ID", "NAME", "STATUS", "PHASE", "TIME", "COST"]
    show_host = columns >= _MIN_COLUMNS_FOR_HOST and any(run.host for run in runs)
    if show_host:
        titles.append("HOST")
    rows = []
    for run in runs:
        cells = [
            run.id,
            one_line(screen.safe(run.name)),
            screen.styled(run.status, screen.COLOURS.get(run.status)),
            one_line(screen.safe(formatting.position(run)), 20),
            "" if run.status in states.ENDED else formatting.since(run.since),
            str(run.cost or ""),
        ]
        if show_host:
            cells.append(one_line(screen.safe(run.host or ""), 20))
        rows.append(cells)
    return rich_text.table_lines(rich_text.new_console(columns), titles, rows, {"NAME": columns})


def _note(run: LiveView) -> str:
    """Return a countdown, the agent's last action, why the run has stopped, or its pull request."""
    if run.wake_at:
        return f"continues in {formatting.until(run.wake_at)}: {one_line(run.detail or '')}"
    return run.activity or formatting.pull_summary(run.pr, run.pr_note)
