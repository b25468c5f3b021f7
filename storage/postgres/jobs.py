"""Procrastinate's jobs. One means "drive this run until it rests", and has the run as its lock.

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
    """Its calls, made in the caller's transaction. loopd has threads, not an event loop."""

    def __init__(self, connection: Connection) -> None:
        self._manager = JobManager(_Borrowed(connection))

    def register(self) -> int:
        return _wait(self._manager.register_worker())

    def beat(self, worker: int) -> None:
        _wait(self._manager.update_heartbeat(worker))

    def unregister(self, worker: int) -> None:
        _wait(self._manager.unregister_worker(worker))

    def prune(self, silent_seconds: float) -> list[int]:
        return _wait(self._manager.prune_stalled_workers(silent_seconds))

    def every(self, status: str | None = None) -> list[Job]:
        return list(_wait(self._manager.list_jobs_async(task=TASK, status=status)))

    def stalled(self, silent_seconds: float) -> list[Job]:
        return list(_wait(self._manager.get_stalled_jobs(seconds_since_heartbeat=silent_seconds)))

    def defer(self, priorities: Mapping[str, int]) -> None:
        """By the run's id. Among equals, the first is fetched first."""
        jobs = [
            Job(queue=id, lock=id, queueing_lock=id, task_name=TASK, priority=priority)
            for id, priority in priorities.items()
        ]
        if jobs:
            _wait(self._manager.batch_defer_jobs_async(jobs))

    def fetch(self, worker: int, run_ids: Collection[str]) -> str | None:
        job = _wait(self._manager.fetch_job(list(run_ids), worker))
        return job.lock if job else None

    def finish(self, job: Job) -> None:
        """It is deleted, since the journal has all that happened."""
        _wait(self._manager.finish_job(job, Status.SUCCEEDED, delete_job=True))


class _Borrowed(SyncPsycopgConnector):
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


def _wait(call: Coroutine[Any, Any, T]) -> T:
    """None of them ever suspends, since the connection blocks."""
    try:
        call.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("Procrastinate wants an event loop here")
