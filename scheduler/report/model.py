"""The morning report. The fields are the keys of its JSON, so they are only ever added to."""

from dataclasses import dataclass

from loopd.common.cost import Cost
from loopd.queries.memberships import Membership
from loopd.queries.outages import OutageView
from loopd.queries.run_view import RunView
from loopd.queries.sections import Section
from loopd.storage.batch_members import BatchLink
from loopd.storage.schedules import Trigger


@dataclass(frozen=True)
class Overlap:
    """Another run that changes some of the same files."""

    id: str
    name: str
    files: list[str]


@dataclass(frozen=True)
class BatchShare:
    """The part of a run's work that was done in the report's batch."""

    seconds: float
    agent_calls: int
    tokens: int | None
    cost_usd: float | None
    unpriced_calls: int

    @property
    def cost(self) -> Cost:
        return Cost(self.cost_usd, self.unpriced_calls)


@dataclass(frozen=True)
class ReportedRun(RunView):
    summary: str
    files: list[str]
    added: int
    removed: int
    weakened: list[str]
    overlaps: list[Overlap]
    overruled: list[str]
    base_branch: str
    output: str
    incidents: list[str]
    started_at: str | None
    seconds: float
    agent_calls: int
    damage: list[str]
    flaky: list[str]
    """For each check that was red and then green on the same tree: its failure and output."""
    binaries: list[str]
    repairs: list[str]
    """What the coder has repaired beyond the task."""
    in_batch: BatchShare | None = None
    """In a batch's report, set if the run has also been in another."""
    integration: Membership | None = None

    @property
    def is_integrated(self) -> bool:
        """Whether an integration lands it, so that nobody should merge it by itself."""
        return self.integration is not None and self.integration.is_carried


@dataclass(frozen=True)
class ReportedBatch:
    id: str
    name: str
    budget_usd: float | None
    closes_at: str | None
    carried_from: list[BatchLink]
    carried_to: list[BatchLink]


@dataclass(frozen=True)
class Totals:
    runs: int
    verified: int
    agent_calls: int
    seconds: float
    tokens: int | None
    cost_usd: float | None
    unpriced: int
    """The runs for which no call has a cost."""
    unpriced_calls: int
    started_at: str | None
    ended_at: str | None

    @property
    def cost(self) -> Cost:
        return Cost(self.cost_usd, self.unpriced_calls)


@dataclass(frozen=True)
class Report:
    created_at: str
    since: str | None
    batch: ReportedBatch | None
    headline: str
    integrations: list[ReportedRun]
    """Newest first. One that is among the report's runs is also in its section."""
    warnings: list[str]
    red_bases: list[str]
    """Those of the warnings that are about a red base commit."""
    needs_you: list[ReportedRun]
    done: list[ReportedRun]
    under_way: list[ReportedRun]
    not_started: list[ReportedRun]
    cancelled: list[ReportedRun]
    firings: list[Trigger]
    """The schedules' triggers, oldest first."""
    totals: Totals
    spent: str
    outages: list[OutageView]

    def runs_in(self, section: Section) -> list[ReportedRun]:
        """Return a section's runs, without the integrations that are shown before them."""
        runs: list[ReportedRun] = getattr(self, section)
        first = {run.id for run in self.integrations}
        return [run for run in runs if run.id not in first]
