"""The card on a run's page that says where its time and its money have gone."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from loopd.cli.ui import timeline
from loopd.cli.ui.rendering import TemplateContext
from loopd.cli.ui.timeline import TimelineLane, TimeScale
from loopd.queries import intervals
from loopd.queries.intervals import RunAccount, StepTotal
from loopd.queries.live import LiveRuns, RunHistory
from loopd.storage import batch_members
from loopd.storage.batch_members import BatchMembership
from loopd.storage.rows import RunRow
from loopd.storage.step_records import StepRecord


@dataclass(frozen=True)
class PhaseTotal:
    first: StepRecord
    """All the steps have its phase, engine, model and effort."""
    tone: str
    total: StepTotal


@dataclass(frozen=True)
class CostCard:
    account: RunAccount
    phases: list[PhaseTotal]
    batches: list[BatchMembership]
    scale: TimeScale | None
    """None before the first step, as `lane` is."""
    lane: TimelineLane | None


def context(
    live_runs: LiveRuns, row: RunRow, history: RunHistory, params: Mapping[str, str]
) -> TemplateContext:
    home = live_runs.database.home
    account = intervals.of_run(home, row, history.entries)
    pipeline = history.run.pipeline if history.run else None
    groups = defaultdict(list)
    for step in account.steps:
        groups[step.phase, step.engine, step.model, step.effort].append(step)
    phases = [
        PhaseTotal(steps[0], timeline.tone(pipeline, steps[0].phase), StepTotal.of(steps))
        for steps in groups.values()
    ]
    scale = _scale(account)
    lane = timeline.lane(account, pipeline, scale) if scale else None
    return {"costs": CostCard(account, phases, batch_members.of_run(home, row.id), scale, lane)}


def _scale(account: RunAccount) -> TimeScale | None:
    """Leave out the hours before the first step and after the last, which would dwarf the work."""
    if account.started_at is None:
        return None
    last = max(each.end for each in account.intervals if each.kind not in ("stopped", "queue"))
    return TimeScale(account.started_at, last)
