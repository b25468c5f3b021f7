"""The dashboard's first page: runs that need the user, and running, queued and finished runs."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from loopd.cli.ui.rendering import TemplateContext, page_number
from loopd.cli.ui.routing import page_route
from loopd.common.errors import InputError
from loopd.queries import sections, wait_reasons
from loopd.queries.live import LiveRuns
from loopd.scheduler.schedules import trigger
from loopd.statemachine import states
from loopd.storage import clock, damage, run_queries, schedules
from loopd.storage.database import Database
from loopd.storage.rows import BatchRow, RunRow
from loopd.storage.schedules import Schedule, Trigger

PER_PAGE = 25
MAX_PER_SECTION = 12
MAX_BATCHES = 5
MAX_FINISHED = 10
SECTIONS = {
    "needs_you": "Needs you",
    "running": "Running",
    "queue": "Queue",
    "finished": "Finished",
}


@dataclass(frozen=True)
class BatchOverview:
    batch: BatchRow
    states: dict[str, int]
    """How many of its runs are in each state."""


@dataclass(frozen=True)
class UpcomingSchedule:
    schedule: Schedule
    next: str | None
    last: Trigger | None


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home = live_runs.database.home
    context: TemplateContext = {
        "statuses": states.STATUSES,
        "sections": SECTIONS,
        "repos": run_queries.repos(home),
        "warning": wait_reasons.missing_daemon(home),
    }
    if any(params.get(key) for key in ("q", "status", "repo", "batch", "page")):
        return context | _filtered(live_runs, params)
    groups = _grouped(run_queries.unfinished(home) + run_queries.with_pull_that_needs_user(home))
    ended = run_queries.newest(home, limit=10 * MAX_FINISHED, statuses=states.ENDED)
    groups["finished"] = sorted(
        (row for row in ended if not row.pull_needs_user),
        key=lambda row: row.updated_at,
        reverse=True,
    )
    limits = dict.fromkeys(SECTIONS, MAX_PER_SECTION) | {"finished": MAX_FINISHED}
    upcoming = []
    with damage.skipping(home):
        upcoming = _upcoming_schedules(live_runs.database)
    return context | {
        "found": None,
        "groups": {name: live_runs.views(groups[name][: limits[name]]) for name in SECTIONS},
        "counts": {name: len(groups[name]) for name in SECTIONS},
        "batches": [
            BatchOverview(batch, run_queries.count_states(home, batch.id))
            for batch in run_queries.newest_batches(home, MAX_BATCHES)
        ],
        "schedules": upcoming,
    }


def _filtered(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    """Return one page of matching runs. `status` is a run's status or the name of a section."""
    home = live_runs.database.home
    status = params.get("status", "")
    number = page_number(params)
    skip = (number - 1) * PER_PAGE
    search = partial(
        run_queries.newest,
        home,
        repo=params.get("repo"),
        batch=run_queries.find_batch(home, params["batch"]).id if params.get("batch") else None,
        containing=params.get("q", "").strip(),
    )
    if status in ("needs_you", "queue"):
        unfinished = [name for name in states.STATUSES if name not in states.ENDED]
        has_pulls = status == "needs_you" and run_queries.with_pull_that_needs_user(home)
        rows = _grouped(search(statuses=[] if has_pulls else unfinished))[status][skip:]
    elif status == "finished":
        rows = search(limit=PER_PAGE + 1, skip=skip, statuses=states.ENDED)
    else:
        rows = search(limit=PER_PAGE + 1, skip=skip, statuses=[status] if status else [])
    return {"found": live_runs.views(rows[:PER_PAGE]), "page": number, "more": len(rows) > PER_PAGE}


def _grouped(rows: list[RunRow]) -> dict[str, list[RunRow]]:
    """Group runs by section. The queue is in starting order, and "needs you" is newest first."""
    groups: dict[str, list[RunRow]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (-row.priority, row.created_at)):
        name = "running" if row.status == states.RUNNING else sections.of_row(row)
        groups[name if name in SECTIONS else "queue"].append(row)
    groups["needs_you"].sort(key=lambda row: row.updated_at, reverse=True)
    return groups


def _upcoming_schedules(database: Database) -> list[UpcomingSchedule]:
    """Return the schedules by their next time. Those that have none come last."""
    upcoming = []
    for schedule in schedules.every(database):
        next_time = None
        with suppress(InputError):  # the system no longer knows its time zone
            times = [] if schedule.paused else trigger.next_times(schedule, clock.now(), 1)
            next_time = clock.stamp(times[0]) if times else None
        triggers = schedules.history(database, schedule.name, limit=1)
        upcoming.append(UpcomingSchedule(schedule, next_time, triggers[0] if triggers else None))
    return sorted(upcoming, key=lambda item: (item.next is None, item.next or ""))


ROUTES = [page_route("/", "overview.html", page)]
