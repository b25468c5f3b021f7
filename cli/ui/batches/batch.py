"""The page of a batch: its figures, and a timeline with a lane for each run."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from starlette.responses import RedirectResponse, Response

from loopd.cli.ui import timeline
from loopd.cli.ui.batches.summary import BatchSummary
from loopd.cli.ui.rendering import TemplateContext, page_number
from loopd.cli.ui.timeline import TimelineLane, TimeScale
from loopd.queries import intervals, memberships, outages, sections, wait_reasons
from loopd.queries.intervals import RunAccount
from loopd.queries.live import LiveRuns, LiveView
from loopd.scheduler import red_bases
from loopd.statemachine import states
from loopd.statemachine.events.checks import BaselineChecked
from loopd.statemachine.run import Run
from loopd.storage import clock, damage, run_queries
from loopd.storage.rows import BatchRow, RunRow

PER_PAGE = 100
MAX_NEEDING_YOU = 25


class RunInBatch(NamedTuple):
    run: LiveView
    account: RunAccount
    """Only what falls in this batch."""
    lane: TimelineLane
    incidents: list[str]


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext | Response:
    home = live_runs.database.home
    batch = run_queries.find_batch(home, params["batch"])
    summary = BatchSummary(home, batch)
    if summary.is_evaluation and params.get("view") != "timeline":
        return RedirectResponse(f"/evals/{batch.id}", 303)
    rows = run_queries.newest(home, batch=batch.id)[::-1]
    accounts = intervals.of_batch(live_runs.database, batch.id)
    whole = RunAccount.joined(accounts.values())
    scale = _scale(batch, whole)
    number = page_number(params)
    by_start = sorted(rows, key=lambda row: accounts[row.id].started_at or "never")
    shown = by_start[(number - 1) * PER_PAGE : number * PER_PAGE]
    # A blocked run of an evaluation is a result.
    tasks = [] if summary.is_evaluation else rows
    needing_you = [row for row in tasks if sections.of_row(row) == "needs_you"]
    overlapping = []
    with damage.skipping(home):
        overlapping = outages.since(home, batch.created_at, batch.ended_at)
    return {
        "batch": batch,
        "summary": summary,
        "account": whole,
        "counts": Counter(row.status for row in rows),
        "scale": scale,
        "members": list(_members(live_runs, shown, accounts, scale)),
        "needing_you": live_runs.views(needing_you[:MAX_NEEDING_YOU]),
        "needing_you_count": len(needing_you),
        "integrations": live_runs.views(memberships.integrations_of(home, tasks)),
        "can_integrate": any(row.status == states.DONE and row.has_branch for row in tasks),
        "red_bases": red_bases.warnings(_with_baseline(live_runs, tasks, accounts), batch.id),
        "outages": overlapping,
        "page": number,
        "more": len(rows) > number * PER_PAGE,
        "warning": wait_reasons.missing_daemon(home),
    }


def _scale(batch: BatchRow, account: RunAccount) -> TimeScale:
    """Begin with the first step. Work that was resumed long after the batch is left out."""
    first = account.started_at or batch.created_at
    last = max(batch.ended_at or clock.stamp(), first)
    if account.ended_at and account.ended_at > last:
        start, end, later = map(datetime.fromisoformat, (first, last, account.ended_at))
        if later - end <= end - start or last == first:
            last = account.ended_at
    return TimeScale(first, last)


def _members(
    live_runs: LiveRuns,
    rows: Sequence[RunRow],
    accounts: Mapping[str, RunAccount],
    scale: TimeScale,
) -> Iterator[RunInBatch]:
    for row, view in zip(rows, live_runs.views(rows), strict=True):
        account = accounts[row.id]
        run = live_runs.history(row).run if account.steps else None
        lane = timeline.lane(account, run.pipeline if run else None, scale)
        yield RunInBatch(view, account, lane, intervals.summary(account))


def _with_baseline(
    live_runs: LiveRuns, rows: Sequence[RunRow], accounts: Mapping[str, RunAccount]
) -> Iterator[Run]:
    """Yield the runs that may have met a red base, without a replay of all the others."""
    for row in rows:
        steps = accounts[row.id].steps
        began_earlier = row.phase and not (steps and steps[0].number == 1)
        if began_earlier or any(step.outcome == BaselineChecked.type for step in steps):
            yield from filter(None, [live_runs.history(row).run])
