"""Reports what runs are doing right now, for the views that refresh themselves."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from loopd.common.redaction import Secrets
from loopd.common.text import one_line, plain
from loopd.providers import registry
from loopd.queries import logs, run_view
from loopd.queries.history import secrets_of
from loopd.queries.run_view import RunView
from loopd.statemachine import states
from loopd.statemachine.events import Entry, StepStarted
from loopd.statemachine.run import Run
from loopd.storage import chain, log_tails
from loopd.storage.database import Database
from loopd.storage.rows import RunRow
from loopd.workspace import output

_BYTES_PER_LINE = 2048


@dataclass(frozen=True)
class LiveView(RunView):
    since: str
    """When the run entered its current state."""
    action: str | None
    """The last line that its step has printed."""
    actor: str | None

    @property
    def activity(self) -> str:
        """Return, in one line, the step's last action or the reason why the run has stopped."""
        if self.status == states.RUNNING:
            return ": ".join(filter(None, (self.actor, self.action)))
        if self.status == states.QUEUED and not self.reason:
            return ""
        return one_line(": ".join(filter(None, (self.reason, self.detail))), 300)


class RunHistory(NamedTuple):
    """A run's journal, up to the first damaged entry."""

    entries: list[Entry]
    run: Run | None
    secrets: Secrets

    def steps(self) -> list[tuple[StepStarted, str]]:
        """Return each started step, with the host that it ran on."""
        steps = []
        host = ""
        for entry in self.entries:
            host = getattr(entry.event, "host", host)
            if isinstance(entry.event, StepStarted):
                steps.append((entry.event, host))
        return steps


class LiveRuns:
    """Builds live views. It caches each replayed journal until the journal grows."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._cached_replay = lru_cache(maxsize=256)(self._replay)

    def history(self, row: RunRow) -> RunHistory:
        return self._cached_replay(row.id, row.hash)

    def views(self, rows: Sequence[RunRow]) -> list[LiveView]:
        plain_views = run_view.views(self.database.home, rows)
        return [self.with_activity(row, view) for row, view in zip(rows, plain_views, strict=True)]

    def with_activity(self, row: RunRow, view: RunView) -> LiveView:
        since, action, actor = row.updated_at, None, None
        if row.state not in (states.QUEUED, *states.STOPPED):
            history = self.history(row)
            changes = (
                entry.at for entry in reversed(history.entries) if entry.source != entry.dest
            )
            since = next(changes, row.updated_at)
            step = history.run.step if history.run else None
            if step:
                lines = [line for line in self.tail(row, step, row.host, 30) if line.strip()]
                action = one_line(lines[-1], 300) if lines else None
                actor = step.actor if step.engine else None
        return LiveView(**vars(view), since=since, action=action, actor=actor)

    def tail(self, row: RunRow, step: StepStarted, host: str, max_lines: int) -> list[str]:
        """Return the last lines of a step's output, readable and masked."""
        home, secrets = self.database.home, self.history(row).secrets
        if host != home.host:
            stored = log_tails.read(self.database, row.id, step.step)
            return stored[1].splitlines()[-max_lines:] if stored else []
        folder = logs.folder_of(home, row.id, step.step)
        if not folder:
            return []
        lines = deque[str](maxlen=max_lines)
        parser = registry.OutputParser(step.adapter)
        ended = (folder / "exit.json").exists()
        for stream in ("stderr", "stdout"):
            reader = output.LogReader(folder, stream)
            for line in reader.lines(final=ended, newest=max_lines * _BYTES_PER_LINE):
                lines.extend(parser.describe(output.last_drawing(line) if "\r" in line else line))
            if "\r" in reader.unfinished:  # a progress bar. Any other line will have an end soon
                lines.append(secrets.mask_unfinished(plain(output.last_drawing(reader.unfinished))))
        return [secrets.mask(plain(line))[:_BYTES_PER_LINE] for line in lines]

    def _replay(self, run_id: str, last_hash: str) -> RunHistory:
        with self.database.reading() as connection:
            history = chain.valid_prefix(connection, run_id)
        if not history:
            return RunHistory([], None, Secrets())
        run = history[-1][1]
        return RunHistory([entry for entry, _ in history], run, secrets_of(self.database.home, run))
