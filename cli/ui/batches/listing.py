"""The page that lists all batches, newest first."""

from collections.abc import Mapping

from loopd.cli.ui.batches.summary import BatchSummary
from loopd.cli.ui.rendering import TemplateContext, page_number
from loopd.queries import wait_reasons
from loopd.queries.live import LiveRuns
from loopd.storage import run_queries

PER_PAGE = 25


def page(live_runs: LiveRuns, params: Mapping[str, str]) -> TemplateContext:
    home, number = live_runs.database.home, page_number(params)
    end = number * PER_PAGE
    newest = run_queries.newest_batches(home, end + 1)
    return {
        "summaries": [BatchSummary(home, batch) for batch in newest[end - PER_PAGE : end]],
        "page": number,
        "more": len(newest) > end,
        "warning": wait_reasons.missing_daemon(home),
    }
