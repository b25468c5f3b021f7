"""Hosts that lose their connection to the database, or freeze in a transaction."""

import signal

import psycopg
import pytest

from support.postgres_server import Proxy
from support.project import WAIT_FOR_RELEASE, wait_until
from support.team import (
    LONG_TIMEOUT,
    NOTE,
    SHORT_TIMEOUT,
    agents_of,
    on_remote,
    phases_and_hosts,
    queue,
    remote_with_notes,
    wait_for,
    wait_for_step,
)

pytestmark = pytest.mark.team


def start_and_disconnect(project, *args):
    """Disconnect a worker in the middle of `implement`, and wait until it is considered dead."""
    project.script(
        implement=[f"{NOTE}; {WAIT_FOR_RELEASE}; echo two > app.txt", f"{NOTE}; echo 2 > app.txt"]
    )
    proxy = Proxy(project)
    host = project.host("cut", LOOPD_DATABASE_URL=proxy.url, **SHORT_TIMEOUT)
    queue(host, *args)
    host.serve()
    wait_for_step(project)
    proxy.disconnect()
    wait_until(lambda: project.status()["status"] == "interrupted")
    return host, proxy


def test_a_worker_that_was_disconnected_ends_its_agent_once_it_learns_that_the_run_has_moved(
    project,
):
    host, proxy = start_and_disconnect(project, "--repo", remote_with_notes(project))
    assert project.resume()["status"] == "done"
    assert agents_of(host)
    proxy.reconnect()
    wait_until(lambda: "has released" in host.daemon.log.read_text())
    assert not agents_of(host)
    assert on_remote(project, "show", "loopd/job:app.txt") == "2"


def test_a_takeover_that_fails_leaves_the_run_to_its_owner_and_its_agent(project):
    host, proxy = start_and_disconnect(project, "--repo", remote_with_notes(project))
    refused = project.host("no-login", GIT_ALLOW_PROTOCOL="none").loopd("resume", "job", code=1)
    assert "cannot fetch" in refused.err
    project.release()
    proxy.reconnect()
    wait_for(project, "done")
    assert phases_and_hosts(project).count(("implement", "cut")) == 1
    assert "has released" not in host.daemon.log.read_text()


def test_a_daemon_that_starts_as_an_outage_ends_gives_the_others_time(project):
    _, proxy = start_and_disconnect(project, "--repo", remote_with_notes(project))
    new = project.host("new", LOOPD_LOG="debug").serve()
    wait_until(lambda: "is deferred: it has begun on cut" in new.daemon.log.read_text())
    assert project.status()["host"] == "cut"
    proxy.reconnect()
    project.release()
    wait_for(project, "done")
    assert project.status()["host"] == "cut"


def test_a_worker_that_freezes_while_all_wait_for_it_stalls_nobody_for_long(project):
    laptop = project.host("laptop", **LONG_TIMEOUT).serve()
    wait_until(lambda: "serving" in laptop.daemon.log.read_text())
    with psycopg.connect(project.database, autocommit=True) as connection:
        connection.execute("SELECT pg_advisory_lock(%s)", [int.from_bytes(b"loopd")])
        stuck = laptop.fork("run", "-t", "x", "--queue")
        wait_until(lambda: project.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        stuck.send_signal(signal.SIGSTOP)
    queue(project)
    stuck.send_signal(signal.SIGCONT)
    assert stuck.wait() == 1
    assert project.sql("SELECT name FROM runs") == [("job",)]


def test_a_run_that_stops_just_as_the_connection_breaks_does_not_stay_owned(project):
    project.sql(
        """CREATE SEQUENCE once;
        CREATE FUNCTION disconnect() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('once') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(9);
            END IF; RETURN NEW; END $$;
        CREATE TRIGGER disconnect BEFORE UPDATE ON runs FOR EACH ROW
            WHEN (OLD.worker IS NOT NULL AND NEW.worker IS NULL) EXECUTE FUNCTION disconnect()"""
    )
    project.script(implement="exit 1")
    host = project.host("host", **SHORT_TIMEOUT)
    queue(host)
    host.serve()
    wait_until(lambda: project.sql("SELECT 1 FROM runs WHERE state = 'blocked' AND worker IS NULL"))
    assert project.sql("SELECT last_value FROM once") == [(2,)]
    assert project.loopd("cancel", "job", "--json").json["status"] == "cancelled"
