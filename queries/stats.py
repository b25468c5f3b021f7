"""Computes from the journals what each engine and model has cost and achieved in each phase."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from statistics import mean
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Row, select

from loopd.statemachine import events, states
from loopd.statemachine.kinds import FindingStatus
from loopd.storage import chain, run_queries
from loopd.storage.damage import DatabaseDamaged
from loopd.storage.database import Database
from loopd.storage.rows import RunRow
from loopd.storage.tables import journal, members, runs

_STEP_ENDS = {name for name, kind in events.EVENTS.items() if issubclass(kind, events.StepEnded)}
_SCOPE_ENDS = (events.ScopeCompleted.type, events.PlanAccepted.type)
_StoredEntry = Row[*tuple[Any, ...]] | chain.JournalRow
_STOP_REASONS = {events.UsageLimitHit.type: "usage_limit", events.WorktreeLost.type: "git_failed"}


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
    seconds: float
    tokens: float | None
    cost_usd: float | None
    unpriced_calls: int
    verdicts: int
    malformed: int
    findings: FindingCounts
    cost_per_verdict: float | None
    cost_per_fixed_finding: float | None

    @property
    def engine_and_model(self) -> str:
        return "/".join(filter(None, (self.engine, self.model))) or "loopd"


class _GroupKey(NamedTuple):
    engine: str | None
    model: str | None
    phase: str


class _RawEntry(NamedTuple):
    """A journal entry with its event as unvalidated JSON."""

    event: str
    from_state: str
    to_state: str
    data: dict[str, Any]


class _RunJournal(NamedTuple):
    id: str
    findings: str | None
    product: str
    rows: Iterable[_StoredEntry]


class _Contribution(NamedTuple):
    key: _GroupKey
    approved: bool | None = None
    """None for code or a plan, which later verdicts judge."""


@dataclass
class _GroupTotals:
    runs: set[str] = field(default_factory=set)
    calls: int = 0
    unpriced_calls: int = 0
    verdicts: int = 0
    malformed: int = 0
    usage: dict[str, float] = field(default_factory=dict)
    rounds: list[int | None] = field(default_factory=list)
    """For each piece of judged work, the round of its approval, or None if it had none."""
    stops: Counter[str] = field(default_factory=Counter)
    findings: Counter[FindingStatus] = field(default_factory=Counter)


def gather(
    database: Database,
    *,
    since: str | None = None,
    repo: str | None = None,
    batch: str | None = None,
    run: str | None = None,
) -> list[StatsLine]:
    """Return the statistics of the matching runs, with the most expensive line first.

    A run that was updated after `since` is counted in full.
    """
    try:
        return _lines(_all_journals(database, since, repo, batch, run))
    except DatabaseDamaged:
        rows = run_queries.newest(database.home, since=since, repo=repo, batch=batch)
        return _lines(_readable_journals(database, [r for r in rows if run in (None, r.id)]))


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
    runs_query = select(runs.c.id, runs.c.findings, runs.c.product).where(*filters)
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
            yield _RunJournal(run_id, found[run_id].findings, found[run_id].product, list(run_rows))


def _readable_journals(database: Database, rows: list[RunRow]) -> Iterator[_RunJournal]:
    """Read each run by itself, so that a damaged page hides only the entries that it had."""
    with database.reading() as connection:
        for row in rows:
            yield _RunJournal(
                row.id, row.findings, row.product, chain.read_rows(connection, row.id, after=1)
            )


def _lines(journals: Iterable[_RunJournal]) -> list[StatsLine]:
    totals: dict[_GroupKey, _GroupTotals] = defaultdict(_GroupTotals)
    for run_id, findings, product, rows in journals:
        # A damaged run counts as far as it can be read. `verify` reports it.
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            _RunCounter(totals, run_id, findings).count(rows, is_task=product != "integration")
    lines = [_line(key, group) for key, group in totals.items()]
    return sorted(lines, key=lambda line: (not line.engine, -(line.cost_usd or 0), -line.seconds))


class _RunCounter:
    """Adds one run to the totals. It reads raw JSON, which is many times faster than a replay."""

    def __init__(
        self, totals: dict[_GroupKey, _GroupTotals], run_id: str, findings: str | None
    ) -> None:
        self._totals = totals
        self._run_id = run_id
        self._finding_statuses: dict[str, FindingStatus] = {
            finding["id"]: finding["status"] for finding in json.loads(findings or "[]")
        }
        self._contributions: list[_Contribution] = []
        self._latest_by_phase: dict[str, _GroupKey] = {}

    def count(self, rows: Iterable[_StoredEntry], *, is_task: bool) -> None:
        entries = [
            _RawEntry(row.event, row.from_state, row.to_state, json.loads(row.data)) for row in rows
        ]
        step_ends = dict(_step_ends(entries))
        for index, entry in enumerate(entries):
            if index in step_ends:
                self._count_step(step_ends[index], entry)
            if _is_stop(entry):
                self._count_stop(entry)
            if not is_task:  # the approval of a merge is not that of a task
                self._contributions.clear()
            if entry.event in _SCOPE_ENDS or entry.to_state == states.DONE:
                self._count_rounds()
        self._count_rounds()

    def _join_group(self, key: _GroupKey) -> _GroupTotals:
        """Count this run in a group, and return the group's totals."""
        self._totals[key].runs.add(self._run_id)
        return self._totals[key]

    def _count_step(self, key: _GroupKey, entry: _RawEntry) -> None:
        self._latest_by_phase[key.phase] = key
        group = self._join_group(key)
        result, usage = entry.data.get("result", {}), entry.data["usage"]
        group.calls += 1
        if usage["cost_usd"] is None:
            group.unpriced_calls += 1
        if entry.event == events.VerdictMalformed.type:
            group.malformed += 1
        for name, value in (usage | {"seconds": entry.data["seconds"]}).items():
            if value is not None:
                group.usage[name] = group.usage.get(name, 0) + value
        if result.get("kind") == "review":
            blocking = result["verdict"]["blocking"]
            group.verdicts += 1
            self._contributions.append(_Contribution(key, approved=not blocking))
            for finding in blocking:
                # A finding may be repeated in later rounds, and counts only once.
                status = self._finding_statuses.pop(finding["id"], None)
                if status:
                    group.findings[status] += 1
        elif result.get("kind") in ("code", "plan"):
            self._contributions.append(_Contribution(key))

    def _count_stop(self, entry: _RawEntry) -> None:
        """Count a stop against the latest step of its phase, or else against the latest phase."""
        reason = entry.data.get("stop", {}).get("reason")
        reason = reason or _STOP_REASONS.get(entry.event, entry.event)
        if entry.from_state in self._latest_by_phase:
            key = self._latest_by_phase[entry.from_state]
        elif self._latest_by_phase:
            key = list(self._latest_by_phase.values())[-1]
        else:
            key = _GroupKey(None, None, entry.from_state)
        self._join_group(key).stops[reason] += 1

    def _count_rounds(self) -> None:
        """Record, at the end of a scope, how many rounds each contributor needed for approval."""
        contributions, self._contributions = self._contributions, []
        keys = [contribution.key for contribution in contributions]
        for key in dict.fromkeys(keys):
            verdicts = _verdicts_on_first(contributions[keys.index(key) :])
            if verdicts:
                self._join_group(key).rounds.append(_first_unanimous_round(verdicts))


