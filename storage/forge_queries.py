"""Lists the runs that have an issue or a pull request."""

from loopd.storage.home import Home
from loopd.storage.raw_sql import select
from loopd.storage.rows import RunRow
from loopd.storage.run_queries import where, with_prerequisites

_HAS_WATCHED_ISSUE = """issue_url > '' AND host = ? AND NOT cleaned
    AND (state NOT IN ('done', 'cancelled') OR NOT EXISTS
        (SELECT 1 FROM issues WHERE issues.run_id = runs.id AND shown_seq = runs.seq))"""


def of_issue(home: Home, url: str) -> list[RunRow]:
    """Return the runs that an issue has had, oldest first."""
    rows = where(home, "issue_url = ? ORDER BY created_at", [url], with_plan=False)
    return with_prerequisites(home, rows)


def with_watched_issue(home: Home) -> list[RunRow]:
    """Return this host's runs with an issue, unless they have ended and its comment says so."""
    clause = f"{_HAS_WATCHED_ISSUE} ORDER BY created_at"
    return list(where(home, clause, [home.host], with_plan=False))


def with_open_pull(home: Home) -> list[RunRow]:
    return list(where(home, "pr_state = 'open'", with_plan=False))


def versions(home: Home) -> set[tuple[str, int]]:
    """Return what changes with the two lists above, for a daemon that asks every second."""
    query = f"""SELECT id, seq FROM runs WHERE pr_state = 'open'
        UNION ALL SELECT id, -seq FROM runs WHERE {_HAS_WATCHED_ISSUE}"""
    return {(row["id"], row["seq"]) for row in select(home, query, [home.host])}


def with_pull_that_needs_user(home: Home) -> list[RunRow]:
    clause = "pr_state = 'open' AND (pr_checks = 'failed' OR pr_note IS NOT NULL)"
    return [row for row in where(home, f"{clause} ORDER BY created_at DESC") if row.pull_needs_user]
