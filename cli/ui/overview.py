"""The first page: what needs the user, what is at work, what waits, and what is over."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from loopd.cli.ui.rendering import page_number
from loopd.common.errors import InputError
from loopd.queries import run_view, wait_reasons
from loopd.queries.live import LiveRuns
from loopd.scheduler.schedules import trigger
from loopd.statemachine import states
from loopd.storage import clock, run_queries, schedules
from loopd.storage.database import Database
from loopd.storage.rows import RunRow

PER_PAGE = 25
MOST_IN_A_SECTION, MOST_BATCHES, MOST_FINISHED = 12, 5, 10
SECTIONS = {
    "needs_you": "Needs you",
    "running": "Running",
    "queue": "Queue",
    "finished": "Finished",
}


def page(live_runs: LiveRuns, asked: Mapping[str, str]) -> dict[str, Any]:
    home = live_runs.database.home
    shown = {
        "statuses": states.STATUSES,
        "sections": SECTIONS,
        "repos": run_queries.repos(home),
        "warning": wait_reasons.missing_daemon(home),
    }
    if any(asked.get(key) for key in ("q", "status", "repo", "batch", "page")):
        return shown | _filtered(live_runs, asked)
    groups = _grouped(run_queries.unfinished(home))
    groups["finished"] = sorted(
        run_queries.newest(home, limit=10 * MOST_FINISHED, statuses=states.ENDED),
        key=lambda row: row.updated_at,
        reverse=True,
    )
    most = dict.fromkeys(SECTIONS, MOST_IN_A_SECTION) | {"finished": MOST_FINISHED}
    return shown | {
        "found": None,
        "groups": {name: live_runs.views(groups[name][: most[name]]) for name in SECTIONS},
        "counts": {name: len(groups[name]) for name in SECTIONS},
        "batches": [
            vars(batch) | {"states": run_queries.count_states(home, batch.id)}
            for batch in run_queries.newest_batches(home, MOST_BATCHES)
        ],
        "schedules": _coming(live_runs.database),
    }


def _filtered(live_runs: LiveRuns, asked: Mapping[str, str]) -> dict[str, Any]:
    """`status` is one of a run's, or the name of a section."""
    home, status, number = live_runs.database.home, asked.get("status", ""), page_number(asked)
    batch = run_queries.find_batch(home, asked["batch"]).id if asked.get("batch") else None
    scope: dict[str, Any] = {
        "repo": asked.get("repo"),
        "batch": batch,
        "containing": asked.get("q", "").strip(),
    }
    skip = (number - 1) * PER_PAGE
    if status in ("needs_you", "queue"):
        unfinished = [s for s in states.STATUSES if s not in states.ENDED]
        rows = _grouped(run_queries.newest(home, statuses=unfinished, **scope))[status][skip:]
    else:
        statuses = states.ENDED if status == "finished" else [status] * bool(status)
        rows = run_queries.newest(home, limit=PER_PAGE + 1, skip=skip, statuses=statuses, **scope)
    found = live_runs.views(rows[:PER_PAGE])
    return {"found": found, "page": number, "more": len(rows) > PER_PAGE}


def _grouped(rows: list[RunRow]) -> dict[str, list[RunRow]]:
    """The newest need first, and the queue in the order in which it is taken."""
    groups: dict[str, list[RunRow]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (-row.priority, row.created_at)):
        name = "running" if row.status == states.RUNNING else run_view.section(row)
        groups[name if name in SECTIONS else "queue"].append(row)
    groups["needs_you"].sort(key=lambda row: row.updated_at, reverse=True)
    return groups


def _coming(database: Database) -> list[dict[str, Any]]:
    found = []
    for schedule in schedules.every(database):
        time = None
        with suppress(InputError):  # its time zone has gone from the system
            times = [] if schedule.paused else trigger.next_times(schedule, clock.now(), 1)
            time = clock.stamp(times[0]) if times else None
        last = next(iter(schedules.history(database, schedule.name, limit=1)), None)
        found.append(asdict(schedule) | {"next": time, "last": last})
    return sorted(found, key=lambda schedule: schedule["next"] or "~")
