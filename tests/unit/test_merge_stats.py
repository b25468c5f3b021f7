"""Which runs count for the share merged, and for the cost of a merged change."""

import json
from types import SimpleNamespace

from loopd.common.cost import Cost
from loopd.queries.stats.merges import MergeCounter, MergeFacts, MergeStats


def run(id, pull=None, state="done", repo="shop", product="branch", url=None):
    return MergeFacts(id, product, state, repo, url or (pull and f"pulls/{id}"), pull)


def integration(id, pull, **statuses):
    rest = {"name": "", "reason": None, "next": None, "summary": "", "head": None}
    members = [{"id": id, "status": status, **rest} for id, status in statuses.items()]
    return SimpleNamespace(id=id, pr_state=pull, members=json.dumps(members))


def stats(dollars, *integrations, only=None):
    costs = {run: Cost.of_call(usd) for run, usd in dollars.items()}
    return MergeCounter(costs, integrations).of(only or [run.id for run in costs])


def test_work_that_is_not_merged_counts_unless_its_fate_is_unknown():
    counted = {
        run("merged", "merged"): 1,
        run("adopter", "merged", url="pulls/merged"): 2,
        run("open", "open"): 4,
        run("closed", "closed"): 8,
        run("blocked", state="blocked"): 16,
        run("cancelled", state="cancelled"): None,
    }
    left_out = {
        run("local"): 100,
        run("at work", state="review"): 100,
        run("plan", state="blocked", product="plan"): 100,
        run("elsewhere", state="blocked", repo="notes"): 100,
    }
    assert stats(counted | left_out) == MergeStats(
        merged=1, closed=1, open=1, undelivered=2, merged_share=0.3333,
        cost_per_merged_change=31, unpriced_calls=1,
    )  # fmt: skip


def test_members_share_an_integrations_fate_and_cost():
    dollars = {
        run("a"): 1,
        run("b", "closed"): 1,
        run("c", "open"): 2,
        run("all", "merged", product="integration"): 6,
    }
    whole = integration("all", "merged", a="merged", b="repaired", c="left_out")
    found = stats(dollars, whole)
    assert (found.merged, found.delivered, found.cost_per_merged_change) == (2, 3, 5)
    assert stats(dollars, whole, only=["a"]).cost_per_merged_change == 4


def test_what_is_unknown_is_not_zero():
    assert stats({run("a", "merged"): None}).cost_per_merged_change is None
    assert stats({run("a", "open"): 1}).cost_per_merged_change is None
    assert stats({run("a"): 1}).merged_share is None
