"""Explains why a queued or waiting run does not continue, for `status` and the workers alike."""

from typing import NamedTuple

from loopd.common.text import dollars, listing
from loopd.statemachine import states
from loopd.statemachine.kinds import StopReason
from loopd.storage import clock, run_queries
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.rows import BatchLimit, BatchRow, Prerequisite, RunRow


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
    awaited = dependency(row)
    if row.status == states.PAUSED and awaited:
        return Explanation(None, awaited.detail, f"loopd resume {row.id} --queue")
    if not row.managed or row.status not in (states.QUEUED, states.WAITING):
        return None
    serve = None if row.has_daemon or row.has_foreground else on_its_host(row, "loopd serve")
    blocker = in_queue(row)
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


def is_stranded(row: RunRow) -> bool:
    """Return whether a run that has not begun never will, until a person sees to it.

    A missing daemon has one warning for all runs, and a stopped parent is itself the run to see to.
    """
    if any(each.id in row.parents and each.state == states.CANCELLED for each in row.prerequisites):
        return True
    if not row.managed:  # no daemon takes it
        return not row.has_foreground
    if dependency(row):
        return False
    limit = of_batch(row)
    if limit:
        return not (limit.until or (row.active_batch and row.active_batch.recurs))
    if row.refusal:
        return not row.refusal.until
    return row.reason == "login" and row.logged_out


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


def in_queue(row: RunRow) -> Explanation | None:
    """Return what keeps workers from taking the run: other runs, or a limit of its batch."""
    return dependency(row) or _earlier_work(row) or of_batch(row)


def dependency(row: RunRow) -> Explanation | None:
    """Return the explanation if the run has not started because it waits for other runs."""
    if row.phase:
        return None
    parents = [
        each for each in row.prerequisites if each.id in row.parents and each.state != states.DONE
    ]
    if not parents:
        return _earlier_work(row)
    detail = f"it starts when {_named(parents)} {'is' if len(parents) == 1 else 'are'} done"
    for state in (states.CANCELLED, states.BLOCKED, states.PAUSED):
        stopped = next((parent for parent in parents if parent.state == state), None)
        if stopped is None:
            continue
        which = "that run" if len(parents) == 1 else stopped.name
        if state == states.CANCELLED:
            start_anyway = f"loopd resume {row.id} --queue --now"
            return Explanation("dependency", f"{detail}, and {which} was cancelled", start_anyway)
        resume = f"loopd resume {stopped.id} --queue {stopped.remedy}".strip()
        return Explanation("dependency", f"{detail}, and {which} is {state}", resume)
    return Explanation("dependency", detail, f"loopd status {parents[0].id}")


def _earlier_work(row: RunRow) -> Explanation | None:
    """Return the explanation if the run is to take in the commits of runs that are still going.

    That is an integration, or a run that is queued again with a parent. Neither waits for a person.
    """
    going = [each for each in row.prerequisites if each.continues]
    if not going:
        return None
    verb = "continues" if row.phase else "starts"
    detail = f"it {verb} when {_named(going)} {'has' if len(going) == 1 else 'have'} finished"
    return Explanation("dependency", detail)


def _named(runs: list[Prerequisite]) -> str:
    return listing([f"{run.name} ({run.id})" for run in runs])


def of_batch(row: RunRow, *, for_agent: bool = False) -> Explanation | None:
    """Return the first limit of the run's batch that holds it. See `RunRow.batch_limits`."""
    limits = row.batch_limits(for_agent=for_agent)
    if not (limits and row.active_batch):
        return None
    explanation = _explain_limit(row.active_batch, limits[0])
    if explanation.until:
        return explanation
    return explanation._replace(next=f"loopd resume {row.id} --queue")


def reached(batch: BatchRow) -> dict[str, Explanation]:
    """Return the limits that stop a batch now, by the keys that exempt a run from them."""
    return {f"{batch.id}:{limit}": _explain_limit(batch, limit) for limit in batch.reached_limits()}


def _explain_limit(batch: BatchRow, limit: BatchLimit) -> Explanation:
    later = f"; it continues when {batch.schedule} next runs" if batch.recurs else ""
    if limit == "--at":
        detail = f"its batch starts at {clock.local(batch.opens_at or '')}"
        return Explanation("window_closed", detail, until=batch.opens_at)
    if limit == "--until":
        detail = f"its batch's time ended at {clock.local(batch.closes_at or '')}{later}"
        return Explanation("window_closed", detail)
    spent, budget = batch.cost, dollars(batch.budget_usd or 0)
    return Explanation("batch_budget", f"its batch has spent {spent}, of {budget}{later}")


def missing_daemon(home: Home) -> str | None:
    """Return a warning if there is work that only a daemon would do, and none is alive."""
    liveness = Liveness(home)
    if liveness.has_local_daemon:
        return None
    unserved = [row for row in run_queries.active_in_queue(home) if _needs_a_daemon(row)]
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
    return idle and not (row.has_foreground or row.has_daemon)
