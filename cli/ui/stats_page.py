"""The dashboard page that shows `loopd stats` as charts."""

from collections.abc import Mapping

from loopd.cli import options
from loopd.cli.ui.rendering import TemplateContext
from loopd.cli.ui.routing import page_route
from loopd.queries import stats
from loopd.queries.live import LiveRuns
from loopd.storage import dashboard_queries

PERIODS = {"24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days", "all": "All time"}


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home = live_runs.database.home
    period = params["since"] if params.get("since") in PERIODS else "30d"
    since = None if period == "all" else options.ago(period, "since")
    repos = dashboard_queries.repos(home)
    repo = params["repo"] if params.get("repo") in repos else None
    found = stats.gather(live_runs.database, since=since, repo=repo)
    lines = found.lines
    return {
        "periods": PERIODS,
        "period": period,
        "repos": repos,
        "lines": lines,
        "total": found.total,
        "merges": found.merges,
        "coders": stats.first_coders(lines),
        "reviewers": [line for line in lines if line.verdicts],
        "authors": [line for line in lines if line.judged and not line.verdicts],
        "stops": found.stops.most_common(),
    }


ROUTES = [page_route("/stats", "stats.html", page)]
