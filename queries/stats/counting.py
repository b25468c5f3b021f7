"""Counts the steps, verdicts and stops in one run's journal, for the statistics."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from loopd.common.cost import Cost
from loopd.statemachine import events, states
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.events.questions import QuestionReferred
from loopd.statemachine.kinds import FindingStatus
from loopd.storage import step_records
from loopd.storage.batch_members import BatchMembership, batch_at
from loopd.storage.step_records import RawEntry, StepRecord

_SCOPE_ENDS = (events.ScopeCompleted.type, events.PlanAccepted.type)
_STOP_REASONS = {events.UsageLimitHit.type: "usage_limit", events.WorktreeLost.type: "git_failed"}


class GroupKey(NamedTuple):
    engine: str | None
    model: str | None
    effort: str | None
    phase: str


class _Contribution(NamedTuple):
    key: GroupKey
    is_selected: bool
    approved: bool | None = None
    """None for code or a plan, which later verdicts judge."""


@dataclass
class GroupTotals:
    runs: set[str] = field(default_factory=set)
    steps: list[StepRecord] = field(default_factory=list)
    verdicts: int = 0
    malformed: int = 0
    escalated: int = 0
    rounds: list[int | None] = field(default_factory=list)
    """For each piece of judged work, the round of its approval, or None if it had none."""
    stops: Counter[str] = field(default_factory=Counter)
    findings: Counter[FindingStatus] = field(default_factory=Counter)


class RunCounter:
    """Adds one run to the totals. It reads raw JSON, which is many times faster than a replay."""

    def __init__(
        self,
        totals: dict[GroupKey, GroupTotals],
        run_id: str,
        findings: str | None,
        memberships: Sequence[BatchMembership] = (),
        batch: str | None = None,
    ) -> None:
        """With `batch`, it counts only what the run has done in that one."""
        self._memberships, self._batch = memberships, batch
        self._is_selected = True
        """Whether the entry at hand is one to count."""
        self._totals = totals
        self._run_id = run_id
        self._finding_statuses: dict[str, FindingStatus] = {
            finding["id"]: finding["status"] for finding in json.loads(findings or "[]")
        }
        self._contributions: list[_Contribution] = []
        self._latest_by_phase: dict[str, GroupKey] = {}
        self._latest_coder: GroupKey | None = None

    def count(self, entries: Sequence[RawEntry], *, is_task: bool) -> Cost:
        """Count the run, and return what it has cost in all batches."""
        steps = step_records.read(entries, self._memberships)
        by_end = defaultdict(list)  # a cancel or a takeover ends all that are open
        for step in steps:
            by_end[step.end_seq].append(step)
        for entry in entries:
            self._is_selected = self._batch in (None, batch_at(self._memberships, entry.seq))
            for step in by_end.get(entry.seq, ()):
                self._is_selected = self._batch in (None, step.batch)
                self._count_step(step, entry)
            if _is_stop(entry):
                self._count_stop(entry)
            if entry.event == RunEscalated.type:
                self._count_escalation()
            if not is_task:  # the approval of a merge is not that of a task
                self._contributions.clear()
            if entry.event in _SCOPE_ENDS or entry.dest == states.DONE:
                self._count_rounds()
        self._count_rounds()
        return Cost.sum(step.cost for step in steps if step.engine)

    def _join_group(self, key: GroupKey, *, is_selected: bool) -> GroupTotals:
        """Count this run in a group, and return its totals. Those of other batches are dropped."""
        group = self._totals[key] if is_selected else GroupTotals()
        group.runs.add(self._run_id)
        return group

    def _count_step(self, step: StepRecord, entry: RawEntry) -> None:
        key = GroupKey(step.engine, step.model, step.effort, step.phase)
        self._latest_by_phase[key.phase] = key
        group = self._join_group(key, is_selected=self._is_selected)
        group.steps.append(step)
        result = entry.data.get("result", {})
        if entry.event == events.VerdictMalformed.type:
            group.malformed += 1
        if result.get("kind") == "review":
            blocking = result["verdict"]["blocking"]
            group.verdicts += 1
            self._contributions.append(_Contribution(key, self._is_selected, approved=not blocking))
            for finding in blocking:
                # A finding may be repeated in later rounds, and counts only once.
                status = self._finding_statuses.pop(finding["id"], None)
                if status:
                    group.findings[status] += 1
        elif result.get("kind") in ("code", "plan"):
            self._contributions.append(_Contribution(key, self._is_selected))
        if result.get("kind") == "code" or entry.event == events.QuestionAsked.type:
            self._latest_coder = key

    def _count_escalation(self) -> None:
        """Count it against the latest coder. No coder before it gets credit for an approval."""
        if self._latest_coder:
            self._join_group(self._latest_coder, is_selected=self._is_selected).escalated += 1
        verdicts = [each for each in self._contributions if each.approved is not None]
        self._count_rounds(only_authors=True)
        self._contributions = verdicts

    def _count_stop(self, entry: RawEntry) -> None:
        """Count a stop against the latest step of its phase, or else against the latest phase."""
        reason = entry.data.get("stop", {}).get("reason")
        reason = reason or _STOP_REASONS.get(entry.event, entry.event)
        if entry.event == QuestionReferred.type and self._latest_coder:
            key = self._latest_coder  # it is the coder's question
        elif entry.source in self._latest_by_phase:
            key = self._latest_by_phase[entry.source]
        elif self._latest_by_phase:
            key = list(self._latest_by_phase.values())[-1]
        else:
            key = GroupKey(None, None, None, entry.source)
        self._join_group(key, is_selected=self._is_selected).stops[reason] += 1

    def _count_rounds(self, *, only_authors: bool = False) -> None:
        """Record, at the end of a scope, how many rounds each contributor needed for approval."""
        contributions, self._contributions = self._contributions, []
        keys = [contribution.key for contribution in contributions]
        for key in dict.fromkeys(keys):
            own = contributions[keys.index(key) :]
            verdicts = _verdicts_on_first(own)
            if verdicts and not (only_authors and own[0].approved is not None):
                group = self._join_group(key, is_selected=own[0].is_selected)
                group.rounds.append(_first_unanimous_round(verdicts))


def _is_stop(entry: RawEntry) -> bool:
    """Return whether a phase ended with the run blocked, or waiting for more than its turn."""
    return (
        entry.dest in (states.BLOCKED, states.WAITING)
        and entry.source not in states.STATUSES
        and (entry.event != events.RunDeferred.type or entry.data["stop"]["reason"] == "outage")
    )


def _verdicts_on_first(contributions: list[_Contribution]) -> list[list[bool]]:
    """Return the verdicts that count for the first contributor, as one list per review phase.

    A reviewer is measured by its own phase, a planner by plan reviews, and a coder by the others.
    """
    first = contributions[0]
    is_author = first.approved is None
    by_phase = defaultdict(list)
    for key, _, approved in contributions:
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
