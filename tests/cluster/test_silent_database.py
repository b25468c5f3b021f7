"""A proxy that keeps the database's connections open, and drops or delays their traffic."""

import threading
from contextlib import closing

import psycopg
import pytest

from loopd.common.errors import DatabaseUnavailable
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.postgres import watchdog
from support.postgres_server import Proxy
from support.project import WAIT_FOR_RELEASE, wait_until
from support.team import LONG_TIMEOUT, queue, wait_for, wait_for_step

pytestmark = pytest.mark.team
QUICK = {"TICK_SECONDS": 0.1, "ANSWER_SECONDS": 2}


def be_quick():
    vars(watchdog).update(QUICK)


@pytest.fixture
def proxy(project, monkeypatch):
    for name, value in QUICK.items():
        monkeypatch.setattr(watchdog, name, value)
    return Proxy(project)


@pytest.fixture
def host(project, proxy):
    return project.host("behind", LOOPD_DATABASE_URL=proxy.url, **LONG_TIMEOUT)


def serve_until_waiting(project, host):
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    queue(host)
    daemon = host.fork("serve", prelude=be_quick)
    host.daemons.append(daemon)
    wait_for_step(project)
    return daemon


@pytest.mark.parametrize("fault", ["drop_traffic", pytest.param("stall", marks=pytest.mark.slow)])
def test_the_daemon_continues_after_the_silence(project, proxy, host, fault):
    daemon = serve_until_waiting(project, host)
    getattr(proxy, fault)()
    project.release()
    wait_until(lambda: "Trying again" in daemon.log.read_text())
    proxy.reconnect()
    wait_for(project, "done")
    assert project.calls().count("implement") == 1
    host.loopd("verify")


def test_the_daemon_obeys_sigterm_during_the_silence_and_its_agent_continues(project, proxy, host):
    daemon = serve_until_waiting(project, host)
    proxy.drop_traffic()
    daemon.terminate()
    assert daemon.wait(timeout=100) == 0
    proxy.reconnect()
    project.release()
    host.resume()
    assert project.calls().count("implement") == 1


@pytest.mark.parametrize("delivered", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_commit_without_an_answer_is_journaled_once_and_keeps_no_lock(
    project, proxy, host, delivered
):
    """The server would keep the lost transaction's lock for the host's timeout of ten minutes."""
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    run = host.fork("run", "-t", "Make it two", "-n", "job", "-y", prelude=be_quick)
    wait_for_step(project)
    proxy.drop_at_commit(after=b"phase_completed", delivered=delivered)
    project.release()
    assert run.wait(timeout=100) == 0
    assert "the server does not answer" in run.log.read_text()
    assert project.calls() == ["implement", "gate", "review", "gate"]
    assert "step_interrupted" not in project.events()
    host.loopd("verify")


def test_a_reader_whose_connection_is_lost_makes_a_new_one(project, proxy):
    queue(project)
    home = Home(project.home, url=proxy.url)
    before = run_queries.newest(home)
    proxy.drop_traffic(of_new_connections=False)
    assert run_queries.newest(home) == before
    proxy.drop_traffic()
    with pytest.raises(DatabaseUnavailable, match="does not answer"):
        run_queries.newest(home)


def test_a_long_wait_for_a_lock_is_not_taken_for_silence(project, proxy):
    longer_than_the_deadline = 3 * watchdog.END_AFTER_TICKS * watchdog.TICK_SECONDS
    with (
        closing(Database(Home(project.home, url=proxy.url))) as database,
        psycopg.connect(project.database, autocommit=True) as holder,
    ):
        holder.execute("SELECT pg_advisory_lock(%s)", [int.from_bytes(b"loopd")])
        threading.Timer(longer_than_the_deadline, holder.close).start()
        with database.writing():
            assert holder.closed
