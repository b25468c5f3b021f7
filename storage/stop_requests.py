"""Requests to stop a run, which anyone may leave for its owner."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from sqlalchemy import delete, insert, select

from loopd.storage.database import Database
from loopd.storage.tables import requests

StopKind = Literal["pause", "pause_now", "cancel"]
_WEAKEST_FIRST: tuple[StopKind, ...] = ("pause", "pause_now", "cancel")


class StopRequest(NamedTuple):
    kind: StopKind
    actor: str

    @property
    def urgent(self) -> bool:
        """Whether the step in flight is to be stopped."""
        return self.kind != "pause"


def add(database: Database, run_ids: Iterable[str], request: StopRequest) -> None:
    with database.writing(exclusive=False) as connection:
        for run_id in run_ids:
            connection.execute(insert(requests), {"run_id": run_id, **request._asdict()})


def strongest(database: Database, run_id: str) -> StopRequest | None:
    query = select(requests.c.kind, requests.c.actor).where(requests.c.run_id == run_id)
    with database.reading() as connection:
        found = [StopRequest(*row) for row in connection.execute(query)]
    return max(found, key=lambda request: _WEAKEST_FIRST.index(request.kind), default=None)


def withdraw(database: Database, run_id: str) -> None:
    """Delete a run's requests. A resume overrules those that a dead owner did not carry out."""
    with database.writing(exclusive=False) as connection:
        connection.execute(delete(requests).where(requests.c.run_id == run_id))
