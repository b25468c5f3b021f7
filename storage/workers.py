"""A daemon's registration: that it is serving, its engines, and the runs that it declines."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import BinaryIO

from sqlalchemy import delete, insert, update

from loopd.common.errors import LoopdError
from loopd.common.text import plain
from loopd.storage import clock, locks
from loopd.storage.database import Database
from loopd.storage.liveness import Liveness
from loopd.storage.rows import RefusalReason
from loopd.storage.tables import refusals, workers


@dataclass(frozen=True)
class Refusal:
    """Why this worker declines a run, and leaves it to the others."""

    reason: RefusalReason
    detail: str
    until: str | None = None


class Registration:
    """Keeps a daemon's rows up to date. It writes only what has changed."""

    def __init__(self, database: Database, jobs: int) -> None:
        self._database = database
        self._jobs = jobs
        self._worker: int | None = None
        self._lock: BinaryIO | None = None
        self._engines = ""
        self._declined: dict[str, Refusal] = {}

    def register(self) -> None:
        """Register the daemon, and do so again whenever its worker id has changed."""
        worker = self._database.worker
        if worker != self._worker:
            self._register_as(worker)

    def publish(self, engines: Iterable[str], declined: Mapping[str, Refusal]) -> None:
        """Store the daemon's engines and the runs that it declines, for other processes to see."""
        names = ",".join(sorted(engines))
        if names == self._engines and declined == self._declined:
            return
        changed = {run_id for run_id, _ in declined.items() ^ self._declined.items()}
        outdated = (refusals.c.worker == self._worker) & refusals.c.run_id.in_(changed)
        own_row = update(workers).where(workers.c.id == self._worker)
        with self._database.writing(exclusive=False) as connection:
            updated = connection.execute(own_row.values(engines=names))
            if not updated.rowcount:
                # The row was pruned during a long sleep. The next heartbeat brings a new id.
                return
            connection.execute(delete(refusals).where(outdated))
            for run_id in changed & declined.keys():
                refusal = declined[run_id]
                row = asdict(refusal) | {"worker": self._worker, "run_id": run_id}
                connection.execute(insert(refusals), row | {"detail": plain(refusal.detail)})
        self._engines = names
        self._declined = dict(declined)

    def unregister(self, *, keep_runs: bool) -> None:
        if self._lock is None or self._worker is None:
            return
        self._database.home.worker_lock(self._worker).unlink(missing_ok=True)
        self._lock.close()
        if self._database.home.shared:
            self._database.heartbeat.stop(keep_runs=keep_runs)
            return
        with suppress(LoopdError), self._database.writing() as connection:
            connection.execute(delete(workers).where(workers.c.id == self._worker))

    def _register_as(self, worker: int) -> None:
        """Replace this host's dead daemons with this one, which keeps their runs on this host."""
        home = self._database.home
        if self._lock:
            self._lock.close()
        self._lock = locks.wait_for(home.worker_lock(worker))
        here = (row for row in Liveness(home).processes.values() if row.host == home.host)
        dead = [row.id for row in here if row.jobs and not row.alive]
        own_row = update(workers).where(workers.c.id == worker)
        with self._database.writing() as connection:
            connection.execute(delete(workers).where(workers.c.id.in_(dead)))
            connection.execute(delete(refusals).where(refusals.c.worker == worker))
            updated = connection.execute(own_row.values(jobs=self._jobs))
            if not updated.rowcount:
                row = {"id": worker, "host": home.host, "pid": os.getpid(), "jobs": self._jobs}
                connection.execute(insert(workers), row | {"started_at": clock.stamp()})
        for other in dead:
            home.worker_lock(other).unlink(missing_ok=True)
        self._worker = worker
        self._engines = ""
        self._declined = {}
