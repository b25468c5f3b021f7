"""Ownership of a run, which is the only way to append to its journal."""

import getpass
import json
import os
import shlex
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self

from sqlalchemy import Column, Connection, bindparam, exc, insert, select, update

from loopd.common.errors import DatabaseUnavailable, LoopdError, OwnedError
from loopd.common.log import get_logger
from loopd.common.redaction import Secrets
from loopd.common.text import plain
from loopd.statemachine import charges
from loopd.statemachine.events import Entry, Event, RunCreated
from loopd.statemachine.fold import fold
from loopd.statemachine.records import storable
from loopd.statemachine.run import Run
from loopd.statemachine.states import CANCELLED, DONE, PAUSED, QUEUED
from loopd.storage import chain, clock, locks, messages, outbox, projection, spending, stop_requests
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.rows import ATTACHED
from loopd.storage.tables import UNFINISHED, journal, runs

_log = get_logger(__name__)

_as_json = json.JSONEncoder(separators=(",", ":")).encode
_FULFILLED_REQUESTS: dict[str, tuple[stop_requests.StopKind, ...]] = {
    PAUSED: ("pause", "pause_now"),
    CANCELLED: stop_requests.KINDS,
}
_APPEND = insert(journal)
_ADVANCE = update(runs).where(
    runs.c.id == bindparam("run"),
    runs.c.seq == bindparam("last_seq"),
    runs.c.epoch == bindparam("my_epoch"),
)


class BranchTaken(LoopdError):
    """Another unfinished run works on the branch."""

    exit_code = 2


class WorkTaken(LoopdError):
    """Another run has the issue or the pull request."""

    exit_code = 2


class TakenOver(OwnedError):
    """This process was taken for dead, and its run has a new owner."""


