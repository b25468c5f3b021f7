"""The queue of several machines. A sweep gives each due run a job, and workers fetch the jobs."""

import time
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from datetime import timedelta

from procrastinate.jobs import Job
from sqlalchemy import Connection

from loopd.common.errors import LoopdError
from loopd.runner.base.context import Context
from loopd.runner.driver import handoff
from loopd.runner.driver.step_process import StepProcess
from loopd.scheduler.queues import Chooser, Queue
from loopd.statemachine import states
from loopd.storage import chain, clock, locks, run_queries
from loopd.storage.database import Database
from loopd.storage.liveness import Liveness
from loopd.storage.postgres.jobs import Jobs
from loopd.storage.rows import RunRow

_FIRST_OF_ALL = 2**31 - 1
_CLOCKS_MAY_DIFFER, _LONGEST_ABSENCE = timedelta(minutes=1), timedelta(days=14)


class PostgresQueue(Queue):
    def __init__(self, database: Database) -> None:
        self._database, self._home, self._heartbeat = database, database.home, database.heartbeat
        self._next_reaping, self._reaped_at = 0.0, clock.stamp(clock.now() - _LONGEST_ABSENCE)

    def sweep(
        self, pending: Sequence[RunRow], due: Sequence[RunRow], driven: Collection[str]
    ) -> None:
        """It mostly finds nothing to do, and so looks first without holding up the others."""
        self._reap_stray_steps()
        with self._database.reading() as connection:
            if not any(self._changes(_jobs(connection), pending, due, driven)):
                return
        with self._database.writing() as connection:
            over, new = self._changes(jobs := _jobs(connection), pending, due, driven)
            for job in over:
                jobs.finish(job)
            jobs.defer({row.id: _priority(row) for row in new})

    def take(self, choose: Chooser) -> str | None:
        """In turns, since a repository's and a batch's limits count the runs of all workers."""
        if not choose(frozenset()):
            return None
        with self._database.writing() as connection:
            jobs, worker = _jobs(connection), self._heartbeat.worker
            if worker not in Liveness(self._home).processes:  # forgotten during a long sleep
                return None
            jobs.beat(worker)  # or a worker that has just woken would lose the job at once
            wanted = choose({job.queue for job in jobs.every("doing")})
            return jobs.fetch(worker, wanted) if wanted else None

    def may_take_over(self) -> bool:
        return self._heartbeat.can_judge

    def _changes(
        self, jobs: Jobs, pending: Sequence[RunRow], due: Sequence[RunRow], driven: Collection[str]
    ) -> tuple[list[Job], list[RunRow]]:
        """The jobs that are over, and the runs that then lack one."""
        every, alive = jobs.every(), {row.id for row in pending}
        holders = Liveness(self._home).processes
        shortest = min((holder.timeout or 0 for holder in holders.values()), default=0)
        stalled = {job.id for job in jobs.stalled(shortest)}

        def is_over(job: Job) -> bool:
            if job.status == "todo":
                return job.queue not in alive
            holder = holders.get(job.worker_id or 0)
            if holder is None:
                return True
            if holder.id == self._heartbeat.worker:
                return job.queue not in driven
            if holder.host == self._home.host:
                return not locks.is_held(self._home.owner_lock(job.queue))
            return job.id in stalled and not holder.alive and self.may_take_over()

        over = {job.id: job for job in every if is_over(job)}
        queued = {job.queue for job in every if job.id not in over}
        return list(over.values()), [row for row in due if row.id not in queued]

    def _reap_stray_steps(self) -> None:
        """End the steps whose runs were moved or stopped while no loopd was here to see it."""
        if time.monotonic() < self._next_reaping:
            return
        home, now = self._home, clock.stamp(clock.now() - _CLOCKS_MAY_DIFFER)
        stopped = run_queries.newest(
            home, statuses=[states.PAUSED, states.CANCELLED], since=self._reaped_at
        )
        at_work = (path.stem for path in home.lock("").glob("*.step") if locks.is_held(path))
        for run_id in {*at_work, *(row.id for row in stopped if not row.elsewhere)}:
            with locks.acquire(home.owner_lock(run_id), 0) or nullcontext() as lock:
                if lock:
                    self._end_if_stray(run_id)
        self._reaped_at, self._next_reaping = (
            now,
            time.monotonic() + min(self._heartbeat.timeout, 30),
        )

    def _end_if_stray(self, run_id: str) -> None:
        """A run that this database lacks is one of the home's SQLite file."""
        with self._database.reading() as connection:
            history = chain.valid_prefix(connection, run_id)
        run, step_process = history[-1][1] if history else None, StepProcess(self._home, run_id)
        if run and (
            run.host != self._home.host or (run.stopped and (run.step or step_process.is_alive))
        ):
            step_process.ask_to_stop()
            with suppress(LoopdError):
                handoff.abandon(Context(self._home, run))


def _jobs(connection: Connection) -> Jobs:
    driver = connection.connection.driver_connection
    assert driver is not None
    return Jobs(driver)


def _priority(row: RunRow) -> int:
    """What was cut off goes on first. Among equals, so does what has begun."""
    cut_off = row.status == states.INTERRUPTED
    return _FIRST_OF_ALL if cut_off else int(2 * row.priority + bool(row.phase))
