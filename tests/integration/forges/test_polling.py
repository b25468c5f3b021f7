"""The daemon's reading of GitHub and GitLab: what it costs, and what it finds."""

import json
import os
import signal
import subprocess
import tempfile
from datetime import datetime, timedelta
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pytest

from loopd.common.redaction import Secrets
from loopd.runner.base.observer import Observer
from loopd.scheduler.forges.poller import ForgePoller
from loopd.statemachine.events import parse_event
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal
from loopd.workspace import processes
from loopd.workspace.forges.program import ProgramForge
from loopd.workspace.git import ProcessResult
from support.fake_forge import FakeForge
from support.fake_forge.server import Request
from support.night import Night
from support.project import wait_until

GITHUBS_HOURLY_LIMIT = 5000


def copy_run(project, forge, database, count):
    """Journal more runs like the only one, each with its own commit and pull request."""
    [(run_id, head, url)] = project.sql("SELECT id, head, pr_url FROM runs")
    entries = project.sql("SELECT event, data, to_state FROM journal ORDER BY seq")
    script = "".join(
        f"commit refs/heads/loopd/{n}\ncommitter T <t@localhost> {n} +0000\ndata 0\nfrom {head}\n"
        for n in range(count)
    )
    subprocess.run(["git", "fast-import", "--quiet"], input=script.encode(), cwd=project.repo)
    project.git("push", "-q", "origin", "refs/heads/loopd/*")
    for n in range(count):
        new = {run_id: f"copy{n}", head: forge.tip(f"loopd/{n}"), "loopd/job": f"loopd/{n}"}
        new[url] = forge.add(f"loopd/{n}")["url"]
        events = []
        for name, data, dest in entries:
            for old, text in new.items():
                data = data.replace(old, text)
            events.append((parse_event(name, data), dest))
        with Journal.create(database, events[0][0], Secrets()) as journal:
            for event, dest in events[1:]:
                journal.append(event, dest, "test", Secrets())


def without_gh(forge):
    """Return a replacement for starting `gh api`, which makes one request each time."""

    def run(self, args, stdin="", into=None):
        url = urlsplit(f"/{args[0]}")
        forge.requests.append((args[2], url.path))
        query, fields = dict(parse_qsl(url.query)), json.loads(stdin)
        answer = forge.answer(Request(args[2], forge.api.host, url.path, query, fields))
        headers = "".join(f"{name}: {value}\n" for name, value in answer.headers.items())
        return ProcessResult(0, f"HTTP/1.1 200 OK\n{headers}\n{json.dumps(answer.body)}", "")

    return run


def test_a_hundred_idle_pull_requests_stay_far_below_githubs_limit(project, monkeypatch):
    night = Night(project, datetime.now().astimezone().isoformat())
    project.configure(publish="github", follow=True, clean_check=False)
    with FakeForge(project, "github") as forge:
        project.run()
        with mock.patch.dict(os.environ, project.env, clear=True):
            monkeypatch.setattr(tempfile, "tempdir", None)
            monkeypatch.setattr(ProgramForge, "_run", without_gh(forge))
            database = Database(Home())
            project.closing.callback(database.close)
            copy_run(project, forge, database, 99)
            poller = ForgePoller(database, Observer(), lambda: None, None)
            now = datetime.now().astimezone()

            def requests_in(minutes):
                nonlocal now
                forge.requests.clear()
                for _ in range(minutes * 3):
                    now += timedelta(seconds=20)
                    night.set_clock(now.isoformat())
                    if poller.tick(at_once=True):
                        wait_until(lambda: not poller.is_reading)
                return len(forge.requests)

            first_hour, second_hour = requests_in(60), requests_in(60)
            print(f"requests: {first_hour} in the first hour, and {second_hour} in the second")
            assert project.sql("SELECT count(*) FROM runs WHERE pr_checks = 'none'") == [(100,)]
            assert first_hour < GITHUBS_HOURLY_LIMIT / 3
            assert second_hour < GITHUBS_HOURLY_LIMIT / 7

            forge.comment_on_pull(50, "One more thing")
            requests_in(3)
            queued = project.sql("SELECT pr_url FROM runs WHERE state = 'queued'")
            assert queued == [(forge.pull_info(50)["url"],)]


@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_the_daemon_gives_the_coder_the_end_of_a_log_and_answers_in_the_thread(project, kind):
    project.configure(publish=kind, follow=True, phases=["implement"], clean_check=False)
    project.script(address='echo more >> app.txt; echo "C1: Done." > "$LOOPD_RUN_DIR/replies.md"')
    project.env["DEPLOY_TOKEN"] = "hunter2-hunter2"
    with FakeForge(project, kind) as forge:
        head = project.run()["head"]
        log = "the start\n" + "noise\n" * 50_000 + "\x1b[31mAssertionError\x1b[0m hunter2-hunter2\n"
        forge.set_check(head, "tests", "failed", log=log)
        forge.review(1, "changes_requested", lines=[("app.txt", 1, "Say more")])
        project.loopd("serve", "--until-idle")
        prompt = project.prompt("address")
        assert "noise\nAssertionError ***\n```" in prompt
        assert "the start" not in prompt
        assert len(prompt) < 20_000
        assert "app.txt:1" in prompt
        question, reply = forge.notes_of(forge.pulls[0], "line")
        assert (reply["thread"], "> Done." in reply["text"]) == (question["thread"], True)
        assert project.calls().count("address") == 1

        forge.limit_rate()
        assert "forge" not in project.loopd("status").text
        project.configure(auto_clean="1ms")
        assert "is open, and is followed" in project.loopd("serve", "--until-idle").out
        assert "the forge is unavailable" in project.loopd("status").text

        project.loopd("clean", "-y")
        project.repo.rename(project.root / "gone")
        assert project.loopd("sync", "--json", cwd=project.root).json == []


def test_a_conflict_upstream_is_found_and_a_request_ends_with_the_daemon_alone(project):
    project.configure(publish="github", follow=True, phases=["implement"], clean_check=False)
    with FakeForge(project, "github") as forge:
        upstream = forge.make_fork()
        run = project.run()
        project.commit({"app.txt": "three\n"})
        project.git("push", "-q", upstream, "main")
        assert project.loopd("sync", "--json").json[0]["status"] == "queued"

        project.loopd("pause", "job")
        forge.answering.clear()
        forge.requests.clear()
        daemon = project.fork("serve")
        wait_until(lambda: forge.requests)
        # A driver ends the processes with its run's mark after each step.
        processes.end_survivors(Home(project.home).mark(run["id"]))
        assert "gh" in [process.name() for process in project.processes()]
        daemon.send_signal(signal.SIGTERM)
        daemon.wait()
        assert project.processes() == []
        assert "unavailable" not in daemon.log.read_text()
