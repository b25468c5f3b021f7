"""`loopd stats`, as charts."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from loopd.cli import options
from loopd.queries import stats
from loopd.queries.live import LiveRuns
from loopd.storage import run_queries

PERIODS = {"24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days", "all": "All time"}


def page(live_runs: LiveRuns, asked: Mapping[str, str]) -> dict[str, Any]:
    home = live_runs.database.home
    period = asked["since"] if asked.get("since") in PERIODS else "30d"
    since = None if period == "all" else options.ago(period, "since")
    repos = run_queries.repos(home)
    repo = asked["repo"] if asked.get("repo") in repos else None
    lines = stats.gather(live_runs.database, since=since, repo=repo)

    def total(key: str) -> float | None:
        known = [line[key] for line in lines if line[key] is not None]
        return sum(known) if known else None

    return {
        "periods": PERIODS,
        "period": period,
        "repos": repos,
        "lines": lines,
        "totals": {key: total(key) for key in ("cost_usd", "tokens", "seconds", "unpriced_calls")},
        "calls": sum(line["calls"] for line in lines if line["engine"]),
        "reviewers": [line for line in lines if line["verdicts"]],
        "authors": [line for line in lines if line["judged"] and not line["verdicts"]],
        "stops": sum((Counter(line["stops"]) for line in lines), Counter[str]()).most_common(),
    }