def user() -> str:
    """Return the person at this machine, as the journal names them."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        name = str(os.getuid())
    return storable(f"{name}@{socket.gethostname()}")


class Journal:
    """A run that this process owns.

    The lock shows that the owner lives, and for other hosts its heartbeat does. The epoch fences
    out an owner that was taken for dead.
    """

    def __init__(
        self,
        database: Database,
        lock: BinaryIO,
        run: Run,
        previous: Mapping[str, Any] | None = None,
    ) -> None:
        """`previous` is the row's owner, epoch and seq before the claim, unless the run is new."""
        self.database, self.run, self.lock, self._previous = database, run, lock, previous
        self.epoch: int = previous["epoch"] + 1 if previous else 1

    @classmethod
    def create(
        cls, database: Database, event: RunCreated, secrets: Secrets, *, reuse: bool = False
    ) -> Self:
        """Write a new run, with this process as its owner."""
        lock = _lock_run(database, event.id, locks.CLAIM_SECONDS)
        try:
            owner = _this_process(database)
            with database.writing() as connection:
                run = begin(connection, event, user(), secrets, reuse=reuse, owner=owner)
        except BaseException:
            lock.close()
            raise
        return cls(database, lock, run)

    @classmethod
    def claim(
        cls,
        database: Database,
        run_id: str,
        seconds: float = locks.CLAIM_SECONDS,
        *,
        attached: bool = False,
    ) -> Self:
        """Become a run's owner and load it. Wait `seconds` for a present owner to leave.

        With `attached`, others are told that a person works in it.
        """
        _require_free_in_original(database.home, run_id)
        lock = _lock_run(database, run_id, seconds)
        this_run = runs.c.id == run_id
        try:
            take = (
                update(runs)
                .where(this_run)
                .values(epoch=runs.c.epoch + 1, **_this_process(database, attached=attached))
            )
            with database.writing(exclusive=False) as connection:
                owner = select(*runs.c["epoch", "seq", "owner", "worker"]).where(this_run)
                previous = (
                    connection.execute(owner.with_for_update(key_share=True)).mappings().first()
                )
                if previous and Liveness(database.home).is_on_other_host(previous["worker"]):
                    raise owned_error(run_id, previous["owner"])
                connection.execute(take)
            return cls(database, lock, _load(database, run_id), dict(previous or {}))
        except BaseException:
            lock.close()
            raise

    def append(
        self, event: Event, dest: str, actor: str, secrets: Secrets, message_id: int | None = None
    ) -> Entry:
        """Write an entry and update the run's row, in one transaction.

        That also deletes the stored message that the entry is for. If another one would be left
        behind by a run that becomes done, it raises `MessageWaiting`.
        """
        row, entry, run = _extend(self.run, self.run.id, event, dest, actor, secrets)
        expected = {"run": run.id, "last_seq": self.run.seq, "my_epoch": self.epoch}
        changes = projection.changes(self.run, run)
        fulfilled = _FULFILLED_REQUESTS.get(dest, ()) if dest != entry.source else ()
        call = charges.charge(self.run, entry.event)
        try:
            with self.database.writing(exclusive=False) as connection:
                if self.database.change(connection, _ADVANCE, changes | expected) != 1:
                    raise self._taken_over()
                self.database.change(connection, _APPEND, row._asdict())
                outbox.add_for_entry(connection, self.run, entry)
                if call and run.queue_entry:
                    spending.charge_batch(connection, run.id, call)
                if message_id is not None:
                    messages.delete_one(connection, message_id)
                if dest == DONE and entry.source != DONE:
                    messages.require_none(connection, run.id)
                elif dest == CANCELLED:
                    messages.delete_all(connection, run.id)
                if fulfilled:
                    stop_requests.delete_rows(connection, run.id, fulfilled)
        except exc.IntegrityError:
            raise _branch_taken(run) from None
        self.run = run
        stop_requests.delete_links(self.database.home, run.id, fulfilled)
        _log.debug(
            "run %s, entry %d: %s, %s to %s", run.id, run.seq, event.type, entry.source, dest
        )
        return entry

    def confirm(self) -> None:
        """Raise unless the run is still ours. Reload it if the reply to a commit was lost."""
        query = select(runs.c.epoch, runs.c.seq).where(runs.c.id == self.run.id)
        with self.database.reading() as connection:
            epoch, seq = connection.execute(query).first() or (None, None)
            if epoch != self.epoch:
                raise self._taken_over()
            if seq != self.run.seq:
                self.run = chain.load(connection, self.run.id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self.lock:
            try:
                self._release()
            except DatabaseUnavailable:
                if self.database.home.shared:  # or other hosts would see an owner for good
                    self.database.heartbeat.retry_later(self._release)

    def _release(self) -> None:
        """Give up the run. One that has not stopped keeps its owner, and shows as interrupted."""
        run, home = self.run, self.database.home
        mine = update(runs).where(runs.c.id == run.id, runs.c.epoch == self.epoch)
        if run.host != home.host and self._previous and self._previous["seq"] == run.seq:
            # Nothing came of the claim, so a silent owner may still continue with its agent.
            release = mine.where(runs.c.seq == run.seq).values(**self._previous)
        elif run.stopped or (run.state == QUEUED and run.queue_entry):
            release = mine.values(owner=None, worker=None)
        elif home.shared:
            release = mine.values(worker=None)
        else:
            return
        with self.database.writing(exclusive=False) as connection:
            connection.execute(release)

    def _taken_over(self) -> TakenOver:
        return TakenOver(f"another process has taken over run {self.run.id}")


def begin(
    connection: Connection,
    event: RunCreated,
    actor: str,
    secrets: Secrets,
    *,
    reuse: bool,
    owner: Mapping[str, object] | None = None,
) -> Run:
    """Write a run's first entry. With `reuse`, its branch may have been a finished run's."""
    row, _, run = _extend(None, event.id, event, QUEUED, actor, secrets)
    if event.issue and not event.origin:  # a fork shares its parent's issue
        _require_free(connection, runs.c.issue_url, event.issue.url)
    if run.pr_url:
        _require_free(connection, runs.c.pr_url, run.pr_url)
    same_branch = select(runs.c.id).where(runs.c.repo == event.repo, runs.c.branch == event.branch)
    if connection.scalar(same_branch.where(UNFINISHED) if reuse else same_branch):
        raise _branch_taken(run)
    own = {
        "id": run.id,
        "epoch": 1,
        "batch": event.queue_entry and event.queue_entry.batch,
        **(owner or {}),
    }
    connection.execute(insert(runs), projection.summary(run) | own)
    connection.execute(_APPEND, row._asdict())
    return run


def _require_free(connection: Connection, column: Column[str], url: str) -> None:
    holder = connection.scalar(select(runs.c.id).where(column == url, runs.c.state != CANCELLED))
    if holder:
        raise WorkTaken(f"run {holder} has just taken {url}. See `loopd status {holder}`.")


def _extend(
    run: Run | None, run_id: str, event: Event, dest: str, actor: str, secrets: Secrets
) -> tuple[chain.JournalRow, Entry, Run]:
    """Return the next row, its entry, and the run after it.

    The run is folded from the stored text, exactly as a replay will fold it.
    """
    data = _as_json(event.model_dump(context=secrets))
    seq, source, previous = (run.seq + 1, run.state, run.hash) if run else (1, QUEUED, "")
    who = plain(actor)  # it may contain what an engine calls its model
    row = chain.JournalRow(
        run_id, seq, clock.stamp(), event.type, source, dest, who, data, previous
    )
    row = row._replace(hash=row.digest())
    entry = row.entry()
    return row, entry, fold(run, entry)


def _load(database: Database, run_id: str) -> Run:
    with database.reading() as connection:
        run = chain.load(connection, run_id)
    projection.rebuild_text(database, run)
    return run


def _lock_run(database: Database, run_id: str, seconds: float) -> BinaryIO:
    lock = locks.acquire(database.home.owner_lock(run_id), seconds)
    if lock:
        return lock
    with database.reading() as connection:
        owner = connection.scalar(select(runs.c.owner).where(runs.c.id == run_id))
    raise owned_error(run_id, owner)


def _require_free_in_original(home: Home, run_id: str) -> None:
    """Refuse a restored run that its first home is driving, since both have the same branch."""
    origin = home.restoration.origin
    lock = Home(Path(origin)).owner_lock(run_id) if origin else None
    if origin and lock and os.access(lock, os.R_OK) and locks.is_held(lock):
        raise OwnedError(
            f"run {run_id} is being driven in {origin}, of which this home is a copy. "
            f"Stop it there first: LOOPD_HOME={shlex.quote(origin)} loopd pause {run_id}"
        )


def owned_error(run_id: str, owner: str | None) -> OwnedError:
    if owner and owner.endswith(ATTACHED):
        return OwnedError(
            f"{owner.removesuffix(ATTACHED)} is attached to run {run_id}. Leave that session first."
        )
    return OwnedError(
        f"run {run_id} is being driven by {owner or 'another process'}. "
        f"Watch it with `loopd logs {run_id} -f`, or stop it with `loopd pause {run_id}`."
    )


def _this_process(database: Database, *, attached: bool = False) -> dict[str, object]:
    owner = f"{user()} (pid {os.getpid()}){ATTACHED if attached else ''}"
    return {"owner": owner, "worker": database.worker}


def _branch_taken(run: Run) -> BranchTaken:
    return BranchTaken(
        f"another unfinished run works on the branch {run.created.branch}. "
        "Finish or cancel that run, or choose another branch with --branch."
    )
