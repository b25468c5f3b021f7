"""Reads a run's escalation from its journal, without the libraries that a replay needs."""

import json
from contextlib import suppress
from typing import Any

from loopd.common.errors import LoopdError
from loopd.queries.run_view import EscalationView
from loopd.storage.home import Home
from loopd.storage.raw_sql import select


def of_run(home: Home, run_id: str) -> EscalationView | None:
    with suppress(LoopdError, ValueError, LookupError, TypeError):  # damage, which `verify` reports
        return _read(home, run_id)
    return None


def _read(home: Home, run_id: str) -> EscalationView | None:
    created, *own = _events(home, run_id, "run_created", "run_escalated")
    found = own[0] if own else (created["inherited"] or {}).get("escalation")
    if not found:
        return None
    engines = [
        "/".join(filter(None, (step["engine"], step["model"])))
        for step in _events(home, run_id, "step_started")
        if step.get("escalated")
    ]
    return EscalationView(
        reason=found["stop"]["reason"],
        detail=found["stop"]["detail"].partition("\n")[0],
        engines=list(dict.fromkeys([*found.get("engines", ()), *engines])),
    )


def _events(home: Home, run_id: str, *types: str) -> list[dict[str, Any]]:
    marks = ", ".join("?" for _ in types)
    query = f"SELECT data FROM journal WHERE run_id = ? AND event IN ({marks}) ORDER BY seq"
    return [json.loads(row["data"]) for row in select(home, query, [run_id, *types])]
