"""Why a queued or waiting run does not go on. `status` and the workers ask the same questions."""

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
    """When it goes away by itself."""


def explain(row: RunRow) -> Explanation | None:
    """What is so now. The journal has only what was so when a worker last looked."""
    if row.status == states.PAUSED and (found := dependency(row)):
        return Explanation(None, found.detail, f"loopd resume {row.id} --queue")
    if not row.managed or row.status not in (states.QUEUED, states.WAITING):
        return None
    serve = None if row.has_daemon or row.has_foreground else on_its_host(row, "loopd serve")
    if found := dependency(row) or of_batch(row):
        return found._replace(next=found.next or serve)
    if found := _declined(row):
        return found
    if _is_still_held(row) and not (row.any_host and row.has_daemon):
        next = on_its_host(row, "loopd doctor") if row.reason == "login" else serve
        return Explanation(row.reason, row.detail, next, row.wake_at)
    if serve:
        where = f" on {row.host}" if row.host and not row.any_host else ""
        return Explanation("no_worker", f"no daemon is alive{where} to take it", serve)
    return Explanation(None, "it waits for a free worker")


def on_its_host(row: RunRow, command: str) -> str:
    """For a command that works only on the run's own host."""
    return command + f"  # on {row.host}" * (row.elsewhere and not row.portable)


def _declined(row: RunRow) -> Explanation | None:
    if not (refusal := row.refusal):
        return None
    detail = f"no worker can take it now. On {refusal.host}, {refusal.detail}"
    next = None if refusal.until else "loopd workers"
    return Explanation(refusal.reason, detail, next, refusal.until)


def _is_still_held(row: RunRow) -> bool:
    if row.reason == "usage_limit":
        return clock.stamp() < min(row.wake_at or "", row.limited_until or "")
    return row.reason == "login" and bool(row.logged_out)


def dependency(row: RunRow) -> Explanation | None:
    parent, state = row.after_run, row.parent_state
    if parent is None or state == states.DONE or row.phase:
        return None
    detail = f"it starts when {row.parent_name} ({parent}) is done"
    if state == states.CANCELLED:
        alone = f"loopd resume {row.id} --queue --now"
        return Explanation("dependency", f"{detail}, and that run was cancelled", alone)
    if state in (states.BLOCKED, states.PAUSED):
        resume = f"loopd resume {parent} --queue {row.parent_remedy}".strip()
        return Explanation("dependency", f"{detail}, and that run is {state}", resume)
    return Explanation("dependency", detail, f"loopd status {parent}")


def of_batch(row: RunRow) -> Explanation | None:
    limits = reached(row.active_batch) if row.active_batch else {}
    found = next((limits[key] for key in limits if key not in (row.exempt_from or "")), None)
    if found is None or found.until:
        return found
    return found._replace(next=f"loopd resume {row.id} --queue")


def reached(batch: BatchRow) -> dict[str, Explanation]:
    """The limits that hold a batch back now, by the names that exempt a run from them."""
    opens, closes, found = batch.opens_at, batch.closes_at, {}
    later = f"; it goes on when {batch.schedule} next fires" if batch.schedule else ""
    if opens and clock.stamp() < opens:
        detail = f"its batch starts at {clock.local(opens)}"
        found["--at"] = Explanation("window_closed", detail, until=opens)
    if closes and clock.stamp() >= closes:
        detail = f"its batch's time ended at {clock.local(closes)}{later}"
        found["--until"] = Explanation("window_closed", detail)
    if batch.budget_usd and (spent := batch.spent or 0) >= batch.budget_usd:
        detail = f"its batch has spent {dollars(spent)}, of {dollars(batch.budget_usd)}{later}"
        found["--budget-usd"] = Explanation("batch_budget", detail)
    return {f"{batch.id}:{limit}": wait_reason for limit, wait_reason in found.items()}


def missing_daemon(home: Home) -> str | None:
    """A warning, if there is work that only a daemon would do."""
    liveness = Liveness(home)
    if liveness.has_local_daemon:
        return None
    if home.shared and liveness.daemons:
        if not any(_needs_a_daemon(r) and not r.elsewhere for r in run_queries.to_dispatch(home)):
            return None
        return (
            "no daemon is alive on this host, and only one here can take its runs: `loopd serve`."
        )
    if not (
        run_queries.has_schedules(home) or any(map(_needs_a_daemon, run_queries.to_dispatch(home)))
    ):
        return None
    return (
        "no daemon is alive, so nothing that is queued or scheduled will run. Start one with "
        "`loopd serve`, or have the system keep one alive with `loopd serve --install`."
    )


def _needs_a_daemon(row: RunRow) -> bool:
    idle = row.status in (states.QUEUED, states.WAITING, states.INTERRUPTED)
    return bool(row.managed and idle and not (row.has_foreground or row.has_daemon))
