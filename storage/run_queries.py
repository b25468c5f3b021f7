"""Finds and lists runs. This module stays light, so that `status` starts quickly."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Literal, cast

from loopd.common.errors import InputError
from loopd.statemachine import states
from loopd.statemachine.states import RunStatus
from loopd.storage import locks, prerequisites
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.outage_queries import HOST_WIDE
from loopd.storage.raw_sql import RawRow, select
from loopd.storage.rows import BatchRow, RunRow, StoredRun

NamedTable = Literal["runs", "batches"]
_NEWEST_FIRST = "ORDER BY created_at DESC"
MAX_LIMIT = 2**62
# These are ranges, so that the index on the state skips the finished runs.
_UNFINISHED = "state < 'cancelled' OR state > 'done' OR (state > 'cancelled' AND state < 'done')"
_ACTIVE = f"({_UNFINISHED}) AND state NOT IN ('blocked', 'paused')"
_HOLDS = "FROM holds WHERE holds.host = runs.host"
_RUNS = f"""SELECT *,
    (SELECT withdrawal FROM issues WHERE issues.run_id = runs.id) AS withdrawal,
    (SELECT issues.state FROM issues WHERE issues.run_id = runs.id) AS issue_state,
    (SELECT count(*) FROM messages WHERE messages.run_id = runs.id) AS stored_messages,
    (SELECT max(until) {_HOLDS}) AS limited_until,
    EXISTS (SELECT 1 {_HOLDS} AND holds.reason = 'login') AS logged_out,
    EXISTS (SELECT 1 {_HOLDS} AND holds.reason = 'outage') AS has_outage,
    (SELECT min(holds.detail) {_HOLDS} AND substr(login, 1, {len(HOST_WIDE)}) = '{HOST_WIDE}')
        AS host_outage
    FROM runs"""
_IN_QUEUE = "(managed OR state = 'waiting')"
_PENDING = f"({_UNFINISHED}) AND {_IN_QUEUE}"
_BATCHES = """SELECT *,
    EXISTS (SELECT 1 FROM schedules WHERE schedules.name = schedule AND NOT paused) AS recurs,
    (SELECT sum(cost_usd) FROM members WHERE batch = batches.id) AS spent,
    (SELECT coalesce(sum(unpriced_calls), 0) FROM members WHERE batch = batches.id)
        AS unpriced_calls
    FROM batches"""


def where(
    home: Home, clause: str, values: Sequence[object] = (), *, with_plan: bool = True
) -> Iterator[RunRow]:
    """Yield the runs that a WHERE clause selects, without `prerequisites`.

    `with_plan` looks for each one's `plan_file`, which costs a disk access.
    """
    return _run_rows(home, select(home, f"{_RUNS} WHERE {clause}", values), with_plan=with_plan)


def with_prerequisites(
    home: Home, found: Iterable[RunRow], stalled: Mapping[str, int] | None = None
) -> list[RunRow]:
    """Return the runs, each with the parents and members that it may have to wait for."""
    rows = list(found)
    known = {row.id: row for row in rows}
    known |= by_id(home, prerequisites.unknown(rows, known))
    if prerequisites.needs_ancestors(rows, known):  # one query is quicker than following a chain
        known = {row.id: row for row in where(home, _UNFINISHED)} | known
        known |= by_id(home, prerequisites.unknown(known.values(), known))
    return prerequisites.attach(rows, known, stalled or {})


def by_id(home: Home, ids: Collection[str]) -> dict[str, RunRow]:
    """Return those of these runs that exist, without `plan_file` and `prerequisites`."""
    if not ids:
        return {}
    return {row.id: row for row in where(home, f"id IN ({_marks(ids)})", [*ids], with_plan=False)}


def find(home: Home, reference: str) -> RunRow:
    """Return the run with this id, else the newest of this name, else the one with this prefix."""
    row = _look_up(home, _RUNS, reference)
    if row is None:
        raise InputError(f"there is no run {reference!r}. `loopd status --all` lists the runs.")
    return with_prerequisites(home, _run_rows(home, [row]))[0]


def find_batch(home: Home, reference: str) -> BatchRow:
    row = _look_up(home, _BATCHES, reference)
    if row is None:
        raise InputError(f"there is no batch {reference!r}. `loopd status RUN` shows its batch.")
    return BatchRow(**row)


def newest(
    home: Home,
    *,
    limit: int | None = None,
    statuses: Sequence[str] = (),
    repo: str | None = None,
    batch: str | None = None,
    since: str | None = None,
    containing: str | None = None,
    skip: int = 0,
) -> list[RunRow]:
    """Return the runs that pass all the given filters, newest first."""
    pattern = f"%{_escape_like(containing)}%" if containing else None
    filters = {
        "lower(name || ' ' || id) LIKE lower(?) ESCAPE '!'": pattern,
        "repo = ?": repo,
        "id IN (SELECT run_id FROM members WHERE batch = ?)": batch,
        "updated_at >= ?": since,
    }
    conditions = ["TRUE", *(condition for condition, value in filters.items() if value)]
    values = [value for value in filters.values() if value]
    unwanted = [state for state in states.STOPPED if statuses and state not in statuses]
    if unwanted:
        conditions.append(f"state NOT IN ({_marks(unwanted)})")
        values += unwanted
    clause = f"{' AND '.join(conditions)} {_NEWEST_FIRST}"
    end = min(skip + limit, MAX_LIMIT) if limit else limit
    # A status depends on locks too, so the database cannot count the rows that have it.
    if limit and not statuses:
        clause += f" LIMIT {end}"
    wanted = (row for row in where(home, clause, values) if not statuses or row.status in statuses)
    return with_prerequisites(home, islice(wanted, skip, end))


def unfinished(home: Home) -> list[RunRow]:
    return with_prerequisites(home, where(home, _UNFINISHED))


def active(home: Home) -> list[RunRow]:
    """Return the unfinished runs that are neither blocked nor paused."""
    return with_prerequisites(home, where(home, _ACTIVE))


def active_in_queue(home: Home) -> Iterator[RunRow]:
    """Yield the active runs that came through the queue, with no `plan_file` or `prerequisites`."""
    return where(home, f"{_ACTIVE} AND managed", with_plan=False)


def pending(home: Home) -> list[RunRow]:
    """Return the unfinished runs that came through the queue, and all that are waiting."""
    return with_prerequisites(home, where(home, _PENDING))


def to_dispatch(
    home: Home, stalled: Mapping[str, int] | None = None, among: Collection[str] | None = None
) -> list[RunRow]:
    """Return the pending runs without `plan_file`, which is only shown and costs a disk access.

    `stalled` is what a dispatcher knows beyond the rows. See `prerequisites.attach`.
    """
    clause = _PENDING
    if among is not None:
        # Without the ranges of `_UNFINISHED`, so that the database goes by the ids.
        clause = f"""id IN ({_marks(among) or "NULL"}) AND {_IN_QUEUE}
            AND state NOT IN ('done', 'cancelled')"""
    found = where(home, clause, list(among or ()), with_plan=False)
    return with_prerequisites(home, found, stalled)


def with_owner(home: Home) -> set[str]:
    """Return the ids of the runs that a process owns, or owned when it died."""
    return {row["id"] for row in select(home, "SELECT id FROM runs WHERE owner IS NOT NULL")}


def stopped_or_queued_since(home: Home, since: str) -> dict[str, int]:
    """Return the last entry's number of each such run that has changed since a time."""
    wanted = [*states.STOPPED, states.QUEUED]
    query = f"SELECT id, seq FROM runs WHERE state IN ({_marks(wanted)}) AND updated_at >= ?"
    return {row["id"]: row["seq"] for row in select(home, query, [*wanted, since])}


