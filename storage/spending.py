"""Keeps what each run has spent in each batch, so that lists and budgets need no journal."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from sqlalchemy import Connection, bindparam, func, select, text, update

from loopd.common.cost import Cost
from loopd.statemachine import events
from loopd.storage import step_records
from loopd.storage.batch_members import BatchMembership
from loopd.storage.step_records import StepRecord
from loopd.storage.tables import journal, members

_OF_RUN = members.c.run_id == bindparam("run")
_STEP_START = (
    select(journal.c.seq)
    .where(journal.c.run_id == bindparam("run"), journal.c.event == events.StepStarted.type)
    .order_by(journal.c.seq.desc())
    .limit(1)
)
_PAYER = (
    select(members.c.batch)
    .where(_OF_RUN, members.c.seq_before < _STEP_START.scalar_subquery())
    .order_by(members.c.number.desc())
    .limit(1)
    .correlate(None)
)
_CHARGE = update(members).where(_OF_RUN, members.c.batch == _PAYER.scalar_subquery())
_ADD_PRICE = _CHARGE.values(cost_usd=func.coalesce(members.c.cost_usd, 0) + bindparam("usd"))
_ADD_UNPRICED = _CHARGE.values(unpriced_calls=members.c.unpriced_calls + bindparam("calls"))

# A migration runs these, so they name their columns and do not follow `tables.py`.
# Where `seq_before` was never stored, the time says it: a run joins a batch as that is created.
_MEMBERS = text("""SELECT run_id, batch, created_at, coalesce(nullif(seq_before, 0),
    (SELECT max(seq) FROM journal WHERE journal.run_id = members.run_id AND at <= created_at), 1)
    FROM members JOIN batches ON batches.id = batch
    ORDER BY run_id, batch = (SELECT runs.batch FROM runs WHERE runs.id = run_id),
        number, created_at""")
_ENTRIES = text("""SELECT run_id, seq, at, event, from_state, to_state, actor, data FROM journal
    WHERE event != 'run_created' ORDER BY run_id, seq""")
_SET_MEMBER = text("""UPDATE members SET number = :number, seq_before = :seq_before,
    cost_usd = :usd, unpriced_calls = :unpriced WHERE batch = :batch AND run_id = :run""")
_SET_RUN = text("UPDATE runs SET unpriced_calls = :unpriced WHERE id = :run")


def charge_batch(connection: Connection, run_id: str, call: Cost) -> None:
    """Add the cost of a run's latest step to the batch in which that step began."""
    if call.usd is None:
        connection.execute(_ADD_UNPRICED, {"run": run_id, "calls": call.unpriced_calls})
    else:
        connection.execute(_ADD_PRICE, {"run": run_id, "usd": call.usd})


def recount(connection: Connection) -> None:
    """Count all steps again from the journals, after an upgrade or a repair."""
    memberships = defaultdict(list)
    for run, batch, created_at, seq_before in connection.execute(_MEMBERS):
        joined = seq_before if run in memberships else 0
        memberships[run].append(BatchMembership(batch, "", created_at, joined))
    costs: dict[tuple[str, str | None], Cost] = defaultdict(Cost)
    unpriced: dict[str, int] = defaultdict(int)
    for run, step in _stored_steps(connection, memberships):
        costs[run, step.batch] += step.cost
        unpriced[run] += step.cost.unpriced_calls
    member_rows = [
        {
            "run": run,
            "batch": membership.batch,
            "number": number,
            "seq_before": membership.seq_before,
            "usd": costs[run, membership.batch].usd,
            "unpriced": costs[run, membership.batch].unpriced_calls,
        }
        for run, of_run in memberships.items()
        for number, membership in enumerate(of_run)
    ]
    run_rows = [{"run": run, "unpriced": calls} for run, calls in unpriced.items() if calls]
    for statement, rows in ((_SET_MEMBER, member_rows), (_SET_RUN, run_rows)):
        if rows:
            connection.execute(statement, rows)


def _stored_steps(
    connection: Connection, memberships: Mapping[str, list[BatchMembership]]
) -> Iterator[tuple[str, StepRecord]]:
    rows = connection.execute(_ENTRIES.execution_options(yield_per=2000))
    for run, of_run in groupby(rows, lambda row: row.run_id):
        steps: list[StepRecord] = []
        # A damaged run must not keep the others from being counted. `verify` reports it.
        with suppress(*step_records.MALFORMED):
            steps = step_records.read(step_records.parse(of_run), memberships.get(run, []))
        yield from ((run, step) for step in steps)
