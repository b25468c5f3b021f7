"""The scheduler's debug log, and the tracebacks of the unexpected errors that it survives."""

import logging
from contextlib import closing

import pytest

from loopd.runner.base import notifiers
from loopd.runner.base.observer import Observer
from loopd.runner.operations import resume
from loopd.scheduler.batches import submit
from loopd.scheduler.dispatcher import Dispatcher
from loopd.scheduler.notifications import messages
from loopd.scheduler.requirements import RequirementsCache
from loopd.storage import outbox
from loopd.storage.database import Database
from loopd.storage.home import Home
from support.night import limit_once
from support.team import on_a_remote, queue

SECRET = "correct-horse-battery"


def fail(*args, **options):
    raise KeyError(f"no {SECRET}")


def break_the_worker():
    resume_as_worker = resume.resume_as_worker

    def fail_for_one_run(journal, *args, **options):
        if journal.run.created.name == "broken":
            fail()
        return resume_as_worker(journal, *args, **options)

    resume.resume_as_worker = fail_for_one_run


def break_the_dispatcher():
    RequirementsCache.for_run = fail


def break_the_trigger():
    submit.check = fail


def break_the_message():
    messages.compose = fail


def break_the_notifier():
    notifiers.send = fail


def break_the_outbox():
    outbox.reserve = fail


def serve_with(project, prelude):
    """Run a daemon that has a bug, check the log file, and return the message that names it."""
    project.env["API_TOKEN"] = SECRET
    process = project.fork("serve", "--until-idle", prelude=prelude)
    output = process.log
    assert process.wait() == 0, output.read_text()
    log_file = project.home / "loopd.log"
    logged = log_file.read_text()
    log_file.unlink()
    assert "Traceback" in logged
    assert ", in fail" in logged
    assert SECRET not in logged + output.read_text()
    message = f"unexpected error (KeyError: 'no ***'). Its traceback is in {log_file}."
    assert message in output.read_text()
    assert "Traceback" not in output.read_text()
    return message


def test_an_unexpected_error_in_a_worker_blocks_only_its_run(night, project):
    night.task("broken")
    night.task("fine")
    night.batch("--queue")
    message = serve_with(project, break_the_worker)
    assert night.states() == {"broken": "blocked", "fine": "done"}
    assert message in project.status("broken")["detail"]


def test_an_unexpected_error_in_the_dispatcher_blocks_the_run(night, project):
    task = f"Do it\n$ {limit_once('x', '2030-03-05T01:00:00Z')}"
    project.loopd("run", "-t", task, "-n", "job", "-y", "--no-wait", code=4)
    message = serve_with(project, break_the_dispatcher)
    assert message in project.status()["detail"]


def test_an_unexpected_error_in_a_trigger_is_recorded_as_its_failure(night, project):
    night.task("a")
    project.loopd("schedule", "add", "nightly", "--cron", "0 23 * * *", "--batch", night.tasks)
    night.set_clock("2030-03-04T23:00:00Z")
    message = serve_with(project, break_the_trigger)
    assert project.sql("SELECT outcome, detail FROM firings") == [("failed", message)]


@pytest.mark.parametrize("prelude", [break_the_message, break_the_notifier, break_the_outbox])
def test_an_unexpected_error_in_a_notification_leaves_it_pending(night, project, prelude):
    night.notify()
    project.loopd("run", "-t", "x", "-n", "job", "--queue")
    serve_with(project, prelude)
    assert night.inbox() == []
    night.set_clock("2030-03-04T22:05:00Z")
    night.serve()
    [notification] = night.inbox()
    assert "job is done" in notification


def test_the_debug_log_says_what_is_triggered_taken_and_deferred(night, project):
    night.task("a")
    night.task("b")
    night.task("child", after="a")
    cron = ("--cron", "0 23 * * *", "--jobs", "1")
    project.loopd("schedule", "add", "nightly", *cron, "--batch", night.tasks)
    night.set_clock("2030-03-04T23:00:00Z")
    project.env["LOOPD_LOG"] = "debug"
    log = project.loopd("serve", "--until-idle").err
    ids = {name: run["id"] for name, run in night.runs().items()}
    assert log.count("schedule nightly is triggered for 2030-03-04 23:00") == 1
    for run_id in ids.values():
        assert log.count(f"{run_id} is taken") == 1
    assert log.count(f"{ids['b']} is deferred: it waits for a free worker") == 1
    assert f"{ids['child']} is deferred: " in log


def test_an_idle_poll_logs_nothing(night, project, monkeypatch, caplog):
    night.task("a")
    run_id = night.batch("--queue", "--at", "23:00")["a"]["id"]
    for name in ("LOOPD_HOME", "LOOPD_CLOCK"):
        monkeypatch.setenv(name, project.env[name])
    with closing(Database(Home())) as database, caplog.at_level(logging.DEBUG, "loopd"):
        dispatcher = Dispatcher(database, Observer(), jobs=1)
        for _ in range(3):
            assert dispatcher.tick() == {"later"}
    [message] = caplog.messages
    assert message.startswith(f"{run_id} is deferred: ")


@pytest.mark.team
def test_the_debug_log_says_why_a_run_is_declined(project):
    project.configure(adapters={"scripted": {"command": ["rare-agent"]}})
    queue(project, "--repo", on_a_remote(project))
    log = project.host("worker", LOOPD_LOG="debug").loopd("serve", "--until-idle").err
    [line] = [line for line in log.splitlines() if "is declined" in line]
    assert "(no_worker)" in line
    assert "rare-agent" in line
