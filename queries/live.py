"""What a run is doing at this moment, for the views that refresh themselves."""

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

_BYTES_FOR_A_LINE = 2048


@dataclass(frozen=True)
class LiveView(RunView):
    since: str
    """When the run came into its state."""
    action: str | None
    """The last line that its step has printed."""
    actor: str | None

    @property
    def activity(self) -> str:
        """In one line: its step's last action, or why the run does not continue."""
        if self.status == states.RUNNING:
            return ": ".join(filter(None, (self.actor, self.action)))
        if self.status == states.QUEUED and not self.reason:
            return ""
        return one_line(": ".join(filter(None, (self.reason, self.detail))), 300)


class RunHistory(NamedTuple):
    """A run's journal, as far as it is sound."""

    entries: list[Entry]
    run: Run | None
    secrets: Secrets

    def steps(self) -> list[tuple[StepStarted, str]]:
        """Each with its host."""
        found, host = [], ""
        for entry in self.entries:
            host = getattr(entry.event, "host", host)
            found += [(entry.event, host)] if isinstance(entry.event, StepStarted) else []
        return found


class LiveRuns:
    """It replays a journal again only once that has grown."""

    def __init__(self, database: Database) -> None:
        self.database, self._replayed = database, lru_cache(maxsize=256)(self._replay)

    def past(self, row: RunRow) -> RunHistory:
        return self._replayed(row.id, row.hash)

    def views(self, rows: Sequence[RunRow]) -> list[LiveView]:
        plain_views = run_view.views(self.database.home, rows)
        return [self.with_activity(row, view) for row, view in zip(rows, plain_views, strict=True)]

    def with_activity(self, row: RunRow, view: RunView) -> LiveView:
        since, action, actor = row.updated_at, None, None
        if row.state not in (states.QUEUED, *states.STOPPED):
            past = self.past(row)
            changes = (entry.at for entry in reversed(past.entries) if entry.source != entry.dest)
            since = next(changes, row.updated_at)
            if past.run and (step := past.run.step):
                lines = [line for line in self.tail(row, step, row.host, 30) if line.strip()]
                action = one_line(lines[-1], 300) if lines else None
                actor = step.actor if step.engine else None
        return LiveView(**vars(view), since=since, action=action, actor=actor)

    def tail(self, row: RunRow, step: StepStarted, host: str, most: int) -> list[str]:
        """The last readable lines of a step."""
        home, secrets = self.database.home, self.past(row).secrets
        if host != home.host:
            stored = log_tails.read(self.database, row.id, step.step)
            return stored[1].splitlines()[-most:] if stored else []
        if not (folder := logs.folder_of(home, row.id, step.step)):
            return []
        lines, engine = deque[str](maxlen=most), registry.OutputParser(step.adapter)
        ended = (folder / "exit.json").exists()  # or half a line may end in half a secret
        for stream in ("stderr", "stdout"):
            for line in output.LogReader(folder, stream).lines(
                final=ended, newest=most * _BYTES_FOR_A_LINE
            ):
                lines.extend(engine.describe(line))
        return [secrets.mask(plain(line))[:_BYTES_FOR_A_LINE] for line in lines]

    def _replay(self, run_id: str, last_hash: str) -> RunHistory:
        with self.database.reading() as connection:
            history = chain.valid_prefix(connection, run_id)
        if not history:
            return RunHistory([], None, Secrets())
        run = history[-1][1]
        return RunHistory([entry for entry, _ in history], run, secrets_of(self.database.home, run))
