"""Computes from the journals what each engine and model has cost and achieved in each phase."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from statistics import mean
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from loopd.common.cost import Cost
from loopd.queries.intervals.model import StepTotal
from loopd.queries.stats.counting import GroupKey, GroupTotals, RunCounter
from loopd.queries.stats.merges import MergeCounter, MergeFacts, MergeStats
from loopd.statemachine import events
from loopd.storage import batch_members, chain, run_queries, step_records
from loopd.storage.batch_members import BatchMembership
from loopd.storage.damage import DatabaseDamaged
from loopd.storage.database import Database
from loopd.storage.rows import RunRow
from loopd.storage.step_records import RawEntry
from loopd.storage.tables import journal, members, runs


@dataclass(frozen=True)
class FindingCounts:
    """A reviewer's blocking findings, by their final status."""

    fixed: int
    rebutted: int
    waived: int
    open: int

    @property
    def total(self) -> int:
        return self.fixed + self.rebutted + self.waived + self.open


@dataclass(frozen=True)
class StatsLine:
    """The figures of an engine, model and effort in one phase. The fields are its JSON's keys."""

    engine: str | None
    model: str | None
    effort: str | None
    phase: str
    runs: int
    calls: int
    judged: int
    approved: int
    first_round_share: float | None
    rounds_to_approval: float | None
    stops: dict[str, int]
    """The number of stops by their reason, or by their event's type if they have no reason."""
    escalated: int
    """The runs that the escalation has taken over from it."""
    seconds: float
    tokens: int | None
    cost_usd: float | None
    unpriced_calls: int
    verdicts: int
    malformed: int
    findings: FindingCounts
    cost_per_verdict: float | None
    cost_per_fixed_finding: float | None
    merges: MergeStats
    """What has become of the runs that it took part in."""

    @property
    def engine_and_model(self) -> str:
        return step_records.engine_name(self.engine, self.model, self.effort)

    @property
    def cost(self) -> Cost:
        return Cost(self.cost_usd, self.unpriced_calls)

    @property
    def verdict_cost(self) -> Cost:
        return self.cost.per(self.verdicts)

    @property
    def fix_cost(self) -> Cost:
        return self.cost.per(self.findings.fixed)

    @property
    def stops_and_escalations(self) -> dict[str, int]:
        """The stops, and the escalations that have taken the place of one."""
        return self.stops | ({"escalated": self.escalated} if self.escalated else {})


class Statistics(NamedTuple):
    lines: list[StatsLine]
    merges: MergeStats

    @property
    def total(self) -> StepTotal:
        lines = self.lines
        tokens = [line.tokens for line in lines if line.tokens is not None]
        return StepTotal(
            steps=sum(line.calls for line in lines),
            agent_calls=sum(line.calls for line in lines if line.engine),
            seconds=round(sum(line.seconds for line in lines), 3),
            tokens=sum(tokens) if tokens else None,
            cost=Cost.sum(line.cost for line in lines),
        )

    @property
    def stops(self) -> Counter[str]:
        return sum((Counter(line.stops) for line in self.lines), Counter())


class _RunJournal(NamedTuple):
    run: MergeFacts
    findings: str | None
    entries: list[RawEntry]


def gather(
    database: Database,
    *,
    since: str | None = None,
    repo: str | None = None,
    batch: str | None = None,
    run: str | None = None,
) -> Statistics:
    """Return the statistics of the matching runs, with the most expensive line first.

    A run that was updated after `since` is counted in full. With `batch`, only the steps that
    began in it count, except in the cost of a merged change.
    """
    integrations = run_queries.integrations(database.home)
    batches = batch_members.of_batch(database.home, batch) if batch else {}
    try:
        journals = _all_journals(database, since, repo, batch, run)
        return _count(journals, integrations, batch, batches)
    except DatabaseDamaged:
        rows = run_queries.newest(database.home, since=since, repo=repo, batch=batch)
        selected = [row for row in rows if run in (None, row.id)]
        return _count(_readable_journals(database, selected), integrations, batch, batches)


