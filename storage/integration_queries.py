"""Finds the integrations that a run is a member of."""

from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.raw_sql import select
from loopd.storage.rows import RunRow


def with_member(home: Home, run_id: str) -> list[RunRow]:
    query = "SELECT id FROM runs WHERE product = 'integration' AND members LIKE ?"
    ids = [row["id"] for row in select(home, query, [f'%"{run_id}"%'])]
    return [run_queries.find(home, id) for id in ids]
