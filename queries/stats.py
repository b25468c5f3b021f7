"""Computes from the journals what each engine and model has cost and achieved in each phase."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from statistics import mean
from typing import NamedTuple

from sqlalchemy import ColumnElement, select

from loopd.queries.merge_stats import MergeCounter, MergeFacts, MergeStats, RunCost
from loopd.queries.stats_counting import GroupKey, GroupTotals, RunCounter, StoredEntry
from loopd.statemachine import events
from loopd.storage import chain, run_queries
from loopd.storage.damage import DatabaseDamaged
from loopd.storage.database import Database
from loopd.storage.rows import RunRow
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
    """The figures of one engine and model in one phase. The fields are the keys of its JSON."""

    engine: str | None
    model: str | None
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
    tokens: float | None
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
        return "/".join(filter(None, (self.engine, self.model))) or "loopd"

    @property
    def stops_and_escalations(self) -> dict[str, int]:
        """The stops, and the escalations that have taken the place of one."""
        return self.stops | ({"escalated": self.escalated} if self.escalated else {})


class Statistics(NamedTuple):
    lines: list[StatsLine]
    merges: MergeStats


class _RunJournal(NamedTuple):
    run: MergeFacts
    findings: str | None
    rows: Iterable[StoredEntry]


def gather(
    database: Database,
    *,
    since: str | None = None,
    repo: str | None = None,
    batch: str | None = None,
    run: str | None = None,
) -> Statistics:
    """Return the statistics of the matching runs, with the most expensive line first.

    A run that was updated after `since` is counted in full.
    """
    integrations = run_queries.integrations(database.home)
    try:
        return _count(_all_journals(database, since, repo, batch, run), integrations)
    except DatabaseDamaged:
        rows = run_queries.newest(database.home, since=since, repo=repo, batch=batch)
        selected = [row for row in rows if run in (None, row.id)]
        return _count(_readable_journals(database, selected), integrations)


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
        select(*journal.c["run_id", "event", "from_state", "to_state", "data"])
        .where(journal.c.run_id.in_(select(runs.c.id).where(*filters)))
        .where(journal.c.event != events.RunCreated.type)
        .order_by(journal.c.run_id, journal.c.seq)
    )
    with database.reading() as connection:
        found = {row.id: row for row in connection.execute(runs_query)}
        rows = connection.execute(journal_query.execution_options(yield_per=2000))
        for run_id, run_rows in groupby(rows, lambda row: row.run_id):
            *facts, findings = found[run_id]
            yield _RunJournal(MergeFacts(*facts), findings, list(run_rows))


def _readable_journals(database: Database, rows: list[RunRow]) -> Iterator[_RunJournal]:
    """Read each run by itself, so that a damaged page hides only the entries that it had."""
    with database.reading() as connection:
        for row in rows:
            facts = MergeFacts(row.id, row.product, row.state, row.repo, row.pr_url, row.pr_state)
            yield _RunJournal(facts, row.findings, chain.read_rows(connection, row.id, after=1))


def _count(journals: Iterable[_RunJournal], integrations: list[RunRow]) -> Statistics:
    totals: dict[GroupKey, GroupTotals] = defaultdict(GroupTotals)
    costs: dict[MergeFacts, RunCost] = {}
    for run, findings, rows in journals:
        # A damaged run counts as far as it can be read. `verify` reports it.
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            counter = RunCounter(totals, run.id, findings)
            costs[run] = counter.cost
            counter.count(rows, is_task=run.product != "integration")
    merges = MergeCounter(costs, integrations)
    lines = [_line(key, group, merges.of(group.runs)) for key, group in totals.items()]
    lines.sort(key=lambda line: (not line.engine, -(line.cost_usd or 0), -line.seconds))
    return Statistics(lines, merges.of(run.id for run in costs))


def _line(key: GroupKey, group: GroupTotals, merges: MergeStats) -> StatsLine:
    cost = group.usage.get("cost_usd")
    judged = len(group.rounds)
    approvals = [number for number in group.rounds if number]
    findings = group.findings
    return StatsLine(
        engine=key.engine,
        model=key.model,
        phase=key.phase,
        runs=len(group.runs),
        calls=group.calls,
        judged=judged,
        approved=len(approvals),
        first_round_share=round(approvals.count(1) / judged, 4) if judged else None,
        rounds_to_approval=round(mean(approvals), 2) if approvals else None,
        stops=dict(group.stops.most_common()),
        escalated=group.escalated,
        seconds=round(group.usage.get("seconds", 0), 3),
        tokens=group.usage.get("tokens"),
        cost_usd=None if cost is None else round(cost, 6),
        unpriced_calls=group.unpriced_calls if key.engine else 0,
        verdicts=group.verdicts,
        malformed=group.malformed,
        findings=FindingCounts(
            findings["fixed"], findings["rebutted"], findings["waived"], findings["open"]
        ),
        cost_per_verdict=_cost_per(cost, group.verdicts),
        cost_per_fixed_finding=_cost_per(cost, findings["fixed"]),
        merges=merges,
    )


def _cost_per(cost: float | None, number: int) -> float | None:
    return round(cost / number, 6) if cost is not None and number else None
