"""Counts the steps, verdicts and stops in one run's journal, for the statistics."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import Row

from loopd.queries.merge_stats import RunCost
from loopd.statemachine import events, states
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.events.questions import QuestionReferred
from loopd.statemachine.kinds import FindingStatus
from loopd.storage import chain

_STEP_ENDS = {name for name, kind in events.EVENTS.items() if issubclass(kind, events.StepEnded)}
_SCOPE_ENDS = (events.ScopeCompleted.type, events.PlanAccepted.type)
StoredEntry = Row[*tuple[Any, ...]] | chain.JournalRow
_STOP_REASONS = {events.UsageLimitHit.type: "usage_limit", events.WorktreeLost.type: "git_failed"}


class GroupKey(NamedTuple):
    engine: str | None
    model: str | None
    phase: str


class _RawEntry(NamedTuple):
    """A journal entry with its event as unvalidated JSON."""

    event: str
    from_state: str
    to_state: str
    data: dict[str, Any]


class _Contribution(NamedTuple):
    key: GroupKey
    approved: bool | None = None
    """None for code or a plan, which later verdicts judge."""


@dataclass
class GroupTotals:
    runs: set[str] = field(default_factory=set)
    calls: int = 0
    unpriced_calls: int = 0
    verdicts: int = 0
    malformed: int = 0
    escalated: int = 0
    usage: dict[str, float] = field(default_factory=dict)
    rounds: list[int | None] = field(default_factory=list)
    """For each piece of judged work, the round of its approval, or None if it had none."""
    stops: Counter[str] = field(default_factory=Counter)
    findings: Counter[FindingStatus] = field(default_factory=Counter)


class RunCounter:
    """Adds one run to the totals. It reads raw JSON, which is many times faster than a replay."""

    def __init__(
        self, totals: dict[GroupKey, GroupTotals], run_id: str, findings: str | None
    ) -> None:
        self.cost = RunCost()
        self._totals = totals
        self._run_id = run_id
        self._finding_statuses: dict[str, FindingStatus] = {
            finding["id"]: finding["status"] for finding in json.loads(findings or "[]")
        }
        self._contributions: list[_Contribution] = []
        self._latest_by_phase: dict[str, GroupKey] = {}
        self._latest_coder: GroupKey | None = None

    def count(self, rows: Iterable[StoredEntry], *, is_task: bool) -> None:
        entries = [
            _RawEntry(row.event, row.from_state, row.to_state, json.loads(row.data)) for row in rows
        ]
        step_ends = dict(_step_ends(entries))
        for index, entry in enumerate(entries):
            if index in step_ends:
                self._count_step(step_ends[index], entry)
            if _is_stop(entry):
                self._count_stop(entry)
            if entry.event == RunEscalated.type:
                self._count_escalation()
            if not is_task:  # the approval of a merge is not that of a task
                self._contributions.clear()
            if entry.event in _SCOPE_ENDS or entry.to_state == states.DONE:
                self._count_rounds()
        self._count_rounds()

    def _join_group(self, key: GroupKey) -> GroupTotals:
        """Count this run in a group, and return the group's totals."""
        self._totals[key].runs.add(self._run_id)
        return self._totals[key]

    def _count_step(self, key: GroupKey, entry: _RawEntry) -> None:
        self._latest_by_phase[key.phase] = key
        group = self._join_group(key)
        result, usage = entry.data.get("result", {}), entry.data["usage"]
        group.calls += 1
        if usage["cost_usd"] is None:
            group.unpriced_calls += 1
        if key.engine:
            self.cost.add(usage["cost_usd"])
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
        if result.get("kind") == "code" or entry.event == events.QuestionAsked.type:
            self._latest_coder = key

    def _count_escalation(self) -> None:
        """Count it against the latest coder. No coder before it gets credit for an approval."""
        if self._latest_coder:
            self._join_group(self._latest_coder).escalated += 1
        verdicts = [each for each in self._contributions if each.approved is not None]
        self._count_rounds(only_authors=True)
        self._contributions = verdicts

    def _count_stop(self, entry: _RawEntry) -> None:
        """Count a stop against the latest step of its phase, or else against the latest phase."""
        reason = entry.data.get("stop", {}).get("reason")
        reason = reason or _STOP_REASONS.get(entry.event, entry.event)
        if (
            entry.event == QuestionReferred.type and self._latest_coder
        ):  # it is the coder's question
            key = self._latest_coder
        elif entry.from_state in self._latest_by_phase:
            key = self._latest_by_phase[entry.from_state]
        elif self._latest_by_phase:
            key = list(self._latest_by_phase.values())[-1]
        else:
            key = GroupKey(None, None, entry.from_state)
        self._join_group(key).stops[reason] += 1

    def _count_rounds(self, *, only_authors: bool = False) -> None:
        """Record, at the end of a scope, how many rounds each contributor needed for approval."""
        contributions, self._contributions = self._contributions, []
        keys = [contribution.key for contribution in contributions]
        for key in dict.fromkeys(keys):
            own = contributions[keys.index(key) :]
            verdicts = _verdicts_on_first(own)
            if verdicts and not (only_authors and own[0].approved is not None):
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


def _step_ends(entries: list[_RawEntry]) -> Iterator[tuple[int, GroupKey]]:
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
            key = GroupKey(started["engine"], entry.data["model"], started["phase"])
            ends.append((index, key, started["model"]))
            started = None
    reported = {(key.engine, requested): key.model for _, key, requested in ends if key.model}
    for index, key, requested in ends:
        model = key.model or reported.get((key.engine, requested), requested)
        yield index, key._replace(model=model)
