"""Finds and lists runs. This module stays light, so that `status` starts quickly."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Literal

from loopd.common.errors import InputError
from loopd.statemachine import states
from loopd.storage import locks
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.raw_sql import Row as Row
from loopd.storage.raw_sql import select

Named = Literal["runs", "batches"]
_NEWEST_FIRST = "ORDER BY created_at DESC"
# Ranges, so that the index on the state passes over the finished runs.
_UNFINISHED = "state < 'cancelled' OR state > 'done' OR (state > 'cancelled' AND state < 'done')"
_RUNS = """SELECT *,
    (SELECT state FROM runs AS parent WHERE parent.id = runs.after_run) AS parent_state,
    (SELECT name FROM runs AS parent WHERE parent.id = runs.after_run) AS parent_name,
    (SELECT remedy FROM runs AS parent WHERE parent.id = runs.after_run) AS parent_remedy,
    (SELECT max(until) FROM holds WHERE holds.host = runs.host) AS limited_until,
    EXISTS (SELECT 1 FROM holds WHERE holds.host = runs.host AND until IS NULL) AS logged_out
    FROM runs"""
_PENDING = f"{_RUNS} WHERE ({_UNFINISHED}) AND (managed OR state = 'waiting')"
_BATCHES = """SELECT *,
    (SELECT sum(cost_usd - cost_before) FROM members JOIN runs ON runs.id = run_id
        WHERE members.batch = batches.id) AS spent
    FROM batches"""


def find(home: Home, reference: str) -> Row:
    """The run with this id, else the newest with this name, else the only one with this prefix."""
    if not (row := _referred_to(home, _RUNS, reference)):
        raise InputError(f"there is no run {reference!r}. `loopd status --all` lists the runs.")
    return next(_completed(home, [row]))


def find_batch(home: Home, reference: str) -> Row:
    if not (row := _referred_to(home, _BATCHES, reference)):
        raise InputError(f"there is no batch {reference!r}. `loopd status RUN` names a run's.")
    return row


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
) -> list[Row]:
    given = {
        "lower(name || ' ' || id) LIKE lower(?) ESCAPE '!'": containing
        and f"%{_literal(containing)}%",
        "repo = ?": repo,
        "id IN (SELECT run_id FROM members WHERE batch = ?)": batch,
        "updated_at >= ?": since,
    }
    conditions = ["TRUE", *(condition for condition, value in given.items() if value)]
    values = list(filter(None, given.values()))
    if unwanted := [state for state in states.STOPPED if statuses and state not in statuses]:
        conditions.append(f"state NOT IN ({', '.join('?' * len(unwanted))})")
        values += unwanted
    most = f"LIMIT {min(skip + limit, 2**62)}" if limit and not statuses else ""
    rows = select(home, f"{_RUNS} WHERE {' AND '.join(conditions)} {_NEWEST_FIRST} {most}", values)
    shown = _completed(home, rows)
    wanted = (row for row in shown if not statuses or row["status"] in statuses)
    return list(islice(wanted, skip, limit and min(skip + limit, 2**62)))


def unfinished(home: Home) -> list[Row]:
    return list(_completed(home, select(home, f"{_RUNS} WHERE {_UNFINISHED}")))


def pending(home: Home) -> list[Row]:
    """The unfinished runs that came through the queue, and all that are waiting."""
    return list(_completed(home, select(home, _PENDING)))


def to_dispatch(home: Home) -> Iterator[Row]:
    """The pending runs without `plan`, which is only for showing and costs a look at the disk."""
    return _as_they_stand(home, select(home, _PENDING))


def newest_batches(home: Home, limit: int) -> list[Row]:
    """Each with `states`, the number of its runs in each."""
    found = list(select(home, f"{_BATCHES} {_NEWEST_FIRST} LIMIT ?", [limit]))
    tally = (
        "SELECT state, count(*) AS n FROM members JOIN runs ON id = run_id WHERE members.batch = ?"
    )
    each = (select(home, f"{tally} GROUP BY state", [batch["id"]]) for batch in found)
    return [
        b | {"states": {r["state"]: r["n"] for r in rows}}
        for b, rows in zip(found, each, strict=True)
    ]


def repos(home: Home) -> list[str]:
    return [row["repo"] for row in select(home, "SELECT DISTINCT repo FROM runs ORDER BY repo")]


def names(home: Home, table: Named, start: str) -> list[tuple[str, str]]:
    """The ids and names of the newest of which either starts so."""
    where = "id LIKE ? ESCAPE '!' OR name LIKE ? ESCAPE '!'"
    query = f"SELECT id, name FROM {table} WHERE {where} {_NEWEST_FIRST} LIMIT 200"
    return [(row["id"], row["name"]) for row in select(home, query, [f"{_literal(start)}%"] * 2)]


def branches(home: Home, repo: str) -> dict[str, str]:
    """The newest run on each."""
    rows = select(home, "SELECT branch, id FROM runs WHERE repo = ? ORDER BY created_at", [repo])
    return {row["branch"]: row["id"] for row in rows}


def heads_on_urls(home: Home) -> dict[str, str]:
    rows = select(home, "SELECT id, head FROM runs WHERE repo NOT LIKE ? AND head != base", ["/%"])
    return {row["id"]: row["head"] for row in rows}


def has_schedules(home: Home) -> bool:
    return bool(list(select(home, "SELECT 1 FROM schedules WHERE NOT paused LIMIT 1")))


def _literal(text: str) -> str:
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def _referred_to(home: Home, table: str, reference: str) -> Row | None:
    for where in ("id = ?", "name = ?"):
        for row in select(home, f"{table} WHERE {where} {_NEWEST_FIRST} LIMIT 1", [reference]):
            return row
    id = 'id COLLATE "C"' if home.shared else "id"  # a language's order has no place for ~
    prefixed = f"{table} WHERE {id} > ? AND {id} < ? LIMIT 6"
    rows = list(select(home, prefixed, [reference, reference + "~"])) if reference else []
    if len(rows) > 1:
        ids = ", ".join(row["id"] for row in rows)
        raise InputError(f"{reference!r} starts several ids ({ids}). Give more of the id.")
    return next(iter(rows), None)


def _completed(home: Home, rows: Iterable[Row]) -> Iterator[Row]:
    for row in _as_they_stand(home, rows):
        plan = home.plan(row["id"])
        yield row | {"plan": not row["elsewhere"] and plan.exists() and str(plan)}


def _as_they_stand(home: Home, rows: Iterable[Row]) -> Iterator[Row]:
    """With who is there for it, and for an unfinished run the terms of its batch."""
    liveness, batch = Liveness(home), cache(lambda id: find_batch(home, id))
    is_attended = cache(lambda id: locks.is_held(home.foreground_lock(id)))
    for row in (_with_status(home, row, liveness) for row in rows):
        looked_after = row["state"] not in states.ENDED and (
            row["managed"] or row["state"] == states.WAITING
        )
        roams = bool(looked_after and row["managed"] and row["mobile"])
        in_reach = roams or not row["elsewhere"]
        charges = filter(None, (row["id"], row["batch"]) if looked_after and in_reach else ())
        row |= {
            "terms": batch(row["batch"]) if looked_after and row["batch"] else None,
            "attended": any(map(is_attended, charges)),
            "daemon": bool(looked_after) and liveness.is_served(row),
            "roams": roams,
            "reserved": roams and row["elsewhere"] and liveness.is_wanted_where_it_is(row),
            "silenced": roams and row["elsewhere"] and liveness.may_be_cut_off(row),
            "refusal": liveness.refusal(row) if roams else None,
        }
        yield row


def _with_status(home: Home, row: Row, liveness: Liveness) -> Row:
    status, state = row["state"], row["state"]
    owned = bool(row["owner"]) and liveness.is_owned(row)
    if state not in states.STOPPED and row["owner"]:
        if owned:
            status = states.RUNNING
        elif not (state == states.QUEUED and row["managed"]):
            # The owner may have finished since the row was read.
            latest = next(select(home, f"{_RUNS} WHERE id = ?", [row["id"]]))
            if latest != row:
                return _with_status(home, latest, Liveness(home))
            status = states.INTERRUPTED
    here = row["host"] == home.host
    alive = here and state not in states.STOPPED and locks.is_held(home.step_lock(row["id"]))
    row |= {"status": status, "owned": owned, "elsewhere": not here, "step_alive": alive}
    return row
