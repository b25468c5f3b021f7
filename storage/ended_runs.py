"""Lists the runs that are done or cancelled, cheaply enough for a daemon to ask again and again."""

from typing import NamedTuple

from loopd.storage.home import Home
from loopd.storage.raw_sql import select


class EndedRun(NamedTuple):
    id: str
    seq: int
    repo: str
    branch: str
    base: str
    config_path: str | None
    updated_at: str
    cleaned: bool
    host: str


def listed(home: Home) -> list[EndedRun]:
    """Return them in the order in which they ended."""
    query = f"""SELECT {", ".join(EndedRun._fields)} FROM runs
        WHERE state IN ('done', 'cancelled') ORDER BY updated_at"""
    return [EndedRun(**row) for row in select(home, query, [])]
