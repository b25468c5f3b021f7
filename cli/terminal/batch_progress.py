"""Shows many runs at once: the daemon's log, and a batch's live progress."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopd.cli.terminal import run_progress, screen
from loopd.cli.terminal.event_text import describe_event
from loopd.common.cost import Cost
from loopd.common.text import one_line
from loopd.queries import run_view
from loopd.runner.base.observer import Observer
from loopd.scheduler import red_bases
from loopd.statemachine import events, states
from loopd.statemachine.events import Entry
from loopd.statemachine.events.checks import BaselineChecked
from loopd.statemachine.events.forge import ForgeEvent
from loopd.statemachine.run import Run
from loopd.storage import clock, run_queries
from loopd.storage.home import Home

# The totals read every run, so a long batch refreshes less often, to stay under this share of CPU.
MAX_REFRESH_CPU_SHARE = 0.02


class EventLog(Observer):
    """Prints a line for each transition, and for each incident that does not change the state."""

    time_format = "%Y-%m-%d %H:%M:%S"

    def __init__(self, *, err: bool = False) -> None:
        self._err = err
        self.seen_ids: dict[str, None] = {}
        self._red_bases: dict[tuple[str | None, red_bases.RedBase], str] = {}

    def entry(self, entry: Entry, run: Run) -> None:
        self.seen_ids[run.id] = None
        if entry.source != entry.dest:
            change = screen.styled(f"{entry.source} → {entry.dest}", screen.COLOURS.get(entry.dest))
        elif isinstance(entry.event, events.PhaseCompleted | ForgeEvent):
            change = entry.source
        elif not isinstance(entry.event, events.StepStarted):
            change = f"{entry.source}: {entry.event.type.removeprefix('run_').replace('_', ' ')}"
        else:
            return
        name = screen.styled(screen.safe(one_line(run.created.name, 40)), bold=True)
        is_requested = isinstance(entry.event, events.RunPaused | events.RunCancelled)
        why = f"by {entry.actor}" if is_requested else describe_event(entry.event)
        is_red_base = isinstance(entry.event, BaselineChecked) and red_bases.of(run)
        detail = "tried on the base commit" if is_red_base else screen.safe(one_line(why, 300))
        self._print(f"{run.id} {name}  {change}  {detail}")
        if is_red_base:
            self._warn_of_red_base(run)

    def _warn_of_red_base(self, run: Run) -> None:
        """Say that a base is red, once for each batch."""
        batch = run.queue_entry.batch if run.queue_entry else None
        for base in red_bases.of(run):
            finder = self._red_bases.setdefault((batch, base), run.id)  # atomic, among threads
            if finder == run.id:
                self.note(f"warning: {base} Each run on it has to repair that in its own branch.")

    def note(self, text: str) -> None:
        self._print(screen.safe(one_line(text, 1000)))

    def _print(self, text: str) -> None:
        now = screen.styled(f"{clock.now().astimezone():{self.time_format}}", dim=True)
        screen.echo(f"{now} {text}".rstrip(), err=self._err)


@dataclass(frozen=True)
class _StepActivity:
    run: Run
    started: float
    last_line: str = ""

    def status_line(self) -> str:
        status = run_progress.step_status(self.run, self.started)
        parts = (self.run.created.name, status, self.last_line)
        return one_line(screen.safe(" · ".join(filter(None, parts))), 500)


class BatchProgress(EventLog):
    """Adds the batch's totals to the log.

    On a terminal they stay below the log, with a status line for each running run.
    """

    time_format = "%H:%M:%S"

    def __init__(self, home: Home, batch: str, *, quiet: bool, err: bool) -> None:
        super().__init__(err=err)
        self._home = home
        self._batch = batch
        self._quiet = quiet
        self._footer = None if quiet else run_progress.open_footer(err=err)
        self._steps: dict[str, _StepActivity] = {}
        self._totals = ""
        self._next_refresh = 0.0

    def entry(self, entry: Entry, run: Run) -> None:
        if run.stopped:
            self._steps.pop(run.id, None)
        else:
            self._steps[run.id] = _StepActivity(run, time.monotonic())
        super().entry(entry, run)

    def activity(self, run: Run, lines: Sequence[str]) -> None:
        lines = [line for line in lines if line.strip()]
        step = self._steps.get(run.id)
        if lines and step:
            self._steps[run.id] = replace(step, last_line=lines[-1])

    def refresh(self) -> None:
        if time.monotonic() < self._next_refresh:
            return
        cpu_before = time.thread_time()
        runs = run_view.views(self._home, run_queries.newest(self._home, batch=self._batch))
        totals = _format_totals(runs, run_queries.find_batch(self._home, self._batch).cost)
        cpu_seconds = time.thread_time() - cpu_before
        self._next_refresh = time.monotonic() + cpu_seconds / MAX_REFRESH_CPU_SHARE
        if self._footer:
            running = [run.id for run in reversed(runs) if run.status == states.RUNNING]
            lines = [step.status_line() for step in map(self._steps.get, running) if step]
            self._footer.show([screen.styled(line, "cyan") for line in (*lines, totals)])
        elif totals != self._totals and not self._quiet:
            self.note(totals)
        self._totals = totals

    def close(self) -> None:
        if self._footer:
            self._footer.close()


def _format_totals(runs: list[run_view.RunView], cost: Cost) -> str:
    counts = Counter(run.status for run in runs)
    parts = [f"{counts[states.DONE]} of {len(runs)} done"]
    for status in states.STATUSES:
        if counts[status] and status != states.DONE:
            parts.append(f"{counts[status]} {status}")
    if cost.usd is not None:
        parts.append(cost.phrase)
    wake_times = [run.wake_at for run in runs if run.wake_at]
    if wake_times:
        parts.append(f"next at {clock.local(min(wake_times))}")
    return " · ".join(parts)
