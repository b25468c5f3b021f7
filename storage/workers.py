"""What a daemon tells of itself: that it serves, its engines, and the runs that it declines."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from sqlalchemy import delete, insert, update

from loopd.common.errors import LoopdError
from loopd.common.text import plain
from loopd.storage import clock, locks
from loopd.storage.database import Database
from loopd.storage.liveness import Liveness
from loopd.storage.rows import RefusalReason
from loopd.storage.tables import refusals, workers


class Refusal(NamedTuple):
    reason: RefusalReason
    detail: str
    until: str | None = None


class Registration:
    """It writes only what has changed since it last did."""

    def __init__(self, database: Database, jobs: int) -> None:
        self._database, self._jobs = database, jobs
        self._worker: int | None = None
        self._lock: BinaryIO | None = None
        self._engines, self._refused = "", dict[str, Refusal]()

    def register(self) -> None:
        if self._worker != (worker := self._database.worker):
            self._register_as(worker)

    def show(self, engines: Iterable[str], refused: Mapping[str, Refusal]) -> None:
        worker, names = self._worker, ",".join(sorted(engines))
        if (names, refused) == (self._engines, self._refused):
            return
        changed = {id for id, _ in refused.items() ^ self._refused.items()}
        outdated = (refusals.c.worker == worker) & refusals.c.run_id.in_(changed)
        with self._database.writing(alone=False) as connection:
            own = update(workers).where(workers.c.id == worker)
            if not connection.execute(own.values(engines=names)).rowcount:
                return  # forgotten during a long sleep; the next heartbeat brings a new id
            connection.execute(delete(refusals).where(outdated))
            for run_id in changed & refused.keys():
                told = refused[run_id]._replace(detail=plain(refused[run_id].detail))._asdict()
                connection.execute(insert(refusals), told | {"worker": worker, "run_id": run_id})
        self._engines, self._refused = names, dict(refused)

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
        """It takes the place of this host's dead daemons, and so keeps their runs here."""
        home = self._database.home
        if self._lock:
            self._lock.close()
        self._lock = locks.wait_for(home.worker_lock(worker))
        here = (row for row in Liveness(home).processes.values() if row.host == home.host)
        dead = [row.id for row in here if row.jobs and not row.alive]
        with self._database.writing() as connection:
            connection.execute(delete(workers).where(workers.c.id.in_(dead)))
            connection.execute(delete(refusals).where(refusals.c.worker == worker))
            serving = update(workers).where(workers.c.id == worker).values(jobs=self._jobs)
            if not connection.execute(serving).rowcount:
                own = {"id": worker, "host": home.host, "pid": os.getpid(), "jobs": self._jobs}
                connection.execute(insert(workers), own | {"started_at": clock.stamp()})
        for other in dead:
            home.worker_lock(other).unlink(missing_ok=True)
        self._worker, self._engines, self._refused = worker, "", {}
