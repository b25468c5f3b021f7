"""Decides where a run stands in the report and on the dashboard, so that the two agree."""

from typing import Literal

from loopd.queries import wait_reasons
from loopd.queries.run_view import RunView
from loopd.statemachine import states
from loopd.storage.rows import RunRow

Section = Literal["needs_you", "done", "under_way", "not_started", "cancelled"]


def of_row(row: RunRow) -> Section:
    """Return the run's section, as far as that is known without git."""
    if row.pull_needs_user:
        return "needs_you"
    if row.status in states.ENDED:
        return "done" if row.status == states.DONE else "cancelled"
    if row.status == states.QUEUED and not row.phase:
        return "needs_you" if wait_reasons.is_stranded(row) else "not_started"
    wait_reason = wait_reasons.explain(row)
    if row.status in (states.BLOCKED, states.PAUSED) or (wait_reason and wait_reason.next):
        return "needs_you"
    continues = row.status == states.RUNNING or row.has_daemon or row.has_foreground
    return "under_way" if continues else "needs_you"


def of_view(row: RunRow, view: RunView) -> Section:
    """Return the run's section, given what git says of its branch."""
    if view.status != states.DONE:
        return of_row(row)
    if view.is_merged:
        return "done"
    return "needs_you" if view.edited else of_row(row)


def awaits_merge(view: RunView) -> bool:
    """Return whether the run has an approved change that is neither merged nor turned down."""
    has_change = view.status == states.DONE and view.branch and view.head != view.base
    is_closed = view.pr and view.pr.state == "closed"
    return bool(has_change and not (view.edited or view.is_merged or is_closed))
