"""The morning report. The fields are the keys of its JSON, so they are only ever added to."""

from dataclasses import dataclass

from loopd.queries.outages import OutageView
from loopd.queries.run_view import RunView, Section
from loopd.storage.schedules import Trigger


@dataclass(frozen=True)
class Overlap:
    """Another run that changes some of the same files."""

    id: str
    name: str
    files: list[str]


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


@dataclass(frozen=True)
class ReportedBatch:
    id: str
    name: str
    budget_usd: float | None
    closes_at: str | None


@dataclass(frozen=True)
class Totals:
    runs: int
    verified: int
    agent_calls: int
    seconds: float
    tokens: int | None
    cost_usd: float | None
    unpriced: int
    started_at: str | None
    ended_at: str | None


@dataclass(frozen=True)
class Report:
    created_at: str
    since: str | None
    batch: ReportedBatch | None
    headline: str
    warnings: list[str]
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
        runs: list[ReportedRun] = getattr(self, section)
        return runs
