"""The workers, as commands print them."""

from collections import defaultdict

from loopd.queries.run_view import View
from loopd.storage import clock, run_queries
from loopd.storage.home import Home
from loopd.storage.liveness import Liveness
from loopd.storage.raw_sql import select


def list_workers(home: Home) -> list[View]:
    daemons = [row for row in Liveness(home).processes.values() if row["jobs"]]
    runs = [row for row in run_queries.pending(home) if row["owned"]]
    held = list(
        select(home, "SELECT * FROM holds WHERE until IS NULL OR until > ?", [clock.stamp()])
    )
    declined: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in select(home, "SELECT * FROM refusals WHERE reason = 'no_worker' ORDER BY run_id"):
        declined[row["worker"]][row["detail"]].append(row["run_id"])
    return [
        {
            "id": row["id"],
            "host": row["host"] or None,
            "pid": row["pid"],
            "status": "alive" if row["alive"] else "dead" if row["host"] == home.host else "silent",
            "silent_seconds": row["silent_seconds"],
            "started_at": row["started_at"],
            "engines": [name for name in row["engines"].split(",") if name],
            "jobs": row["jobs"],
            "load": len(own := [run["id"] for run in runs if run["worker"] == row["id"]]),
            "runs": own,
            "holds": [
                {key: hold[key] for key in ("engine", "until")}
                for hold in held
                if hold["host"] == row["host"]
            ],
            "declines": dict(declined[row["id"]]),
        }
        for row in sorted(daemons, key=lambda row: (row["host"], row["started_at"]))
        if row["alive"] or home.shared
    ]
