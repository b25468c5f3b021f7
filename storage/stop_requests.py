"""Requests to stop a run, which anyone may leave for its owner.

A request is a row in the database. Until that is written, it is a symbolic link in the home, which
takes no room on a full disk and does not wait for a locked database.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, delete, insert, select

from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.tables import requests

StopKind = Literal["pause", "pause_now", "cancel"]
KINDS: tuple[StopKind, ...] = ("pause", "pause_now", "cancel")
"""The weakest comes first."""
# A longer target would not fit into the link's inode.
_MAX_TARGET_BYTES = 59
_OF_RUN = select(requests.c.kind, requests.c.actor).where(requests.c.run_id == bindparam("run_id"))


class StopRequest(NamedTuple):
    kind: StopKind
    actor: str

    @property
    def urgent(self) -> bool:
        """Whether the step in flight is to be stopped."""
        return self.kind != "pause"


def leave(home: Home, run_ids: Iterable[str], request: StopRequest) -> bool:
    """Leave a request in the home, for an owner on this host. Return whether that has worked."""
    actor = request.actor.encode()[:_MAX_TARGET_BYTES].decode(errors="ignore")
    try:
        for run_id in run_ids:
            with suppress(FileExistsError):
                _link(home, run_id, request.kind).symlink_to(actor)
    except OSError:
        return False
    return True


def add(database: Database, run_ids: Collection[str], request: StopRequest) -> None:
    """Store a request in the database, in place of any that `leave` has left."""
    with database.writing(exclusive=False) as connection:
        for run_id in run_ids:
            connection.execute(insert(requests), {"run_id": run_id, **request._asdict()})
    for run_id in run_ids:
        _link(database.home, run_id, request.kind).unlink(missing_ok=True)


def strongest(database: Database, run_id: str) -> StopRequest | None:
    found = []
    for kind in KINDS:  # first, since a link is removed only once its row is there
        with suppress(FileNotFoundError):
            found.append(StopRequest(kind, str(_link(database.home, run_id, kind).readlink())))
    with database.reading() as connection:
        found += [StopRequest(*row) for row in connection.execute(_OF_RUN, {"run_id": run_id})]
    return max(found, key=lambda request: KINDS.index(request.kind), default=None)


def withdraw(database: Database, run_id: str) -> None:
    """Delete a run's requests. A resume overrules those that a dead owner did not carry out."""
    with database.writing(exclusive=False) as connection:
        delete_rows(connection, run_id, KINDS)
    delete_links(database.home, run_id, KINDS)


def delete_rows(connection: Connection, run_id: str, kinds: Collection[StopKind]) -> None:
    connection.execute(
        delete(requests).where(requests.c.run_id == run_id, requests.c.kind.in_(kinds))
    )


def delete_links(home: Home, run_id: str, kinds: Iterable[StopKind]) -> None:
    for kind in kinds:
        _link(home, run_id, kind).unlink(missing_ok=True)


def _link(home: Home, run_id: str, kind: StopKind) -> Path:
    return home.lock(f"{run_id}.{kind}")
