"""Which workers live, and which runs they have declined. This module stays light, for `status`."""

from collections import defaultdict
from functools import cached_property

from loopd.storage import locks
from loopd.storage.home import Home
from loopd.storage.raw_sql import Row, select

# Nobody's silence counts while the server was down. The server's clock alone is used.
_HEARD = """SELECT workers.*, extract(epoch FROM now() - last_heartbeat)::float AS silent_seconds,
    extract(epoch FROM now() - greatest(last_heartbeat, pg_postmaster_start_time())) < timeout
        AS alive
    FROM workers JOIN procrastinate_workers USING (id)"""
# A limit ends by itself, and a login is sooner mended than an engine installed.
_MOST_HOPEFUL = ("usage_limit", "login", "no_worker")


class Liveness:
    """As it is at the first question."""

    def __init__(self, home: Home) -> None:
        self._home = home

    @cached_property
    def processes(self) -> dict[int, Row]:
        """Daemons, and in a team also the commands that own a run."""
        home = self._home
        query = _HEARD if home.shared else "SELECT *, NULL AS silent_seconds FROM workers"
        rows = {row["id"]: row for row in select(home, query)}
        for row in rows.values():
            if row["host"] == home.host and row["jobs"]:  # here a lock tells at once
                row["alive"] = locks.is_held(home.worker_lock(row["id"]))
        return rows

    @cached_property
    def daemons(self) -> list[Row]:
        return [row for row in self.processes.values() if row["jobs"] and row["alive"]]

    @cached_property
    def has_local_daemon(self) -> bool:
        return locks.is_shared(self._home.daemon_lock())

    def is_owned(self, run: Row) -> bool:
        here = bool(run["owner"]) and locks.is_held(self._home.owner_lock(run["id"]))
        return here or self.is_on_other_host(run["worker"])

    def is_on_other_host(self, worker: int | None) -> bool:
        """Whether it lives, on another host."""
        found = self.processes.get(worker) if worker and self._home.shared else None
        return bool(found and found["alive"] and found["host"] != self._home.host)

    def is_served(self, run: Row) -> bool:
        if run["host"] == self._home.host and self.has_local_daemon:
            return True
        able = (run["mobile"] or daemon["host"] == run["host"] for daemon in self._team)
        return any(able)

    def is_wanted_where_it_is(self, run: Row) -> bool:
        """Its host has the worktree, the agent and its conversation, and so comes first."""
        own = {daemon["id"] for daemon in self._team if daemon["host"] == run["host"]}
        return bool(run["phase"] and own and own - self._refusals[run["id"]].keys())

    def may_be_cut_off(self, run: Row) -> bool:
        """Whether it has begun on a host where a process has fallen silent."""
        there = (row for row in self.processes.values() if row["host"] == run["host"])
        return bool(run["phase"]) and not all(row["alive"] for row in there)

    def refusal(self, run: Row) -> Row | None:
        """If every worker has declined the run, the most hopeful of their reasons."""
        given = self._refusals[run["id"]] if run["mobile"] else {}
        if not (given and self._team and all(daemon["id"] in given for daemon in self._team)):
            return None
        each = (given[daemon["id"]] | {"host": daemon["host"]} for daemon in self._team)
        return min(each, key=lambda row: (_MOST_HOPEFUL.index(row["reason"]), row["until"] or ""))

    @property
    def _team(self) -> list[Row]:
        return self.daemons if self._home.shared else []

    @cached_property
    def _refusals(self) -> dict[str, dict[int, Row]]:
        found: dict[str, dict[int, Row]] = defaultdict(dict)
        for row in select(self._home, "SELECT * FROM refusals"):
            found[row["run_id"]][row["worker"]] = row
        return found
