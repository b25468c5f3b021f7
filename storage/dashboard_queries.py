"""The dashboard's lists of runs and repositories. They leave out those of evaluations."""

from collections.abc import Collection
from itertools import islice

from loopd.storage.home import Home
from loopd.storage.raw_sql import select
from loopd.storage.rows import RunRow
from loopd.storage.run_queries import MAX_LIMIT, where, with_prerequisites

# Takes `_SCRATCH` as its value. See `StoredRun.is_evaluated`.
_NOT_EVALUATED = "repo NOT LIKE ? || id"
_SCRATCH = "%/scratch/"


def last_changed(
    home: Home, state: str, limit: int | None, *, without: Collection[str] = ()
) -> list[RunRow]:
    """Return the runs in a state, the last changed first."""
    clause = f"state = ? AND {_NOT_EVALUATED} ORDER BY updated_at DESC LIMIT ?"
    most = limit + len(without) if limit else MAX_LIMIT
    found = where(home, clause, [state, _SCRATCH, most])
    return with_prerequisites(home, islice((row for row in found if row.id not in without), limit))


def maybe_unmerged(home: Home, limit: int, skip: int) -> tuple[list[RunRow], bool]:
    """Return a page of the done runs that only git can tell from merged ones, and if more follow.

    Most cleaned runs are merged, so those would crowd out the rest.
    They are therefore taken from the same page of all done runs, by age.
    """
    has_change = f"product IN ('branch', 'integration') AND head != base AND {_NOT_EVALUATED}"
    no_ended_pull = "coalesce(pr_state, 'open') = 'open'"
    values = [_SCRATCH, limit + 1, skip]
    kept = f"""state = 'done' AND NOT cleaned AND {no_ended_pull} AND {has_change}
        ORDER BY updated_at DESC LIMIT ? OFFSET ?"""
    by_age = "SELECT id FROM runs WHERE state = 'done' ORDER BY created_at DESC LIMIT ? OFFSET ?"
    cleaned = f"""cleaned AND {no_ended_pull} AND {has_change}
        AND id IN ({by_age}) ORDER BY created_at DESC"""
    found = [
        *islice(where(home, kept, values, with_plan=False), limit),
        *where(home, cleaned, values, with_plan=False),
    ]
    has_more = bool(list(select(home, by_age, [1, skip + limit])))
    return found, has_more


def count_stopped(home: Home) -> int:
    """Return how many runs are blocked or paused."""
    query = (
        f"SELECT count(*) AS n FROM runs WHERE state IN ('blocked', 'paused') AND {_NOT_EVALUATED}"
    )
    return sum(row["n"] for row in select(home, query, [_SCRATCH]))


def repos(home: Home) -> list[str]:
    """Return the repositories that have runs."""
    # DISTINCT would read the index's entry of every run.
    query = f"""WITH RECURSIVE found(repo) AS (
            SELECT min(repo) FROM runs WHERE {_NOT_EVALUATED}
            UNION ALL
            SELECT (SELECT min(repo) FROM runs WHERE repo > found.repo AND {_NOT_EVALUATED})
            FROM found WHERE found.repo IS NOT NULL)
        SELECT repo FROM found WHERE repo IS NOT NULL"""
    return [row["repo"] for row in select(home, query, [_SCRATCH] * 2)]
