"""Reads what a run's steps have printed, with its secrets masked."""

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
from loopd.storage import chain, log_tails, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.workspace import output

POLL_SECONDS = 0.2
_OF_NOTE = {kind.type for kind in (RunCreated, HostChanged, StepStarted)}


class StepLog(NamedTuple):
    step: StepStarted
    host: str
    folder: str
    whole: bool
    """Or else it is on another host, and this is the end of it that the database has."""
    blocks: Iterator[str]


def read(
    database: Database, run_id: str, *, follow: bool, only: int | None = None
) -> Iterator[StepLog]:
    """Each step that ran a command, with its readable output in blocks of lines."""
    secrets = history.secrets_of(database.home, history.last_valid_state(database, run_id))
    seen, host = 0, ""
    while True:
        working = follow and _at_work(database, run_id)
        with database.reading() as connection:
            links = chain.read_rows(connection, run_id, after=seen)
        for link in links:
            seen = link.seq
            if link.event not in _OF_NOTE or link.hash != link.digest():
                continue
            match link.entry().event:
                case RunCreated(host=host) | HostChanged(host=host):
                    pass
                case StepStarted() as step if only in (None, step.step):
                    kind = _LocalSource if host == database.home.host else _RemoteSource
                    source = kind(database, run_id, step, link.seq, follow)
                    if folder := source.wait():
                        blocks = (secrets.mask(plain(text)) for text in source.blocks())
                        yield StepLog(step, host, folder, kind is _LocalSource, blocks)
        if not working:
            return
        time.sleep(POLL_SECONDS)


def folder_of(home: Home, run_id: str, step: int) -> Path | None:
    """If it has logs. An agent could put a link in their place, to have any file shown."""
    folder = home.step(run_id, step)
    inside = home.run(run_id).resolve()
    own = [log.resolve().is_relative_to(inside) and log.is_file() for log in folder.glob("*.log")]
    return folder if own and all(own) else None


class _Source(ABC):
    def __init__(
        self, database: Database, run_id: str, step: StepStarted, seq: int, follow: bool
    ) -> None:
        self.database, self.run_id, self.step = database, run_id, step
        self.seq, self.follow = seq, follow

    def wait(self) -> str | None:
        """A step that has just begun may have no log yet."""
        while self.goes_on() and not self.folder():
            time.sleep(POLL_SECONDS)
        return self.folder()

    def goes_on(self) -> bool:
        if not (self.follow and _at_work(self.database, self.run_id)):
            return False
        with self.database.reading() as connection:
            later = chain.read_rows(connection, self.run_id, after=self.seq)
        return not any(link.event in _OF_NOTE for link in later)

    @abstractmethod
    def folder(self) -> str | None: ...

    @abstractmethod
    def news(self, *, final: bool) -> Iterator[str]: ...

    def blocks(self) -> Iterator[str]:
        while True:
            alive = self.goes_on()
            yield from self.news(final=not alive)
            if not alive:
                return
            time.sleep(POLL_SECONDS)


class _LocalSource(_Source):
    readers: tuple[output.LogReader, ...] = ()

    def folder(self) -> str | None:
        folder = folder_of(self.database.home, self.run_id, self.step.step)
        return str(folder) if folder else None

    def news(self, *, final: bool) -> Iterator[str]:
        folder = self.database.home.step(self.run_id, self.step.step)
        self.readers = self.readers or (
            output.LogReader(folder),
            output.LogReader(folder, "stderr"),
        )
        engine = registry.OutputParser(self.step.adapter)
        for reader in self.readers:
            lines = reader.lines(final=final)
            while block := list(islice(lines, 1000)):
                yield "".join(f"{said}\n" for line in block for said in engine.describe(line))


class _RemoteSource(_Source):
    shown: tuple[str, ...] = ()

    def folder(self) -> str | None:
        tail = log_tails.read(self.database, self.run_id, self.step.step)
        return tail[0] if tail else None

    def news(self, *, final: bool) -> Iterator[str]:
        """The tail is a window that moves on, so its start may have been shown."""
        _, text = log_tails.read(self.database, self.run_id, self.step.step) or ("", "")
        old, new = self.shown, tuple(text.splitlines(keepends=True))
        known = next(n for n in range(len(old), -1, -1) if old[len(old) - n :] == new[:n])
        self.shown = new
        if new[known:]:
            yield "[…]\n" * bool(old and not known) + "".join(new[known:])


def _at_work(database: Database, run_id: str) -> bool:
    row = run_queries.find(database.home, run_id)
    taken_soon = row.status == QUEUED and row.has_daemon and not run_view.view(row).next
    return bool(row.status == RUNNING or row.step_alive or taken_soon)
