"""The queue of several machines. A sweep gives each due run a job, and workers fetch the jobs."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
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

_HIGHEST_PRIORITY = 2**31 - 1
_CLOCK_SKEW = timedelta(minutes=1)
# A new daemon looks this far back for runs that were stopped while no loopd was on its host.
_MAX_DOWNTIME = timedelta(days=14)
_MAX_REAP_INTERVAL_SECONDS = 30
# For more runs, one query for all jobs is quicker than one for each run.
_MAX_LOOKUPS = 50


class PostgresQueue(Queue):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._home = database.home
        self._heartbeat = database.heartbeat
        self._next_reaping = 0.0
        self._reaped_at = clock.stamp(clock.now() - _MAX_DOWNTIME)

    def sweep(
        self, pending: Sequence[RunRow] | None, due: Sequence[RunRow], driven: Collection[str]
    ) -> None:
        """Delete the jobs that are over, and add one for each due run that has none."""
        self._reap_stray_steps()
        # There is mostly nothing to do, so look first without blocking the other workers.
        with self._database.reading() as connection:
            over, new = self._find_changes(_jobs(connection), pending, due, driven)
        if not (over or new):
            return
        with self._database.writing() as connection:
            jobs = _jobs(connection)
            over, new = self._find_changes(jobs, pending, due, driven)
            for job in over:
                jobs.finish(job)
            jobs.defer({row.id: _priority(row) for row in new})

    def take(self, choose: Chooser) -> str | None:
        """Fetch a job. Workers take turns, since limits count the runs of all of them."""
        if not choose(frozenset()):
            return None
        with self._database.writing() as connection:
            jobs = _jobs(connection)
            worker = self._heartbeat.worker
            if worker not in Liveness(self._home).processes:  # pruned during a long sleep
                return None
            jobs.beat(worker)  # or a worker that has just woken would lose the job at once
            wanted = choose({job.queue for job in jobs.find("doing")})
            return jobs.fetch(worker, wanted) if wanted else None

    def may_take_over(self) -> bool:
        return self._heartbeat.can_detect_dead_workers

    def _find_changes(
        self,
        jobs: Jobs,
        pending: Sequence[RunRow] | None,
        due: Sequence[RunRow],
        driven: Collection[str],
    ) -> tuple[list[Job], list[RunRow]]:
        """Return the jobs that are over, and the due runs that have no other job."""
        if pending is None and len(due) <= _MAX_LOOKUPS:
            of_due = (job for row in due for job in jobs.find(run_id=row.id))
            all_jobs = [*jobs.find("doing"), *of_due]
        else:
            all_jobs = jobs.find()
        pending_ids = {row.id for row in pending or ()}
        workers = Liveness(self._home).processes
        shortest_timeout = min((worker.timeout or 0 for worker in workers.values()), default=0)
        stalled = {job.id for job in jobs.stalled(shortest_timeout)}

        def is_over(job: Job) -> bool:
            if job.status == "todo":
                return pending is not None and job.queue not in pending_ids
            worker = workers.get(job.worker_id or 0)
            if worker is None:
                return True
            if worker.id == self._heartbeat.worker:
                return job.queue not in driven
            if worker.host == self._home.host:
                return not locks.is_held(self._home.owner_lock(job.queue))
            return job.id in stalled and not worker.alive and self.may_take_over()

        over = {job.id: job for job in all_jobs if is_over(job)}
        queued = {job.queue for job in all_jobs if job.id not in over}
        return list(over.values()), [row for row in due if row.id not in queued]

    def _reap_stray_steps(self) -> None:
        """End the steps whose runs were moved or stopped while no loopd was here to see it."""
        if time.monotonic() < self._next_reaping:
            return
        home = self._home
        now = clock.stamp(clock.now() - _CLOCK_SKEW)
        stopped = run_queries.newest(
            home, statuses=[states.PAUSED, states.CANCELLED], since=self._reaped_at
        )
        running = (path.stem for path in home.lock("").glob("*.step") if locks.is_held(path))
        for run_id in {*running, *(row.id for row in stopped if not row.elsewhere)}:
            lock = locks.acquire(home.owner_lock(run_id), 0)
            if lock:
                with lock:
                    self._end_if_stray(run_id)
        self._reaped_at = now
        interval = min(self._heartbeat.timeout, _MAX_REAP_INTERVAL_SECONDS)
        self._next_reaping = time.monotonic() + interval

    def _end_if_stray(self, run_id: str) -> None:
        with self._database.reading() as connection:
            history = chain.valid_prefix(connection, run_id)
        if not history:  # the run belongs to the home's SQLite file
            return
        _, run = history[-1]
        step_process = StepProcess(self._home, run_id)
        has_moved = run.host != self._home.host
        if has_moved or (run.stopped and (run.open_steps or step_process.is_alive)):
            step_process.ask_to_stop()
            with suppress(LoopdError):
                handoff.abandon(Context(self._home, run))


def _jobs(connection: Connection) -> Jobs:
    driver = connection.connection.driver_connection
    assert driver is not None
    return Jobs(driver)


def _priority(row: RunRow) -> int:
    """Rank interrupted runs first, then by priority, and among equals those that have begun."""
    if row.status == states.INTERRUPTED:
        return _HIGHEST_PRIORITY
    return 2 * row.priority + (1 if row.phase else 0)
