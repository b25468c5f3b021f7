"""Gathers the overview's variables, for the whole page or for a filtered list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from loopd.cli.terminal import run_summary
from loopd.cli.ui.batches.summary import BatchSummary
from loopd.cli.ui.overview import groups, offers, schedules
from loopd.cli.ui.rendering import TemplateContext, page_number
from loopd.queries import run_view, wait_reasons
from loopd.queries.done_runs import SortedDoneRuns
from loopd.queries.live import LiveRuns, LiveView
from loopd.statemachine import states
from loopd.storage import damage, dashboard_queries, run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

PER_PAGE = 25
MAX_OFFERS = 25
MAX_PER_SECTION = 12
MAX_BATCHES = 5
MAX_FINISHED = 5
FILTERS = ("to_merge", "needs_you", "queue", "finished", *states.STATUSES)

# The view of an integration asks git for its merge command.
_ended_view = lru_cache(maxsize=64)(run_view.view)


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home = live_runs.database.home
    context: TemplateContext = {
        "filters": FILTERS,
        "repos": dashboard_queries.repos(home),
        "warning": wait_reasons.missing_daemon(home),
    }
    if params.get("status") == "to_merge":
        return context | {"layout": "offers"} | _page_of_offers(live_runs, params)
    if any(params.get(key) for key in ("q", "status", "repo", "batch", "page")):
        return context | {"layout": "list"} | _page_of_runs(live_runs, params)
    return context | {"layout": "whole"} | _whole(live_runs)


def _whole(live_runs: LiveRuns) -> TemplateContext:
    home = live_runs.database.home
    found = groups.gather(home, MAX_PER_SECTION)
    upcoming = []
    with damage.skipping(home):
        upcoming = schedules.upcoming(live_runs.database)
    failed = [each for each in upcoming if each.needs_user]
    return _offers(live_runs, found.done, MAX_OFFERS) | {
        "has_older": found.has_older_done,
        "needs_you": _views(live_runs, found.needs_you[:MAX_PER_SECTION], found.done),
        "running": live_runs.views(found.running[:MAX_PER_SECTION]),
        "queue": live_runs.views(found.queue[:MAX_PER_SECTION]),
        "finished": [
            live_runs.with_activity(row, _ended_view(row))
            for row in groups.finished(home, found, MAX_FINISHED)
        ],
        "counts": {
            "needs_you": found.needs_you_count,
            "running": len(found.running),
            "queue": len(found.queue),
        },
        "batches": [
            BatchSummary(home, batch) for batch in run_queries.newest_batches(home, MAX_BATCHES)
        ],
        "schedules": upcoming,
        "failed_schedules": failed,
    }


def _offers(live_runs: LiveRuns, done: SortedDoneRuns, limit: int | None = None) -> TemplateContext:
    return {
        "offers": [offers.describe(live_runs, run) for run in done.to_merge[:limit]],
        "offer_count": len(done.to_merge),
        "not_compared": len(done.not_compared),
    }


def _views(live_runs: LiveRuns, rows: Sequence[RunRow], done: SortedDoneRuns) -> list[LiveView]:
    """Return the views of runs that need the user. A done one has what git has said of it."""
    compared = {run.row.id: run.view for run in done.needs_you}
    views = []
    for row, view in zip(rows, run_view.views(live_runs.database.home, rows), strict=True):
        known = compared.get(row.id, view)
        command = known.next or run_summary.branch_command(known)
        views.append(live_runs.with_activity(row, replace(known, next=command)))
    return views


def _page_of_offers(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home, number = live_runs.database.home, page_number(params)
    matches = _matcher(home, params)
    done, has_older = groups.done_page(home, number)
    matching = replace(done, to_merge=[run for run in done.to_merge if matches(run.row)])
    return _offers(live_runs, matching) | {"page": number, "more": has_older}


def _page_of_runs(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    """Return one page of matching runs. `status` is a run's status or the name of a group."""
    home, number = live_runs.database.home, page_number(params)
    status, skip = params.get("status", ""), (number - 1) * PER_PAGE
    if status in ("needs_you", "queue"):
        found = groups.gather(home)
        group = found.queue if status == "queue" else found.needs_you
        rows = list(filter(_matcher(home, params), group))[skip:]
        views = _views(live_runs, rows[:PER_PAGE], found.done)
    else:
        rows = run_queries.newest(
            home,
            limit=PER_PAGE + 1,
            skip=skip,
            statuses=states.ENDED if status == "finished" else [status] if status else [],
            repo=params.get("repo"),
            batch=_batch_id(home, params),
            containing=params.get("q", "").strip(),
        )
        views = live_runs.views(rows[:PER_PAGE])
    return {"found": views, "page": number, "more": len(rows) > PER_PAGE}


def _matcher(home: Home, params: Mapping[str, str]) -> Callable[[RunRow], bool]:
    """Return the test that the search form stands for, apart from its status."""
    text, repo = params.get("q", "").strip().lower(), params.get("repo")
    batch = _batch_id(home, params)
    members = {row.id for row in run_queries.newest(home, batch=batch)} if batch else set()
    return lambda row: (
        text in f"{row.name} {row.id}".lower()
        and (not repo or row.repo == repo)
        and (not batch or row.id in members)
    )


def _batch_id(home: Home, params: Mapping[str, str]) -> str | None:
    return run_queries.find_batch(home, params["batch"]).id if params.get("batch") else None