def integrations(home: Home, *, schedule: str | None = None, since: str = "") -> list[RunRow]:
    """Return the integrations that have changed since a time, oldest first."""
    clause, values = "product = 'integration' AND updated_at >= ?", [since]
    if schedule:
        clause += " AND batch IN (SELECT id FROM batches WHERE schedule = ?)"
        values.append(schedule)
    return with_prerequisites(home, where(home, f"{clause} ORDER BY created_at", values))


def last_event_in(home: Home, run_id: str, state: str) -> str | None:
    """Return the JSON of the last event that happened to a run in this state."""
    query = "SELECT data FROM journal WHERE run_id = ? AND from_state = ? ORDER BY seq DESC LIMIT 1"
    return next((row["data"] for row in select(home, query, [run_id, state])), None)


def newest_batches(home: Home, limit: int) -> list[BatchRow]:
    rows = select(home, f"{_BATCHES} {_NEWEST_FIRST} LIMIT ?", [limit])
    return [BatchRow(**row) for row in rows]


def count_states(home: Home, batch: str) -> dict[str, int]:
    """Return how many of a batch's runs are in each state."""
    query = """SELECT state, count(*) AS n FROM members JOIN runs ON id = run_id
        WHERE members.batch = ? GROUP BY state"""
    return {row["state"]: row["n"] for row in select(home, query, [batch])}


def names(home: Home, table: NamedTable, start: str) -> list[tuple[str, str]]:
    """Return the id and name of the newest rows whose id or name begins with `start`."""
    clause = "id LIKE ? ESCAPE '!' OR name LIKE ? ESCAPE '!'"
    query = f"SELECT id, name FROM {table} WHERE {clause} {_NEWEST_FIRST} LIMIT 200"
    pattern = f"{_escape_like(start)}%"
    return [(row["id"], row["name"]) for row in select(home, query, [pattern, pattern])]


