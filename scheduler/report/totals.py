"""The report's time and cost, from the accounts of its runs."""

from collections.abc import Sequence
from datetime import datetime

from loopd.common.text import count, duration
from loopd.queries.intervals import RunAccount
from loopd.scheduler.report.model import BatchShare, ReportedRun, Totals


def of(runs: Sequence[ReportedRun], accounts: Sequence[RunAccount]) -> Totals:
    account = RunAccount.joined(accounts)
    total = account.total
    return Totals(
        runs=len(runs),
        verified=sum(not run.damage for run in runs),
        agent_calls=total.agent_calls,
        seconds=total.seconds,
        tokens=total.tokens,
        cost_usd=total.cost.usd,
        unpriced=sum(each.total.cost.is_unknown for each in accounts),
        unpriced_calls=total.cost.unpriced_calls,
        started_at=account.started_at,
        ended_at=account.ended_at,
    )


def share(account: RunAccount) -> BatchShare:
    total = account.total
    cost = total.cost
    return BatchShare(total.seconds, total.agent_calls, total.tokens, cost.usd, cost.unpriced_calls)


def describe(totals: Totals) -> str:
    if not (totals.started_at and totals.ended_at):
        return "Nothing has run."
    elapsed = datetime.fromisoformat(totals.ended_at) - datetime.fromisoformat(totals.started_at)
    parts = [
        f"{duration(totals.seconds)} of work in {duration(elapsed.total_seconds())}",
        count(totals.agent_calls, "agent call"),
        "" if totals.tokens is None else count(totals.tokens, "token"),
        totals.cost.phrase,
        totals.cost.note,
    ]
    return ", ".join(filter(None, parts)) + "."
