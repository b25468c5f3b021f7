"""Reads a run's escalation from its journal, without the libraries that a replay needs."""

from contextlib import suppress

from loopd.common.errors import LoopdError
from loopd.queries.raw_events import read_events
from loopd.queries.run_view import EscalationView
from loopd.storage.home import Home


def of_run(home: Home, run_id: str) -> EscalationView | None:
    with suppress(LoopdError, ValueError, LookupError, TypeError):  # damage, which `verify` reports
        return _read(home, run_id)
    return None


def _read(home: Home, run_id: str) -> EscalationView | None:
    created, *own = read_events(home, run_id, "run_created", "run_escalated")
    found = own[0] if own else (created["inherited"] or {}).get("escalation")
    if not found:
        return None
    engines = [
        "/".join(filter(None, (step["engine"], step["model"])))
        for step in read_events(home, run_id, "step_started")
        if step.get("escalated")
    ]
    return EscalationView(
        reason=found["stop"]["reason"],
        detail=found["stop"]["detail"].partition("\n")[0],
        engines=list(dict.fromkeys([*found.get("engines", ()), *engines])),
    )
