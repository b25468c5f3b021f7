"""What a run is doing at this moment, for the views that refresh themselves."""

from collections import deque
from functools import lru_cache
from typing import NamedTuple

from loopd.common.redaction import Secrets
from loopd.common.text import one_line, plain
from loopd.providers import registry
from loopd.queries import logs, run_view
from loopd.queries.history import secrets_of
from loopd.queries.run_view import View
from loopd.statemachine import states
from loopd.statemachine.events import Entry, StepStarted
from loopd.statemachine.run import Run
from loopd.storage import chain, log_tails
from loopd.storage.database import Database
from loopd.storage.run_queries import Row
from loopd.workspace import output

_BYTES_FOR_A_LINE = 2048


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

    def past(self, row: Row) -> RunHistory:
        return self._replayed(row["id"], row["hash"])

    def view(self, row: Row) -> View:
        """With `since`, when it came into its state, and `action`, its step's last line."""
        live = {"since": row["updated_at"], "action": None, "actor": None}
        if row["state"] not in (states.QUEUED, *states.STOPPED):
            past = self.past(row)
            changes = (entry.at for entry in reversed(past.entries) if entry.source != entry.dest)
            live["since"] = next(changes, row["updated_at"])
            if past.run and (step := past.run.step):
                said = [line for line in self.tail(row, step, row["host"], 30) if line.strip()]
                live["action"] = one_line(said[-1], 300) if said else None
                live["actor"] = step.actor if step.engine else None
        return run_view.view(row) | live

    def tail(self, row: Row, step: StepStarted, host: str, most: int) -> list[str]:
        """The last readable lines of a step."""
        home, secrets = self.database.home, self.past(row).secrets
        if host != home.host:
            stored = log_tails.read(self.database, row["id"], step.step)
            return stored[1].splitlines()[-most:] if stored else []
        if not (folder := logs.folder_of(home, row["id"], step.step)):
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
