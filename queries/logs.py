"""Reads what a run's steps have printed, with its secrets masked."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from loopd.common.text import plain
from loopd.providers import registry
from loopd.queries import history, run_view
from loopd.statemachine.events import HostChanged, RunCreated, StepStarted
from loopd.statemachine.states import QUEUED, RUNNING
from loopd.storage import chain, log_tails, run_queries, step_records
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import output

POLL_SECONDS = 0.2
_RELEVANT_EVENTS = {kind.type for kind in (RunCreated, HostChanged, StepStarted)}


class StepLog(NamedTuple):
    step: StepStarted
    host: str
    folder: str
    whole: bool
    """False if the log is on another host. Then this is only the tail that the database has."""
    blocks: Iterator[str]


def read(
    database: Database, run_id: str, *, follow: bool, only: int | None = None
) -> Iterator[StepLog]:
    """Yield each step that ran a command, with its readable output in blocks of lines."""
    secrets = history.secrets_of(database.home, history.last_valid_state(database, run_id))
    last_seq, host = 0, ""
    while True:
        active = follow and _is_active(database, run_id)
        with database.reading() as connection:
            rows = chain.read_rows(connection, run_id, after=last_seq)
        for row in rows:
            last_seq = row.seq
            if row.event not in _RELEVANT_EVENTS or row.hash != row.digest():
                continue
            match row.entry().event:
                case RunCreated(host=host) | HostChanged(host=host):
                    pass
                case StepStarted() as step if only in (None, step.step):
                    kind = _LocalSource if host == database.home.host else _RemoteSource
                    source = kind(database, run_id, step, row.seq, follow)
                    folder = source.wait_for_folder()
                    if folder:
                        blocks = (secrets.mask(plain(text)) for text in source.blocks())
                        yield StepLog(step, host, folder, kind is _LocalSource, blocks)
        if not active:
            return
        time.sleep(POLL_SECONDS)


def folder_of(home: Home, run_id: str, step: int) -> Path | None:
    """Return a step's folder, if it has logs and all of them are inside the run's folder.

    An agent could replace a log with a symlink, to have any file shown.
    """
    folder = home.step(run_id, step)
    run_folder = home.run(run_id).resolve()
    are_safe = [
        log.resolve().is_relative_to(run_folder) and log.is_file() for log in folder.glob("*.log")
    ]
    return folder if are_safe and all(are_safe) else None


class _LogSource(ABC):
    """The output of one step, which may still be growing."""

    def __init__(
        self, database: Database, run_id: str, step: StepStarted, seq: int, follow: bool
    ) -> None:
        self.database, self.run_id, self.step = database, run_id, step
        self.seq, self.follow = seq, follow

    def wait_for_folder(self) -> str | None:
        """Return the log's folder. A step that has just started may not have one yet."""
        while self.is_running() and not self.folder():
            time.sleep(POLL_SECONDS)
        return self.folder()

    def is_running(self) -> bool:
        """Return whether the step is being followed, and may still print more."""
        if not (self.follow and _is_active(self.database, self.run_id)):
            return False
        with self.database.reading() as connection:
            later = chain.read_rows(connection, self.run_id, after=self.seq)
        return not any(self._is_ended_by(row) for row in later)

    def _is_ended_by(self, row: chain.JournalRow) -> bool:
        """Return whether the entry is the step's outcome, or can only come after that."""
        data = json.loads(row.data) if row.hash == row.digest() else {}
        if row.event in step_records.STEP_ENDS:
            return data.get("step") == self.step.step
        return row.event in _RELEVANT_EVENTS and not data.get("is_side")

    @abstractmethod
    def folder(self) -> str | None: ...

    @abstractmethod
    def read_new(self, *, final: bool) -> Iterator[str]: ...

    def blocks(self) -> Iterator[str]:
        while True:
            alive = self.is_running()
            yield from self.read_new(final=not alive)
            if not alive:
                return
            time.sleep(POLL_SECONDS)


class _LocalSource(_LogSource):
    readers: tuple[output.LogReader, ...] = ()

    def folder(self) -> str | None:
        folder = folder_of(self.database.home, self.run_id, self.step.step)
        return str(folder) if folder else None

    def read_new(self, *, final: bool) -> Iterator[str]:
        folder = self.database.home.step(self.run_id, self.step.step)
        self.readers = self.readers or (
            output.LogReader(folder),
            output.LogReader(folder, "stderr"),
        )
        parser = registry.OutputParser(self.step.adapter)
        for reader in self.readers:
            lines = reader.lines(final=final)
            while block := list(islice(lines, 1000)):
                yield "".join(f"{text}\n" for line in block for text in parser.describe(line))


class _RemoteSource(_LogSource):
    shown: tuple[str, ...] = ()

    def folder(self) -> str | None:
        tail = log_tails.read(self.database, self.run_id, self.step.step)
        return tail[0] if tail else None

    def read_new(self, *, final: bool) -> Iterator[str]:
        """Yield the unseen lines of the stored tail. It is a sliding window, so reads overlap."""
        _, text = log_tails.read(self.database, self.run_id, self.step.step) or ("", "")
        previous, current = self.shown, tuple(text.splitlines(keepends=True))
        self.shown = current
        overlap = _overlap(previous, current)
        if current[overlap:]:
            gap = "[…]\n" if previous and not overlap else ""
            yield gap + "".join(current[overlap:])


def _overlap(previous: tuple[str, ...], current: tuple[str, ...]) -> int:
    """Return how many lines at the end of `previous` are also at the start of `current`."""
    for length in range(len(previous), 0, -1):
        if previous[-length:] == current[:length]:
            return length
    return 0


def _is_active(database: Database, run_id: str) -> bool:
    row = run_queries.find(database.home, run_id)
    starts_soon = row.status == QUEUED and row.has_daemon and not run_view.view(row).next
    return bool(row.status == RUNNING or row.step_alive or starts_soon)