def first_coders(lines: list[StatsLine]) -> list[StatsLine]:
    """Return the lines by which coders can be compared on what was merged."""
    return [line for line in lines if line.phase == "implement" and line.merges.delivered]


def _all_journals(
    database: Database, since: str | None, repo: str | None, batch: str | None, run: str | None
) -> Iterator[_RunJournal]:
    filters: list[ColumnElement[bool]] = [runs.c.updated_at >= (since or "")]
    if run:
        filters.append(runs.c.id == run)
    if repo:
        filters.append(runs.c.repo == repo)
    if batch:
        filters.append(runs.c.id.in_(select(members.c.run_id).where(members.c.batch == batch)))
    runs_query = select(*runs.c[*MergeFacts._fields], runs.c.findings).where(*filters)
    journal_query = (
        select(*journal.c[:8])
        .where(journal.c.run_id.in_(select(runs.c.id).where(*filters)))
        .where(journal.c.event != events.RunCreated.type)
        .order_by(journal.c.run_id, journal.c.seq)
    )
    with database.reading() as connection:
        found = {row.id: row for row in connection.execute(runs_query)}
        rows = connection.execute(journal_query.execution_options(yield_per=2000))
        for run_id, run_rows in groupby(rows, itemgetter(0)):
            *facts, findings = found[run_id]
            yield _RunJournal(MergeFacts(*facts), findings, step_records.parse(run_rows))


def _readable_journals(database: Database, rows: list[RunRow]) -> Iterator[_RunJournal]:
    """Read each run by itself, so that a damaged page hides only the entries that it had."""
    with database.reading() as connection:
        for row in rows:
            facts = MergeFacts(row.id, row.product, row.state, row.repo, row.pr_url, row.pr_state)
            entries = step_records.parse(chain.read_rows(connection, row.id, after=1))
            yield _RunJournal(facts, row.findings, entries)


def _count(
    journals: Iterable[_RunJournal],
    integrations: list[RunRow],
    batch: str | None,
    memberships: Mapping[str, list[BatchMembership]],
) -> Statistics:
    totals: dict[GroupKey, GroupTotals] = defaultdict(GroupTotals)
    costs: dict[MergeFacts, Cost] = {}
    for run, findings, entries in journals:
        # A damaged run counts as far as it can be read. `verify` reports it.
        costs[run] = Cost.of_call(None)
        with suppress(*step_records.MALFORMED):
            counter = RunCounter(totals, run.id, findings, memberships.get(run.id, ()), batch)
            costs[run] = counter.count(entries, is_task=run.product != "integration")
    merges = MergeCounter(costs, integrations)
    lines = [_line(key, group, merges.of(group.runs)) for key, group in totals.items()]
    lines.sort(key=lambda line: (not line.engine, -(line.cost_usd or 0), -line.seconds))
    return Statistics(lines, merges.of(run.id for run in costs))


def _line(key: GroupKey, group: GroupTotals, merges: MergeStats) -> StatsLine:
    total = StepTotal.of(group.steps)
    cost = total.cost
    judged = len(group.rounds)
    approvals = [number for number in group.rounds if number]
    findings = group.findings
    return StatsLine(
        engine=key.engine,
        model=key.model,
        effort=key.effort,
        phase=key.phase,
        runs=len(group.runs),
        calls=total.steps,
        judged=judged,
        approved=len(approvals),
        first_round_share=round(approvals.count(1) / judged, 4) if judged else None,
        rounds_to_approval=round(mean(approvals), 2) if approvals else None,
        stops=dict(group.stops.most_common()),
        escalated=group.escalated,
        seconds=total.seconds,
        tokens=total.tokens,
        cost_usd=cost.usd,
        unpriced_calls=cost.unpriced_calls,
        verdicts=group.verdicts,
        malformed=group.malformed,
        findings=FindingCounts(
            findings["fixed"], findings["rebutted"], findings["waived"], findings["open"]
        ),
        cost_per_verdict=cost.per(group.verdicts).usd,
        cost_per_fixed_finding=cost.per(findings["fixed"]).usd,
        merges=merges,
    )
