"""The dashboard page that shows `loopd stats` as charts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from loopd.cli import options
from loopd.cli.ui.rendering import TemplateContext
from loopd.cli.ui.routing import page_route
from loopd.queries import stats
from loopd.queries.live import LiveRuns
from loopd.storage import run_queries

PERIODS = {"24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days", "all": "All time"}


@dataclass(frozen=True)
class StatsTotals:
    cost_usd: float | None
    tokens: float | None
    seconds: float
    unpriced_calls: int


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home = live_runs.database.home
    period = params["since"] if params.get("since") in PERIODS else "30d"
    since = None if period == "all" else options.ago(period, "since")
    repos = run_queries.repos(home)
    repo = params["repo"] if params.get("repo") in repos else None
    lines, merges = stats.gather(live_runs.database, since=since, repo=repo)
    totals = StatsTotals(
        cost_usd=_sum_known(line.cost_usd for line in lines),
        tokens=_sum_known(line.tokens for line in lines),
        seconds=sum(line.seconds for line in lines),
        unpriced_calls=sum(line.unpriced_calls for line in lines),
    )
    stops = Counter[str]()
    for line in lines:
        stops.update(line.stops)
    return {
        "periods": PERIODS,
        "period": period,
        "repos": repos,
        "lines": lines,
        "totals": totals,
        "merges": merges,
        "coders": stats.first_coders(lines),
        "calls": sum(line.calls for line in lines if line.engine),
        "reviewers": [line for line in lines if line.verdicts],
        "authors": [line for line in lines if line.judged and not line.verdicts],
        "stops": stops.most_common(),
    }


def _sum_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


ROUTES = [page_route("/stats", "stats.html", page)]
