"""The dashboard page of one run."""

from collections.abc import Mapping
from zlib import crc32

from loopd.cli.terminal.event_text import describe_event
from loopd.cli.ui import comments, diagram, run_costs
from loopd.cli.ui.actions import controls
from loopd.cli.ui.diff import viewer
from loopd.cli.ui.notes import page as notes
from loopd.cli.ui.rendering import TemplateContext
from loopd.cli.ui.routing import page_route
from loopd.common.front_matter import without_front_matter
from loopd.queries import branch_status, run_view, wait_reasons
from loopd.queries.live import LiveRuns, RunHistory
from loopd.storage import run_queries, stop_requests
from loopd.storage.rows import RunRow

LOG_LINES = 400
MAX_ENTRIES = 500


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    """Return the page's variables.

    If the browser already has the current version, only what can change without a new journal
    entry is included, such as the log.
    """
    database = live_runs.database
    home = database.home
    row = run_queries.find(home, params["run"])
    history = live_runs.history(row)
    request = stop_requests.strongest(database, row.id)
    # Why a run waits can change without an entry, as when a daemon starts.
    wait_reason = crc32(ascii(wait_reasons.explain(row)).encode())
    version = f"{row.seq}-{row.status}-{request and request.kind}-{wait_reason}"
    version += f"-{controls.version(home, row)}"
    is_stale = params.get("known") != version
    view = branch_status.detailed_view(home, row) if is_stale else run_view.views(home, [row])[0]
    context: TemplateContext = {
        "run": live_runs.with_activity(row, view),
        "version": version,
        "warning": wait_reasons.missing_daemon(home),
        "request": request,
        "damaged": history.run is None or history.run.seq < row.seq,
        "state": None,
    }
    context |= _log_context(live_runs, row, history, params.get("step", ""))
    if is_stale and history.run:
        for part in PARTS:
            context |= part(live_runs, row, history, params)
    return context


def _journal_context(
    live_runs: LiveRuns, row: RunRow, history: RunHistory, params: Mapping[str, str]
) -> TemplateContext:
    database, run = live_runs.database, history.run
    assert run
    parents = run_queries.by_id(database.home, row.parents)
    entries = history.entries[-MAX_ENTRIES:]
    return {
        "state": run,
        "task": without_front_matter(run.frozen_inputs.task).strip(),
        "batch": row.batch and run_queries.find_batch(database.home, row.batch),
        "parents": {id: parents[id].name if id in parents else id for id in row.parents},
        "diagram": diagram.draw(run, history.entries),
        "journal": [(entry, describe_event(entry.event)) for entry in entries],
    }


def _log_context(
    live_runs: LiveRuns, row: RunRow, history: RunHistory, requested: str
) -> TemplateContext:
    """Return the log of the requested step, or of the one in flight, or else of the newest."""
    steps = [(step, host) for step, host in history.steps() if step.phase not in ("git", "deliver")]
    if not steps:
        return {"steps": [], "step": None, "log": [], "log_host": ""}
    by_number = {str(step.step): (step, host) for step, host in steps}
    in_flight = str(history.run.step.step) if history.run and history.run.step else ""
    step, host = by_number.get(requested) or by_number.get(in_flight, steps[-1])
    return {
        "steps": [step for step, _ in steps],
        "step": step,
        "log": live_runs.tail(row, step, host, LOG_LINES),
        "log_host": "" if host == live_runs.database.home.host else host,
    }


# Each returns variables that change only with the page's version. The journal is readable.
PARTS = (
    _journal_context,
    controls.context,
    run_costs.context,
    viewer.context,
    comments.context,
    notes.context,
)
ROUTES = [*viewer.ROUTES, page_route("/runs/{run:path}", "run.html", page)]