def branches(home: Home, repo: str) -> dict[str, str]:
    """Return the id of the newest run on each branch of a repository."""
    rows = select(home, "SELECT branch, id FROM runs WHERE repo = ? ORDER BY created_at", [repo])
    return {row["branch"]: row["id"] for row in rows}


def heads_on_urls(home: Home) -> dict[str, str]:
    """Return the head commit of each run on a git URL that has made commits, by the run's id."""
    rows = select(home, "SELECT id, head FROM runs WHERE repo NOT LIKE ? AND head != base", ["/%"])
    return {row["id"]: row["head"] for row in rows}


def has_schedules(home: Home) -> bool:
    return bool(list(select(home, "SELECT 1 FROM schedules WHERE NOT paused LIMIT 1")))


def _marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def _escape_like(text: str) -> str:
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _look_up(home: Home, table: str, reference: str) -> RawRow | None:
    for clause in ("id = ?", "name = ?"):
        for row in select(home, f"{table} WHERE {clause} {_NEWEST_FIRST} LIMIT 1", [reference]):
            return row
    # In a language's sort order, ~ does not come after the letters.
    column = 'id COLLATE "C"' if home.shared else "id"
    prefixed = f"{table} WHERE {column} > ? AND {column} < ? LIMIT 6"
    rows = list(select(home, prefixed, [reference, reference + "~"])) if reference else []
    if len(rows) > 1:
        ids = ", ".join(row["id"] for row in rows)
        raise InputError(f"{reference!r} starts several ids ({ids}). Give more of the id.")
    return next(iter(rows), None)


def _run_rows(home: Home, rows: Iterable[RawRow], *, with_plan: bool = True) -> Iterator[RunRow]:
    """Add to each stored run what is true of its processes, its batch and its workers now."""
    liveness = Liveness(home)
    batch_of = cache(lambda batch: find_batch(home, batch))
    has_foreground = cache(lambda name: locks.is_held(home.foreground_lock(name)))
    for row in rows:
        run, status, owned = _with_status(home, _stored_run(home, row), liveness)
        elsewhere = run.host != home.host
        pending = run.state not in states.ENDED and (run.managed or run.state == states.WAITING)
        any_host = pending and run.managed and run.portable
        reachable = pending and (any_host or not elsewhere)
        may_have_step = not elsewhere and run.state not in states.STOPPED
        has_plan = with_plan and not elsewhere and home.plan(run.id).exists()
        yield RunRow(
            **vars(run),
            status=status,
            owned=owned,
            elsewhere=elsewhere,
            step_alive=may_have_step and locks.is_held(home.step_lock(run.id)),
            active_batch=batch_of(run.batch) if pending and run.batch else None,
            has_foreground=reachable
            and any(has_foreground(name) for name in (run.id, run.batch) if name),
            has_daemon=pending and liveness.has_daemon_for(run),
            any_host=any_host,
            reserved=any_host and elsewhere and liveness.is_reserved(run),
            host_silent=any_host and elsewhere and liveness.is_host_silent(run),
            refusal=liveness.refusal(run) if any_host else None,
            plan_file=str(home.plan(run.id)) if has_plan else None,
        )


def _stored_run(home: Home, row: RawRow) -> StoredRun:
    if row["host"] == home.host and not row["worktree"].startswith(f"{home.root}/worktrees/"):
        _move_paths(home, row)
    row["portable"] = row.pop("mobile")
    # SQLite has only 0 and 1.
    for flag in ("portable", "managed", "cleaned", "logged_out", "has_outage"):
        row[flag] = bool(row[flag])
    if row["tests_proven"] is not None:
        row["tests_proven"] = bool(row["tests_proven"])
    return StoredRun(**row)


def _move_paths(home: Home, row: RawRow) -> None:
    """Point a row's paths into this home, which has been restored or moved from another path."""
    old_root = row["worktree"].rpartition("worktrees/")[0]
    row["worktree"] = str(home.workspace(row["id"]))
    for column in ("description", "config_path"):
        if old_root and row[column] and row[column].startswith(old_root):
            row[column] = str(home.root / row[column].removeprefix(old_root))


def _with_status(
    home: Home, run: StoredRun, liveness: Liveness
) -> tuple[StoredRun, RunStatus, bool]:
    """Return the run, which may have been read again, its status, and whether it is owned."""
    owned = bool(run.owner) and liveness.is_owned(run)
    if run.state in states.STOPPED or not run.owner:
        return run, cast(RunStatus, run.state), owned
    if owned:
        return run, states.RUNNING, True
    if run.state == states.QUEUED and run.managed:
        return run, states.QUEUED, False
    # The owner may have finished since the row was read.
    latest = _stored_run(home, next(select(home, f"{_RUNS} WHERE id = ?", [run.id])))
    if vars(latest) != vars(run):
        return _with_status(home, latest, Liveness(home))
    return run, states.INTERRUPTED, False