def _is_stop(entry: _RawEntry) -> bool:
    """Return whether a phase ended with the run blocked, or waiting for more than its turn."""
    return (
        entry.to_state in (states.BLOCKED, states.WAITING)
        and entry.from_state not in states.STATUSES
        and (entry.event != events.RunDeferred.type or entry.data["stop"]["reason"] == "outage")
    )


def _verdicts_on_first(contributions: list[_Contribution]) -> list[list[bool]]:
    """Return the verdicts that count for the first contributor, as one list per review phase.

    A reviewer is measured by its own phase, a planner by plan reviews, and a coder by the others.
    """
    first = contributions[0]
    is_author = first.approved is None
    by_phase = defaultdict(list)
    for key, approved in contributions:
        if approved is None:
            continue
        same_subject = (key.phase == states.PLAN_REVIEW) == (first.key.phase == states.PLAN)
        if key.phase == first.key.phase or (is_author and same_subject):
            by_phase[key.phase].append(approved)
    return list(by_phase.values())


def _first_unanimous_round(verdicts: list[list[bool]]) -> int | None:
    """Return the first round in which each reviewer's latest verdict is an approval.

    Only the latest counts, because a reviewer may reject what it approved before.
    """
    for number in range(1, max(map(len, verdicts)) + 1):
        if all(of_reviewer[:number][-1] for of_reviewer in verdicts):
            return number
    return None


def _step_ends(entries: list[_RawEntry]) -> Iterator[tuple[int, _GroupKey]]:
    """Yield the index and the group of each entry that ends a step.

    A step that was cut short may not have reported its model. It gets the name that other steps
    reported for the same requested model.
    """
    started = None
    ends = []
    for index, entry in enumerate(entries):
        if entry.event == events.StepStarted.type:
            started = entry.data
        elif started and entry.event in _STEP_ENDS:
            key = _GroupKey(started["engine"], entry.data["model"], started["phase"])
            ends.append((index, key, started["model"]))
            started = None
    reported = {(key.engine, requested): key.model for _, key, requested in ends if key.model}
    for index, key, requested in ends:
        model = key.model or reported.get((key.engine, requested), requested)
        yield index, key._replace(model=model)


def _line(key: _GroupKey, group: _GroupTotals) -> StatsLine:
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
    )


def _cost_per(cost: float | None, number: int) -> float | None:
    return round(cost / number, 6) if cost is not None and number else None
