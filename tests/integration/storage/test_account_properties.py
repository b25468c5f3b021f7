"""Properties of the account of time and money, over generated journals."""

import re
from contextlib import closing
from itertools import pairwise
from typing import get_args

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from sqlalchemy import text

from loopd.cli.terminal.run_summary import format_usage
from loopd.common.cost import Cost
from loopd.queries import intervals, run_view, stats
from loopd.queries.intervals.model import IntervalKind
from loopd.storage import batch_members, chain, run_queries, spending
from loopd.storage.database import Database
from loopd.storage.home import Home
from support.generated_life import ENDINGS, Life, plots

quick = settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
clock_jumps = st.lists(st.sampled_from([0, 0, -86400, -20, 20]), max_size=30)
PREPARED = ("step", 1, None)
ROUNDS = [
    move
    for ending in ENDINGS
    for move in (
        ("side_by_side", 4, 0.1, 9, 1.3, ending),
        ("side_by_side", 9, None, 4, 0.25, ending),
        PREPARED,
        PREPARED,
    )
]


@pytest.fixture
def database(project, monkeypatch):
    for name in ("LOOPD_HOME", "LOOPD_DATABASE_URL"):
        if name in project.env:
            monkeypatch.setenv(name, project.env[name])
    with closing(Database(Home())) as database:
        yield database


def account_of(life):
    home = life.database.home
    with life.database.reading() as connection:
        entries = [entry for entry, _ in chain.valid_prefix(connection, life.id)]
    return intervals.of_run(home, run_queries.find(home, life.id), entries), entries


def cost_of(prices):
    known = [price for price in prices if price is not None]
    return Cost(round(sum(known), 8) if known else None, prices.count(None))


@quick
@given(plot=plots, jumps=clock_jumps)
def test_the_intervals_cover_a_life_once_whatever_the_clock_does(
    database, monkeypatch, plot, jumps
):
    life = Life(database, monkeypatch, jumps).play(plot)
    account, entries = account_of(life)
    found = account.intervals
    assert found[0].start == entries[0].at
    if life.run.state != "blocked":
        assert found[-1].end == max(entry.at for entry in entries)
    assert all(one.end == other.start for one, other in pairwise(found))
    assert all(each.start < each.end or (each.step and each.seconds == 0) for each in found)
    assert [step.number for step in account.steps] == list(range(1, life.run.steps + 1))
    assert all(each.batch in life.batches for each in found)


@quick
@given(plot=plots)
@example(plot=[PREPARED, ("dead_daemon", 6, 1.3, 51, True, False), ("usage_limit", 30, 67)])
@example(plot=[PREPARED, ("dead_daemon", 6, 0.1, 51, False, True), ("lost_host", 9)])
@example(plot=[("outage", 20, 35), ("killed_agent", 1, None), ("killed_agent", 1, None)])
@example(plot=ROUNDS)
def test_each_second_is_given_to_what_really_took_it(database, monkeypatch, plot):
    life = Life(database, monkeypatch).play(plot)
    account, _ = account_of(life)
    kinds = get_args(IntervalKind)
    assert {kind: account.seconds_in(kind) for kind in kinds} == {
        kind: life.seconds[kind] for kind in kinds
    }
    assert sum("tried again" in each.text for each in account.incidents) == life.kills
    assert account.total.seconds == life.run.seconds


