"""Finds out which workers are alive, and which runs they decline. It stays light, for `status`."""

from collections import defaultdict
from functools import cached_property

from loopd.storage import locks
from loopd.storage.home import Home
from loopd.storage.raw_sql import select
from loopd.storage.rows import RefusalReason, RefusalRow, StoredRun, WorkerRow

_LOCAL_WORKERS = "SELECT *, NULL AS silent_seconds, FALSE AS alive FROM workers"
# Heartbeats that were missed while the server was down do not count. Only its clock is used.
_TEAM_WORKERS = """SELECT workers.*,
    extract(epoch FROM now() - last_heartbeat)::float AS silent_seconds,
    extract(epoch FROM now() - greatest(last_heartbeat, pg_postmaster_start_time())) < timeout
        AS alive
    FROM workers JOIN procrastinate_workers USING (id)"""
# A limit ends by itself, and logging in is quicker than installing an engine.
_SOONEST_FIXED_FIRST: tuple[RefusalReason, ...] = ("usage_limit", "outage", "login", "no_worker")


class Liveness:
    """A snapshot: each fact is read once, when it is first needed."""

    def __init__(self, home: Home) -> None:
        self._home = home

    @cached_property
    def processes(self) -> dict[int, WorkerRow]:
        """The daemons, and on PostgreSQL also the commands that own a run, by their ids."""
        home = self._home
        found = {}
        for row in select(home, _TEAM_WORKERS if home.shared else _LOCAL_WORKERS):
            if row["host"] == home.host and row["jobs"]:  # a lock is quicker than a timeout
                row["alive"] = locks.is_held(home.worker_lock(row["id"]))
            found[row["id"]] = WorkerRow(**row)
        return found

    @cached_property
    def daemons(self) -> list[WorkerRow]:
        """The living daemons, on all hosts."""
        return [row for row in self.processes.values() if row.jobs and row.alive]

    @cached_property
    def has_local_daemon(self) -> bool:
        return locks.is_shared(self._home.daemon_lock())

    def is_owned(self, run: StoredRun) -> bool:
        owned_here = bool(run.owner) and locks.is_held(self._home.owner_lock(run.id))
        return owned_here or self.is_on_other_host(run.worker)

    def is_on_other_host(self, worker: int | None) -> bool:
        """Return whether the worker is alive, and on another host."""
        found = self.processes.get(worker) if worker and self._home.shared else None
        return bool(found and found.alive and found.host != self._home.host)

    def has_daemon_for(self, run: StoredRun) -> bool:
        if run.host == self._home.host and self.has_local_daemon:
            return True
        return any(run.portable or daemon.host == run.host for daemon in self._team_daemons)

    def is_reserved(self, run: StoredRun) -> bool:
        """Return whether the run has begun on a host with a daemon that has not declined it.

        That host has the workspace, the agent and its conversation, and so comes first.
        """
        own = {daemon.id for daemon in self._team_daemons if daemon.host == run.host}
        return bool(run.phase and own and own - self._refusals[run.id].keys())

    def is_host_silent(self, run: StoredRun) -> bool:
        """Return whether the run has begun on a host where a process's heartbeats have stopped."""
        on_its_host = (row for row in self.processes.values() if row.host == run.host)
        return bool(run.phase) and not all(row.alive for row in on_its_host)

    def refusal(self, run: StoredRun) -> RefusalRow | None:
        """If every worker has declined the run, return the reason that will be gone soonest."""
        given = self._refusals[run.id] if run.portable else {}
        daemons = self._team_daemons
        if not (given and daemons and all(daemon.id in given for daemon in daemons)):
            return None
        return min(
            (given[daemon.id] for daemon in daemons),
            key=lambda row: (_SOONEST_FIXED_FIRST.index(row.reason), row.until or ""),
        )

    @property
    def _team_daemons(self) -> list[WorkerRow]:
        return self.daemons if self._home.shared else []

    @cached_property
    def _refusals(self) -> dict[str, dict[int, RefusalRow]]:
        """The refusals by run, and then by worker."""
        query = "SELECT refusals.*, host FROM refusals JOIN workers ON workers.id = worker"
        found: dict[str, dict[int, RefusalRow]] = defaultdict(dict)
        for row in select(self._home, query):
            run_id = row.pop("run_id")
            worker = row.pop("worker")
            found[run_id][worker] = RefusalRow(**row)
        return found
