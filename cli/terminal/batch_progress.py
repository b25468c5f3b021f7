"""What is shown of many runs at once: the daemon's log, and a batch's live progress."""

import shutil
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence

from loopd.cli.terminal import run_progress, run_summary, screen
from loopd.cli.terminal.event_text import narrate
from loopd.common.text import duration, one_line
from loopd.queries import run_view
from loopd.runner.base.observer import Observer
from loopd.statemachine import events, states
from loopd.statemachine.events import Entry
from loopd.statemachine.run import Run
from loopd.storage import clock, run_queries
from loopd.storage.home import Home

# The tally reads every run, so that of a long batch is refreshed less often.
TALLY_DUTY = 0.02


class EventLog(Observer):
    """A line for each transition, and for each mishap that leaves the state as it is."""

    time_format = "%Y-%m-%d %H:%M:%S"

    def __init__(self, *, err: bool = False) -> None:
        self._err, self._lock = err, threading.Lock()
        self.seen: dict[str, None] = {}

    def entry(self, entry: Entry, run: Run) -> None:
        self.seen[run.id] = None
        if entry.source != entry.dest:
            change = screen.styled(f"{entry.source} → {entry.dest}", screen.COLOURS.get(entry.dest))
        elif isinstance(entry.event, events.PhaseCompleted):
            change = entry.source
        elif not isinstance(entry.event, events.StepStarted):
            change = f"{entry.source}: {entry.event.type.removeprefix('run_').replace('_', ' ')}"
        else:
            return
        name = screen.styled(screen.safe(one_line(run.created.name, 40)), bold=True)
        self._line(f"{run.id} {name}  {change}  {screen.safe(one_line(narrate(entry.event), 300))}")

    def note(self, text: str) -> None:
        self._line(screen.safe(one_line(text, 1000)))

    def _line(self, text: str) -> None:
        now = screen.styled(f"{clock.now().astimezone():{self.time_format}}", dim=True)
        with self._lock:
            self._print(f"{now} {text}".rstrip())

    def _print(self, line: str) -> None:
        screen.say(line, err=self._err)


class BatchProgress(EventLog):
    """On a terminal the runs at work and a tally stay below the log. Elsewhere tallies join it."""

    time_format = "%H:%M:%S"

    def __init__(self, home: Home, batch: str, *, quiet: bool, err: bool) -> None:
        super().__init__(err=err)
        self._home, self._batch, self._quiet = home, batch, quiet
        self._redraws = screen.can_redraw(sys.stderr if err else sys.stdout) and not quiet
        self._steps: dict[str, tuple[Run, float, str]] = {}
        self._drawn: list[str] = []
        self._tally, self._due = "", 0.0

    def entry(self, entry: Entry, run: Run) -> None:
        self._steps[run.id] = (run, time.monotonic(), "")
        super().entry(entry, run)

    def activity(self, run: Run, lines: Sequence[str]) -> None:
        if said := [line for line in lines if line.strip()]:
            self._steps[run.id] = (*self._steps[run.id][:2], said[-1])

    def refresh(self) -> None:
        if time.monotonic() < self._due:
            return
        began = time.thread_time()
        runs = run_view.views(self._home, run_queries.newest(self._home, batch=self._batch))
        tally = _tally(runs)
        self._due = time.monotonic() + (time.thread_time() - began) / TALLY_DUTY
        if self._redraws:
            working = [run.id for run in reversed(runs) if run.status == states.RUNNING]
            with self._lock:
                self._draw([*(self._of_step(id) for id in working if id in self._steps), tally])
        elif tally != self._tally and not self._quiet:
            self.note(tally)
        self._tally = tally

    def close(self) -> None:
        with self._lock:
            self._draw([])

    def _of_step(self, run_id: str) -> str:
        run, began, latest = self._steps[run_id]
        parts = (
            run.created.name,
            run_progress.place(run),
            duration(int(time.monotonic() - began)),
            latest,
        )
        return " · ".join(filter(None, parts))

    def _print(self, line: str) -> None:
        drawn = self._drawn
        self._draw([])
        super()._print(line)
        self._draw(drawn)

    def _draw(self, lines: list[str]) -> None:
        """Wrapping is off meanwhile, so each line takes one row whatever its characters' width."""
        size = shutil.get_terminal_size()
        lines = [one_line(screen.safe(line), size.columns - 1) for line in lines[2 - size.lines :]]
        if lines != self._drawn:
            erase = f"\r\x1b[{len(self._drawn)}A\x1b[J" * bool(self._drawn)
            rows = "".join(f"{screen.styled(line, 'cyan')}\n" for line in lines)
            screen.say(f"{erase}\x1b[?7l{rows}\x1b[?7h", err=self._err, end="")
            self._drawn = lines


def _tally(runs: list[run_view.RunView]) -> str:
    counts = Counter(run.status for run in runs)
    others = (s for s in states.STATUSES if counts[s] and s != states.DONE)
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    wakes = [run.wake_at for run in runs if run.wake_at]
    parts = (
        f"{counts[states.DONE]} of {len(runs)} done",
        *(f"{counts[status]} {status}" for status in others),
        run_summary.spent(None, sum(costs) if costs else None),
        f"next at {clock.local(min(wakes))}" if wakes else "",
    )
    return " · ".join(filter(None, parts))