@pytest.mark.each_database
@settings(quick, max_examples=15)
@given(plot=plots, jumps=clock_jumps)
@example(plot=[PREPARED, ("dead_daemon", 6, 1.3, 51, True, False), ("step", 1, 0.1)], jumps=[])
@example(plot=[PREPARED, ("lost_host", 1), ("next_night", 1, 1), PREPARED, PREPARED], jumps=[])
@example(plot=ROUNDS, jumps=[])
def test_the_batches_add_up_to_what_was_spent(database, monkeypatch, plot, jumps):
    life, home = Life(database, monkeypatch, jumps).play(plot), database.home
    account, _ = account_of(life)
    for batch in life.batches:
        spent = cost_of(life.prices[batch])
        assert run_queries.find_batch(home, batch).cost == spent
        assert account.in_batch(batch).total.cost == spent
        assert intervals.of_batch(database, batch) == {life.id: account.in_batch(batch)}
        assert stats.gather(database, batch=batch).total.cost == spent
    whole = cost_of([price for prices in life.prices.values() for price in prices])
    assert run_view.view(run_queries.find(home, life.id)).cost == whole
    assert account.total.cost == stats.gather(database, run=life.id).total.cost == whole
    for earlier, later in pairwise(life.batches):
        assert [link.id for link in batch_members.links(home, earlier).carried_to] == [later]
        assert [link.id for link in batch_members.links(home, later).carried_from] == [earlier]


@pytest.mark.parametrize("damage", ["{", "{}"])
def test_a_damaged_journal_hides_no_money(database, monkeypatch, damage):
    plot = [PREPARED, ("killed_agent", 1, 0.5), ("killed_agent", 1, None), ("next_night", 1, 1)]
    life, home = Life(database, monkeypatch).play([*plot, ("step", 1, 2)]), database.home
    whole, entries = account_of(life)
    with database.writing() as connection:
        connection.execute(text("DROP TRIGGER journal_guards_update"))
    for entry in reversed(entries):
        with database.writing() as connection:
            change = text("UPDATE journal SET data = :data WHERE seq = :seq")
            connection.execute(change, {"data": damage, "seq": entry.seq})
        account, _ = account_of(life)
        assert account.total.cost == whole.total.cost == Cost(2.5, 1)
        assert not any(each.is_open for each in account.intervals)
    for batch in life.batches:
        spent = run_queries.find_batch(home, batch).cost
        assert account.in_batch(batch).total.cost == spent
        assert intervals.of_batch(database, batch)[life.id].total.cost == spent


@pytest.mark.each_database
def test_a_recount_gives_what_was_stored_along_the_way(database, monkeypatch):
    night = [("step", 1, 0.25), ("usage_limit", 1, 1), ("next_night", 1, 1)]
    plot = [PREPARED, ("dead_daemon", 6, 1.3, 51, True, False), *night, *night]
    life, home = Life(database, monkeypatch).play(plot), database.home
    stored = batch_members.of_run(home, life.id)
    with database.writing() as connection:
        connection.execute(text("UPDATE members SET number = 0, seq_before = 0, cost_usd = 9"))
        connection.execute(text("UPDATE runs SET unpriced_calls = 0"))
        spending.recount(connection)
    recounted = batch_members.of_run(home, life.id)
    assert recounted[1:] == stored[1:]
    assert [each.cost for each in recounted] == [cost_of(life.prices[id]) for id in life.batches]
    assert run_queries.find(home, life.id).unpriced_calls == 2


@given(st.lists(st.none() | st.floats(0, 50).map(lambda usd: round(usd, 4)), min_size=1))
def test_an_unknown_cost_is_never_shown_as_zero_or_as_a_whole(prices):
    cost = Cost.sum(map(Cost.of_call, prices))
    for shown in (str(cost), cost.phrase, str(cost.per(1)), format_usage(12, cost)):
        amount = re.search(r"\$([\d,.]+)(\+?)", shown)
        if None not in prices:
            assert amount
            assert not amount[2]
        elif amount:
            assert amount[2]
            assert float(amount[1].replace(",", "")) > 0
        else:
            assert "unknown" in shown
            assert not any(prices)


def test_ten_calls_of_ten_cents_reach_a_budget_of_one_dollar(database, monkeypatch):
    life = Life(database, monkeypatch).play([PREPARED, *[("killed_agent", 1, 0.1)] * 10])
    batch = run_queries.find_batch(database.home, life.batches[0])
    assert batch._replace(budget_usd=1).reached_limits() == ["--budget-usd"]
