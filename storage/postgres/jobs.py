"""Procrastinate's jobs. A job means "drive this run until it stops", and has the run as its lock.

Whether a worker can drive a run depends on its engines, its logins and the run's limits. So each
run has a queue of its own, and a worker fetches from the queues of those that it can drive now.
"""

from collections.abc import Collection, Coroutine, Mapping
from typing import Any, TypeVar

from procrastinate import SyncPsycopgConnector, exceptions
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager

from loopd.storage.postgres.client import Connection

TASK = "loopd.drive"
T = TypeVar("T")


class Jobs:
    """Calls the job manager in the caller's transaction. loopd has threads, not an event loop."""

    def __init__(self, connection: Connection) -> None:
        self._manager = JobManager(_BorrowedConnector(connection))

    def register(self) -> int:
        return _run_sync(self._manager.register_worker())

    def beat(self, worker: int) -> None:
        _run_sync(self._manager.update_heartbeat(worker))

    def unregister(self, worker: int) -> None:
        _run_sync(self._manager.unregister_worker(worker))

    def prune(self, silent_seconds: float) -> list[int]:
        return _run_sync(self._manager.prune_stalled_workers(silent_seconds))

    def find(self, status: str | None = None, run_id: str | None = None) -> list[Job]:
        found = self._manager.list_jobs_async(task=TASK, status=status, queue=run_id)
        return list(_run_sync(found))

    def stalled(self, silent_seconds: float) -> list[Job]:
        return list(
            _run_sync(self._manager.get_stalled_jobs(seconds_since_heartbeat=silent_seconds))
        )

    def defer(self, priorities: Mapping[str, int]) -> None:
        """Add a job for each run id. Jobs of equal priority are fetched in the order given."""
        jobs = [
            Job(queue=run_id, lock=run_id, queueing_lock=run_id, task_name=TASK, priority=priority)
            for run_id, priority in priorities.items()
        ]
        if jobs:
            _run_sync(self._manager.batch_defer_jobs_async(jobs))

    def fetch(self, worker: int, run_ids: Collection[str]) -> str | None:
        job = _run_sync(self._manager.fetch_job(list(run_ids), worker))
        return job.lock if job else None

    def finish(self, job: Job) -> None:
        """Delete the job, since the journal records all that happened."""
        _run_sync(self._manager.finish_job(job, Status.SUCCEEDED, delete_job=True))


class _BorrowedConnector(SyncPsycopgConnector):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    async def execute_query_all_async(self, query: Any, **arguments: Any) -> list[dict[str, Any]]:
        try:
            return self.execute_query_all_with_connection(self._connection, query, **arguments)
        except exceptions.ConnectorException as error:
            raise error.__cause__ or error from None

    async def execute_query_one_async(self, query: Any, **arguments: Any) -> dict[str, Any]:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: Any, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)


def _run_sync(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end. None of these ever suspends, since the connection blocks."""
    try:
        call.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("Procrastinate wants an event loop here")
