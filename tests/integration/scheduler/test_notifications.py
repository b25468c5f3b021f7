"""Notifications, through a command and through the real Apprise to a server on loopback."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.night import wait_for_release
from support.project import wait_until
from support.servers import serving


@pytest.fixture
def service():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *args):
            pass

    with serving(HTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.received = []
        server.status = 200
        server.url = f"json://127.0.0.1:{server.server_port}/secret-token"
        yield server


def test_blocked_and_done_runs_are_notified_and_a_batch_once_at_its_end(night, project):
    night.notify({"command": f"echo $LOOPD_EVENT >> {project.root}/tries; false"})
    project.loopd("run", "-t", "x", "-n", "$(alone)", "-y")
    night.task("bad", "echo Broken; exit 1")
    night.task("child", after="bad")
    night.task("good")
    runs = night.batch(code=3)
    night.serve()
    done, blocked, batch = night.inbox()
    assert done.startswith("done\nloopd: $(alone) is done\n")
    assert "Unchecked: no gate and no review" in done
    assert blocked.startswith("blocked\nloopd: bad is blocked (engine_failed)\n")
    assert "Broken" in blocked
    assert f"Next: {runs['bad']['next']}" in blocked
    assert batch.startswith(
        "batch\nloopd: batch tasks has ended: 1 done, 1 needs you, 1 not started\n"
    )
    assert "child: dependency" in batch
    assert (project.root / "tries").read_text().split() == ["done", "blocked", "batch"]


def test_a_failing_notifier_harms_no_run_and_only_it_is_tried_again(night, project, service):
    service.status = 500
    night.notify(service.url, {"command": ["no-such-program", "hook-token"]})
    first = project.loopd("run", "-t", "x", "-n", "job", "-y")
    assert "a notification was not delivered: json://" in first.err
    assert "`no-such-program`" in first.err
    report = project.loopd("report").out
    assert "could not be delivered" in report
    assert "hook-token" not in first.text + report
    service.status = 200
    tries = len(service.received)
    night.serve()
    assert len(service.received) == tries
    night.set_clock("2030-03-04T22:05:00Z")
    night.serve()
    assert [message["title"] for message in service.received[tries:]] == ["loopd: job is done"]
    assert len(night.inbox()) == 1
    assert "secret-token" not in first.text + str(project.sql("SELECT * FROM journal, notices"))


def test_a_crash_before_the_delivery_loses_nothing(night, project):
    night.notify(
        {"command": ["/bin/sh", "-c", f"CONTROL={project.control}; {wait_for_release('note')}"]}
    )
    project.fork("run", "-t", "x", "-n", "job", "-y")
    night.wait_until_in("note")
    project.reboot()
    assert (night.states(), night.inbox()) == ({"job": "done"}, [])
    daemon = night.daemon()
    project.loopd("run", "-t", "x", "-n", "meanwhile", "--queue")
    night.wait_for(meanwhile="done")  # although the notifier hangs
    night.release("note")
    wait_until(lambda: len(night.inbox()) == 2)
    daemon.terminate()
    daemon.wait()
    assert "job is done" in night.inbox()[0]


def test_doctor_sends_a_test_message(night, project):
    night.notify({"command": "echo Refused; exit 3"})
    assert "exit code 3. Refused" in project.loopd("doctor", "--notify", code=1).out
    assert night.inbox() == ["test\nloopd: a test\n\nNotifications reach you.\n"]


def test_a_bad_notifier_is_refused_before_any_run(project):
    for notify, message in (
        (["nosuch://secret-token"], "does not accept the nosuch:// URL"),
        (["me@example.org"], "should list Apprise URLs"),
        ([{"command": []}], "should be a shell command"),
    ):
        project.configure(notify=notify)
        refusal = project.loopd("run", "-t", "x", "-y", code=2).err
        assert message in refusal
        assert "secret-token" not in refusal
