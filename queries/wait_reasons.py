"""Explains why a queued or waiting run does not continue, for `status` and the workers alike."""

from typing import NamedTuple

from loopd.common.text import dollars
from loopd.statemachine import states
from loopd.statemachine.kinds import StopReason
from loopd.storage import clock, run_queries
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.rows import BatchRow, RunRow


class Explanation(NamedTuple):
    """Why a run does not continue, and the command that would continue it."""

    reason: StopReason | None
    detail: str
    next: str | None = None
    until: str | None = None
    """When the reason expires by itself."""


def explain(row: RunRow) -> Explanation | None:
    """Return why the run is waiting right now.

    The journal cannot say, because it has only the reason from when a worker last checked.
    """
    waits_for_parent = dependency(row)
    if row.status == states.PAUSED and waits_for_parent:
        return Explanation(None, waits_for_parent.detail, f"loopd resume {row.id} --queue")
    if not row.managed or row.status not in (states.QUEUED, states.WAITING):
        return None
    serve = None if row.has_daemon or row.has_foreground else on_its_host(row, "loopd serve")
    blocker = waits_for_parent or of_batch(row)
    if blocker:
        return blocker._replace(next=blocker.next or serve)
    declined = _declined(row)
    if declined:
        return declined
    has_other_hosts = row.any_host and row.has_daemon
    if row.host_outage and not has_other_hosts:  # a full disk could not journal it for each run
        return Explanation("outage", row.host_outage, serve)
    if _is_still_unavailable(row) and not (has_other_hosts and row.reason != "outage"):
        command = on_its_host(row, "loopd doctor") if row.reason == "login" else serve
        return Explanation(row.reason, row.detail, command, row.wake_at)
    if serve:
        where = f" on {row.host}" if row.host and not row.any_host else ""
        return Explanation("no_worker", f"no daemon is alive{where} to take it", serve)
    return Explanation(None, "it waits for a free worker")


def on_its_host(row: RunRow, command: str) -> str:
    """Return a command that works only on the run's host, with a comment if that is remote."""
    if row.elsewhere and not row.portable:
        return f"{command}  # on {row.host}"
    return command


def _declined(row: RunRow) -> Explanation | None:
    refusal = row.refusal
    if not refusal:
        return None
    detail = f"no worker can take it now. On {refusal.host}, {refusal.detail}"
    command = None if refusal.until else "loopd workers"
    return Explanation(refusal.reason, detail, command, refusal.until)


def _is_still_unavailable(row: RunRow) -> bool:
    """Return whether the outage, the usage limit or the lost login that it waits for lasts."""
    if row.reason == "usage_limit":
        return clock.stamp() < min(row.wake_at or "", row.limited_until or "")
    if row.reason == "outage":
        return row.has_outage
    return row.reason == "login" and row.logged_out


def dependency(row: RunRow) -> Explanation | None:
    """Return the explanation if the run has not started because its `after` run is not done."""
    parent, state = row.after_run, row.parent_state
    if parent is None or state == states.DONE or row.phase:
        return None
    detail = f"it starts when {row.parent_name} ({parent}) is done"
    if state == states.CANCELLED:
        start_anyway = f"loopd resume {row.id} --queue --now"
        return Explanation("dependency", f"{detail}, and that run was cancelled", start_anyway)
    if state in (states.BLOCKED, states.PAUSED):
        resume = f"loopd resume {parent} --queue {row.parent_remedy}".strip()
        return Explanation("dependency", f"{detail}, and that run is {state}", resume)
    return Explanation("dependency", detail, f"loopd status {parent}")


def of_batch(row: RunRow) -> Explanation | None:
    """Return the first reached limit of the run's batch from which the run is not exempt."""
    limits = reached(row.active_batch) if row.active_batch else {}
    for key, explanation in limits.items():
        if key in (row.exempt_from or ""):
            continue
        if explanation.until:
            return explanation
        return explanation._replace(next=f"loopd resume {row.id} --queue")
    return None


def reached(batch: BatchRow) -> dict[str, Explanation]:
    """Return the limits that stop a batch now, by the keys that exempt a run from them."""
    opens, closes = batch.opens_at, batch.closes_at
    spent = batch.spent or 0
    limits = {}
    later = f"; it continues when {batch.schedule} next runs" if batch.schedule else ""
    if opens and clock.stamp() < opens:
        detail = f"its batch starts at {clock.local(opens)}"
        limits["--at"] = Explanation("window_closed", detail, until=opens)
    if closes and clock.stamp() >= closes:
        detail = f"its batch's time ended at {clock.local(closes)}{later}"
        limits["--until"] = Explanation("window_closed", detail)
    if batch.budget_usd and spent >= batch.budget_usd:
        detail = f"its batch has spent {dollars(spent)}, of {dollars(batch.budget_usd)}{later}"
        limits["--budget-usd"] = Explanation("batch_budget", detail)
    return {f"{batch.id}:{limit}": wait_reason for limit, wait_reason in limits.items()}


def missing_daemon(home: Home) -> str | None:
    """Return a warning if there is work that only a daemon would do, and none is alive."""
    liveness = Liveness(home)
    if liveness.has_local_daemon:
        return None
    unserved = [row for row in run_queries.to_dispatch(home) if _needs_a_daemon(row)]
    if home.shared and liveness.daemons:
        if all(row.elsewhere for row in unserved):
            return None
        return (
            "no daemon is alive on this host, and only one here can take its runs: `loopd serve`."
        )
    if not (unserved or run_queries.has_schedules(home)):
        return None
    return (
        "no daemon is alive, so nothing that is queued or scheduled will run. Start one with "
        "`loopd serve`, or have the system keep one alive with `loopd serve --install`."
    )


def _needs_a_daemon(row: RunRow) -> bool:
    idle = row.status in (states.QUEUED, states.WAITING, states.INTERRUPTED)
    return bool(row.managed and idle and not (row.has_foreground or row.has_daemon))
