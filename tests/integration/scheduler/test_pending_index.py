"""With a long queue, a dispatcher reads few runs at a time, and starts them in the same order."""

from contextlib import closing

import pytest

from loopd.common.errors import DatabaseUnavailable
from loopd.runner.base.observer import Observer
from loopd.scheduler import pending_index
from loopd.scheduler.dispatcher import Dispatcher
from loopd.storage import batches, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from support.night import wait_for_release

FILLERS = 12


class Ticker:
    """Drives a dispatcher by hand, and counts the pending runs that each tick reads."""

    def __init__(self, dispatcher, monkeypatch):
        self.dispatcher, self.read = dispatcher, 0
        to_dispatch = run_queries.to_dispatch

        def counted(*args):
            rows = to_dispatch(*args)
            self.read += len(rows)
            return rows

        monkeypatch.setattr(run_queries, "to_dispatch", counted)

    def tick(self):
        self.read = 0
        return self.dispatcher.tick()

    def finish_one(self):
        [worker] = self.dispatcher.workers.values()
        assert worker.finished.wait(60)
        assert worker.error is None
        self.tick()


@pytest.fixture
def ticker(night, project, monkeypatch):
    monkeypatch.setattr(pending_index, "MIN_RUNS", 5)
    monkeypatch.setattr(pending_index, "FULL_READ_SECONDS_PER_RUN", 1000)
    monkeypatch.setattr(pending_index, "MAX_FULL_READ_SECONDS", 1000)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    for number in range(FILLERS):
        night.task(f"filler-{number:02}")
    project.with_database()
    with closing(Database(Home())) as database:
        dispatcher = Dispatcher(database, Observer(), jobs=1)
        yield Ticker(dispatcher, monkeypatch)
        dispatcher.stop_workers("stop", 30)


@pytest.mark.each_database
def test_a_freed_child_and_an_urgent_newcomer_come_before_the_runs_that_are_not_read(
    night, project, ticker
):
    night.task("parent", wait_for_release("parent"), priority=1)
    night.task("child", after="parent", priority=2)
    night.batch("--queue")
    ticker.tick()
    assert ticker.read == FILLERS + 2
    project.loopd("run", "-t", "Hurry", "--name", "urgent", "--queue", "--priority", "3")
    night.release("parent")
    for _ in range(4):
        ticker.finish_one()
        assert ticker.read < FILLERS
    assert night.started()[:4] == ["parent", "urgent", "child", "filler-00"]


def test_runs_that_wait_for_their_batch_are_not_read_until_it_opens(night, ticker):
    night.batch("--queue", "--at", "23:00")
    assert ticker.tick() == {"later"}
    assert ticker.tick() == {"later"}
    assert ticker.read < FILLERS / 2
    night.set_clock("2030-03-04T23:00:01+00:00")
    ticker.tick()
    ticker.finish_one()
    assert night.started()[0] == "filler-00"


def test_a_batch_ends_at_once_when_its_limit_holds_the_runs_that_are_not_read(
    night, project, ticker
):
    night.batch("--queue", "--until", "23:00")
    ticker.tick()
    ticker.finish_one()
    assert project.sql("SELECT ended_at FROM batches") == [(None,)]
    night.set_clock("2030-03-04T23:00:01+00:00")
    ticker.finish_one()
    assert not ticker.dispatcher.workers
    assert project.sql("SELECT ended_at FROM batches") != [(None,)]


def test_a_batch_whose_end_has_met_an_outage_is_ended_by_the_next_tick(
    night, project, ticker, monkeypatch
):
    def fail(*_):
        raise DatabaseUnavailable("it is away")

    night.batch("--queue", "--at", "22:30", "--until", "23:00")
    ticker.tick()
    night.set_clock("2030-03-04T23:00:01+00:00")
    with monkeypatch.context() as patch, pytest.raises(DatabaseUnavailable):
        patch.setattr(batches, "end", fail)
        ticker.tick()
    assert ticker.tick() == {"stuck"}
    assert project.sql("SELECT ended_at FROM batches") != [(None,)]


def test_a_pause_of_the_last_run_is_seen_though_that_run_is_not_among_the_first(
    night, project, ticker
):
    night.batch("--queue", "--at", "23:00")
    ticker.tick()
    project.loopd("pause", f"filler-{FILLERS - 1}")
    assert ticker.tick() == {"later", "stuck"}
