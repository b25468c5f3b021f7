"""The workers, as the commands show them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from loopd.storage import clock, run_queries
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.raw_sql import select
from loopd.storage.rows import WorkerRow

WorkerStatus = Literal["alive", "dead", "silent"]


@dataclass(frozen=True)
class LoginView:
    """An engine that is rate-limited until a time, or else logged out."""

    engine: str
    until: str | None


@dataclass(frozen=True)
class WorkerView:
    """The fields are the keys of a worker in JSON."""

    id: int
    host: str | None
    pid: int
    status: WorkerStatus
    silent_seconds: float | None
    started_at: str
    engines: list[str]
    jobs: int
    load: int
    runs: list[str]
    holds: list[LoginView]
    declines: dict[str, list[str]]
    """The runs that it cannot drive, by the reason."""


def list_workers(home: Home) -> list[WorkerView]:
    """Return the daemons. In a team that includes those that are dead or silent."""
    owned = [run for run in run_queries.pending(home) if run.owned]
    logins, declined = _unavailable_logins(home), _declined_runs(home)
    processes = Liveness(home).processes.values()
    views = []
    for row in sorted(processes, key=lambda row: (row.host, row.started_at)):
        if not (row.jobs and (row.alive or home.shared)):
            continue
        runs = [run.id for run in owned if run.worker == row.id]
        view = WorkerView(
            id=row.id,
            host=row.host or None,
            pid=row.pid,
            status=_status(home, row),
            silent_seconds=row.silent_seconds,
            started_at=row.started_at,
            engines=[name for name in row.engines.split(",") if name],
            jobs=row.jobs,
            load=len(runs),
            runs=runs,
            holds=logins[row.host],
            declines=declined[row.id],
        )
        views.append(view)
    return views


def _status(home: Home, row: WorkerRow) -> WorkerStatus:
    if row.alive:
        return "alive"
    return "dead" if row.host == home.host else "silent"


def _unavailable_logins(home: Home) -> dict[str, list[LoginView]]:
    by_host = defaultdict(list)
    query = "SELECT * FROM holds WHERE reason = 'login' OR until > ?"
    for row in select(home, query, [clock.stamp()]):
        by_host[row["host"]].append(LoginView(row["engine"], row["until"]))
    return by_host


def _declined_runs(home: Home) -> dict[int, dict[str, list[str]]]:
    by_worker: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for row in select(home, "SELECT * FROM refusals WHERE reason = 'no_worker' ORDER BY run_id"):
        by_worker[row["worker"]].setdefault(row["detail"], []).append(row["run_id"])
    return by_worker
