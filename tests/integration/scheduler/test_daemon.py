"""`serve`: waits, signals and errors."""

import shutil
import signal
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from loopd.common.errors import DatabaseUnavailable
from loopd.runner.base.observer import Observer
from loopd.scheduler.dispatcher import Dispatcher
from loopd.storage import locks
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal
from support import plugin_example
from support.night import limit_once, wait_for_release
from support.project import wait_until


def test_a_waiting_run_uses_no_worker_and_its_engine_is_rate_limited_for_all(night, project):
    adapter = project.config["adapters"]["scripted"]
    project.configure(adapters={"scripted": adapter, "other": adapter})
    night.task("a", limit_once("a", "2030-03-05T01:00:00Z"))
    night.task("b")
    night.task("c", engine="other")
    night.batch("--queue")
    daemon = night.daemon("--jobs", "1", "--until-idle")
    night.wait_for(a="waiting", b="queued", c="done")
    b = project.status("b")
    assert (b["reason"], b["wake_at"][:16]) == ("usage_limit", "2030-03-05T01:00")
    night.set_clock("2030-03-05T01:00:01Z")
    assert daemon.wait() == 0
    assert night.started() == ["a", "c", "a", "b"]
    assert "a  implement → waiting  scripted has reached a usage limit" in daemon.log.read_text()


def test_it_wakes_a_run_that_was_left_waiting_but_not_one_that_is_waited_for(night, project):
    task = f"Do it\n$ {limit_once('x', '2030-03-05T01:00:00Z')}"
    project.loopd("run", "-t", task, "-n", "left", "-y", "--no-wait", code=4)
    foreground = project.fork("run", "-t", task, "-n", "foreground", "-y")
    wait_until(lambda: any(map(locks.is_held, project.home.glob("locks/*.attendant"))))
    foreground.send_signal(signal.SIGSTOP)
    night.set_clock("2030-03-05T01:00:01Z")
    night.serve()
    assert night.states() == {"left": "done", "foreground": "waiting"}
    foreground.send_signal(signal.SIGCONT)
    assert foreground.wait() == 0


def test_a_lost_login_is_tried_again_although_a_fallback_is_free(night, project):
    plugin_example.install(project)
    adapter = project.root / "site/loopd_acme.py"
    adapter.write_text(adapter.read_text().replace('"fatal"', '"login"'))
    project.configure(engines={"default": {"name": "acme", "fallback": ["scripted"]}})
    night.task("a", "mkdir $CONTROL/refused && exit 1")
    assert night.batch()["a"]["cost_usd"] is None
    assert night.batch()["a"]["cost_usd"] == 1
    assert not project.sql("SELECT * FROM holds")


def test_sigterm_leaves_agents_working_and_ctrl_c_stops_them(night, project):
    night.task("a", wait_for_release("a"))
    night.batch("--queue")
    first = night.daemon()
    night.wait_until_in("a")
    assert "no daemon" not in project.loopd("status").err
    first.terminate()
    assert first.wait() == 0
    assert project.status("a")["step_alive"]
    assert "no daemon is alive" in project.loopd("status").err

    second = night.daemon()
    wait_until(lambda: "attached" in second.log.read_text())
    assert night.started() == ["a"]
    second.send_signal(signal.SIGINT)
    assert second.wait() == 0
    assert not project.processes()
    assert (project.status("a")["reason"], project.status("a")["next"]) == (
        "no_worker",
        "loopd serve",
    )
    night.release("a")
    night.serve()
    assert "was cut short" in project.prompt("implement", 2)
    assert night.states() == {"a": "done"}


def test_it_survives_a_missing_database_and_refuses_a_newer_one(night, project):
    project.configure(phases=["implement", "gate"])
    night.task("a", wait_for_release("a"))
    night.task("b", after="a")
    night.batch("--queue")
    daemon = night.daemon()
    night.wait_until_in("a")
    (project.home / "loopd.db").rename(project.root / "away.db")
    wait_until(lambda: "Trying again" in daemon.log.read_text())
    night.release("a")
    wait_until(lambda: list(project.home.glob("runs/*/steps/002/exit.json")))
    assert not (project.home / "loopd.db").exists()
    # It comes back as another file, as from a backup or another disk.
    Path(shutil.copy(project.root / "away.db", project.home)).rename(project.home / "loopd.db")
    night.wait_for(a="done", b="done")
    assert night.started() == ["a", "b"]
    project.loopd("verify")

    project.sql("UPDATE alembic_version SET version_num = '9999'")
    assert daemon.wait() == 1
    assert "newer loopd" in daemon.log.read_text()


def test_a_locked_database_is_not_waited_for_once_for_each_run(night, project, monkeypatch):
    night.task("a")
    night.task("b")
    night.batch("--queue")
    monkeypatch.setenv("LOOPD_HOME", str(project.home))
    claim = Mock(side_effect=DatabaseUnavailable("locked"))
    monkeypatch.setattr(Journal, "claim", claim)
    with closing(Database(Home())) as database, pytest.raises(DatabaseUnavailable):
        Dispatcher(database, Observer(), jobs=4).tick()
    assert claim.call_count == 1


def test_a_run_that_cannot_be_driven_is_blocked_with_the_cause_and_stops_no_other(night, project):
    project.configure(outage_timeout="100ms")
    night.task("gone", repo=night.second_repo("gone"))
    night.task("no-inputs", ": postgres://me:hunter2hunter2@db")
    night.task("damaged")
    night.task("fine")
    runs = night.batch("--queue")
    shutil.rmtree(project.root / "gone")
    shutil.rmtree(project.home / "runs" / runs["no-inputs"]["id"])
    project.sql("UPDATE runs SET round = 7 WHERE name = 'damaged'")
    daemon = night.daemon()
    wait_until(lambda: "has ended" in daemon.log.read_text())
    assert "is damaged" in daemon.log.read_text()
    runs = night.runs()
    assert runs["fine"]["status"] == "done"
    assert (runs["gone"]["reason"], runs["no-inputs"]["reason"]) == ("outage", "fault")
    assert "no longer at" in runs["gone"]["detail"]
    assert "missing or damaged" in runs["no-inputs"]["detail"]
    report = project.loopd("report", "--json").json
    assert {run["name"] for run in report["needs_you"]} == {"gone", "no-inputs", "damaged"}

    assert project.loopd("cancel", "no-inputs", "--json").json["status"] == "cancelled"
    project.sql("UPDATE runs SET round = 0 WHERE name = 'damaged'")
    project.loopd("resume", "damaged", "--queue")
    night.wait_for(damaged="done")
    daemon.terminate()
    daemon.wait()


def test_sleep_is_prevented_only_while_there_is_work(night, project):
    """No login manager runs where the tests do, so a script notes what loopd asks of it."""
    script = (
        f'#!/bin/sh\necho "$1" >> {project.control}/asked\n[ "$1" = --what=idle ] || exit 1\n'
        f"cat; touch {project.control}/ended\n"
    )
    project.write({"bin/systemd-inhibit": script}, project.root)
    (project.root / "bin/systemd-inhibit").chmod(0o755)
    daemon = night.daemon()
    asked = project.control / "asked"
    night.task("a", wait_for_release("a"))
    assert not asked.exists()
    night.batch("--queue")
    wait_until(lambda: asked.exists() and asked.read_text() == "--what=sleep:idle\n--what=idle\n")
    assert not (project.control / "ended").exists()
    night.release("a")
    wait_until((project.control / "ended").exists)
    daemon.terminate()
    daemon.wait()
