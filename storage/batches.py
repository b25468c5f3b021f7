"""Batches: runs that share a time window, a budget and a number of workers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, func, insert, literal, select, update

from loopd.statemachine.states import BLOCKED, PAUSED
from loopd.storage import clock, outbox, raw_sql
from loopd.storage.database import Database
from loopd.storage.tables import UNFINISHED, batches, members, runs

_STAYED = """SELECT id FROM members JOIN runs ON id = run_id AND runs.batch = members.batch
    WHERE members.batch = ? LIMIT 1"""


@dataclass(frozen=True)
class Batch:
    id: str
    name: str
    path: str
    schedule: str | None = None
    jobs: int | None = None
    budget_usd: float | None = None
    opens_at: str | None = None
    closes_at: str | None = None
    host: str = ""


@dataclass(frozen=True)
class LatestRun:
    """The newest run that a schedule has made of a task."""

    id: str
    state: str


def add(connection: Connection, batch: Batch) -> None:
    connection.execute(insert(batches), asdict(batch) | {"created_at": clock.stamp()})


def set_limits(
    database: Database, batch_id: str, jobs: int | None, budget_usd: float | None
) -> None:
    """Replace those limits that are given, and let the batch go on if it has ended."""
    given = {"jobs": jobs, "budget_usd": budget_usd}
    values = {name: value for name, value in given.items() if value} | {"ended_at": None}
    with database.writing() as connection:
        connection.execute(update(batches).where(batches.c.id == batch_id).values(values))


def add_runs(connection: Connection, batch_id: str, run_ids: Sequence[str]) -> None:
    """Put runs into a batch. From now on its limits apply, and it pays for their new steps."""
    chosen = runs.c.id.in_(run_ids)
    # This comes first, since its lock keeps the runs' owners from appending.
    connection.execute(update(runs).where(chosen).values(batch=batch_id))
    earlier = select(func.count()).where(members.c.run_id == runs.c.id).scalar_subquery()
    joining = select(literal(batch_id), runs.c.id, earlier, runs.c.seq).where(chosen)
    columns = ["batch", "run_id", "number", "seq_before"]
    connection.execute(insert(members).from_select(columns, joining))


def runs_to_carry_over(connection: Connection, schedule: str) -> list[str]:
    """Return the runs of a schedule's earlier batches that can continue without a person."""
    can_continue = runs.c.state.not_in((BLOCKED, PAUSED)) | (runs.c.reason == "login")
    query = (
        select(runs.c.id)
        .join(batches, batches.c.id == runs.c.batch)
        .where(batches.c.schedule == schedule, UNFINISHED, can_continue)
    )
    return list(connection.scalars(query))


def tasks_run_by(connection: Connection, schedule: str) -> dict[str, LatestRun]:
    """Return the schedule's newest run of each task, by the task's name."""
    query = (
        select(runs.c.name, runs.c.id, runs.c.state)
        .join(batches, batches.c.id == runs.c.batch)
        .where(batches.c.schedule == schedule, runs.c.product != "integration")
        .order_by(runs.c.created_at)
    )
    return {row.name: LatestRun(row.id, row.state) for row in connection.execute(query)}


def count_of(connection: Connection, schedule: str) -> int:
    """Return how many batches the schedule has made."""
    return connection.execute(
        select(func.count()).where(batches.c.schedule == schedule)
    ).scalar_one()


def unfinished(database: Database) -> list[str]:
    """Return the ids of the batches that have not ended, and that this host may end."""
    ours = batches.c.ended_at.is_(None) & batches.c.host.in_(("", database.home.host))
    with database.reading() as connection:
        return list(connection.scalars(select(batches.c.id).where(ours)))


def end(database: Database, batch_id: str) -> bool:
    """End the batch, and return False if it had ended already.

    A batch whose runs were all carried over has nothing to report, and so gets no notification.
    """
    now = clock.stamp()
    ending = update(batches).where(batches.c.id == batch_id, batches.c.ended_at.is_(None))
    # This reads around a damaged run, which would otherwise keep the batch from ending.
    stayed = list(raw_sql.select(database.home, _STAYED, [batch_id]))
    with database.writing() as connection:
        host = connection.scalar(ending.values(ended_at=now).returning(batches.c.host))
        if host is not None and stayed:
            outbox.add(connection, "batch", batch_id, now, host)
    return host is not None


def reopen(database: Database, batch_id: str) -> None:
    with database.writing() as connection:
        connection.execute(update(batches).where(batches.c.id == batch_id).values(ended_at=None))
