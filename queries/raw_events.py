"""Reads some of a run's events as plain JSON, for the views that `status` loads."""

import json
from typing import Any

from loopd.storage.home import Home
from loopd.storage.raw_sql import select


def read_events(home: Home, run_id: str, *types: str) -> list[dict[str, Any]]:
    marks = ", ".join("?" for _ in types)
    query = f"SELECT data FROM journal WHERE run_id = ? AND event IN ({marks}) ORDER BY seq"
    return [json.loads(row["data"]) for row in select(home, query, [run_id, *types])]
