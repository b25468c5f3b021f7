"""`loopd ui`, over plain HTTP."""

import json
import os
import re
import socket
from pathlib import Path

import psutil
import pytest

from support.browser import Client
from support.project import answer, reject, wait_until


def test_it_needs_the_token_and_its_own_origin_and_changes_runs_only_on_post(project):
    project.loopd("run", "-t", "x", "-n", "job", "--queue")
    client = Client(project)
    listening = psutil.Process(project.daemons[0].pid).net_connections()
    assert {c.laddr.ip for c in listening if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert "httponly" in client.cookie.lower()
    for path in ("/", "/runs/job", "/static/live.js", "/?token=wrong", "/?token=%ff"):
        assert client.request(path, Cookie=None).status == 401
    assert (
        client.request(f"//elsewhere.localhost/?token={client.token}").getheader("Location")[1]
        != "/"
    )
    assert (
        client.request("/", Host=client.host.replace("127.0.0.1", "rebound.localhost")).status
        == 403
    )
    assert client.request("/", Origin="http://127.0.0.1:1").status == 403
    for wrong in ({"Origin": None}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert client.request("/runs/job/cancel", {}, **wrong).status == 403
    assert client.request(f"/runs/job/cancel?token={client.token}", {}, Cookie=None).status == 401
    assert client.request("/runs/job/cancel").status == 404
    assert project.status()["status"] == "queued"
    for path in ("/", "/missing"):
        policy = client.request(path).getheader("Content-Security-Policy")
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
    assert client.request("/runs/job/pause", {}).status == 303
    assert project.status()["status"] == "paused"
    assert client.token not in project.daemons[0].log.read_text().partition("\n")[2]


def test_it_shows_no_secret_and_no_file_from_outside_the_runs_folder(project):
    project.env["MY_TOKEN"] = "very-secret-token"
    key = rf"printf '\033[1mghp_{'k' * 30}' > colours.txt"
    project.script(implement=f'echo "$MY_TOKEN" | tee app.txt; {key}', gate="echo plain")
    project.configure(max_gate_fixes=0)
    assert project.run(code=3)["reason"] == "unsafe_commit"
    run, client = project.resume("--allow", "app.txt"), Client(project)
    html = client.request("/runs/job?step=2").text
    assert "<code>***</code>" in html
    assert "very-secret" not in html
    assert "ghp_k" not in html.partition('id="diff"')[2]
    project.write({"private.txt": "for my eyes\n"}, project.root)
    log = project.home / "runs" / run["id"] / "steps/003/stdout.0.log"
    log.unlink()
    log.symlink_to(project.root / "private.txt")
    for path in ("/runs/job?step=3", "/runs/job?step=../../..", "/static/..%2fapp.py", "/static/x"):
        body = client.request(path).text
        assert "my eyes" not in body
        assert "Starlette" not in body


@pytest.mark.each_database
def test_filters_pagination_and_malformed_urls(project, night):
    for number in range(27):
        night.task(f"task_{number:02}")
    night.batch("--queue")
    project.loopd("schedule", "add", "nightly", "--cron", "0 23 * * *", "--batch", night.tasks)
    project.loopd("cancel", "task_03")
    client = Client(project)

    def listed(query):
        return client.request(f"/?{query}").text.count("<li data-run=")

    home = client.request("/").text
    assert "No daemon is alive" in home
    assert "0 23 * * *" in home
    queries = (
        "batch=tasks",
        "batch=tasks&page=2",
        "status=cancelled",
        "q=K_1",
        "q=%25",
        "repo=/no",
    )
    assert list(map(listed, queries)) == [25, 2, 1, 10, 0, 0]
    assert list(map(listed, ("status=queue&page=2", "status=needs_you"))) == [1, 0]
    for path in ("/?page=-1", "/?page=" + "9" * 30, "/?q=%00%ff", "/?status=x", "/stats?repo=%00"):
        assert client.request(path).status == 200, path
    for path in ("/runs/none", "/runs/%00", "/runs/", "/batches/none", "/?batch=none"):
        assert client.request(path).status == 404, path
    for path in ("/batches/tasks", "/runs/task_03", "/runs/task_04", "/stats"):
        assert client.request(path).status == 200, path


def test_a_refused_resume_keeps_the_message_and_a_good_one_overrules_and_allows(project):
    project.configure(max_rounds=1, protect=["README.md"])
    project.script(implement="echo 2 > README.md", review=reject())
    project.run(code=3)
    client = Client(project)
    refused = client.request(
        "/runs/job/resume", {"message": "Do not lose me", "max_rounds": "many"}
    )
    assert refused.status == 400
    assert "takes a number" in refused.text
    assert "Do not lose me</textarea>" in refused.text
    assert client.request("/runs/job/resume", {"allow": "README.md"}).status == 303
    project.loopd("serve", "--until-idle")
    assert 'name="waive" value="F1"' in client.request("/runs/job").text
    assert "raise its limit" in client.request("/runs/job/resume", {"message": "Go on"}).text
    client.request("/runs/job/resume", {"waive": "F1"})
    project.loopd("serve", "--until-idle")
    assert project.status()["status"] == "done"
    assert "nothing was queued" in client.request("/runs/job/resume", {}).text


def test_a_diff_hides_no_code_and_shows_each_full_path(project):
    project.script(
        implement=r"mkdir 'x b'; printf 'a\033]0;evil()\007\n%02010d\n' 1 > 'x b/y'; mv app.txt z"
    )
    project.run()
    html = Client(project).request("/runs/job").text
    assert "&lt;U+001B&gt;</span>]0;evil()" in html
    assert "[… 10 more]" in html
    assert ">x b/y</code>" in html
    assert "app.txt →</span> z</code>" in html


def test_a_queued_run_shows_why_it_waits_at_once_and_can_be_started_early(project, night):
    night.task("first")
    night.task("second", after="first")
    night.batch("--queue")
    client = Client(project)
    known = re.search(r'data-known="(.*?)"', client.request("/runs/second").text)[1]
    assert 'id="controls"' not in client.request("/runs/second", **{"X-Known": known}).text
    project.loopd("cancel", "first")
    html = client.request("/runs/second", **{"X-Known": known}).text
    assert "that run was cancelled" in html
    assert "Do not wait" in html
    client.request("/runs/second/resume", {"now": "1"})
    night.serve()
    assert night.states()["second"] == "done"


def test_a_damaged_run_a_review_and_a_lost_repository_still_have_pages(project):
    project.commit({"app.txt": "three\n"})
    verdict = answer(json.dumps({"verdict": "APPROVED"}))
    project.script(review_draft=verdict, review_judge=verdict)
    project.loopd("review", "--last", "1", "-n", "opinion")
    project.run()
    project.sql("DROP TRIGGER journal_guards_update")
    project.sql("UPDATE journal SET data = '{' WHERE seq = 9 AND to_state = 'review'")
    client = Client(project)
    Path(project.repo).rename(project.root / "moved")
    assert "journal is damaged" in client.request("/runs/job").text
    assert "approved" in client.request("/runs/opinion").text
    assert client.request("/stats").status == 200


def test_a_port_that_is_taken_is_a_clear_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in project.loopd("ui", "--port", taken.getsockname()[1], code=2).err
    process = project.fork("ui", "--port", "0")
    wait_until(lambda: "token=" in process.log.read_text())
    process.terminate()
    process.wait()
    assert "Traceback" not in process.log.read_text()


def break_the_statistics():
    from loopd.queries import stats

    def fail(*_, **__):
        raise KeyError(f"<b>{os.environ['API_TOKEN']}")

    stats.gather = fail


def test_an_unexpected_error_gives_a_short_page_that_names_the_log_file(project):
    project.env["API_TOKEN"] = "correct-horse-battery"
    client = Client(project, prelude=break_the_statistics)
    log_file = project.home / "loopd.log"
    response = client.request("/stats")
    assert response.status == 500
    assert "KeyError: &#39;&lt;b&gt;***" in response.text
    assert f"Its traceback is in {log_file}." in response.text
    assert response.getheader("Content-Security-Policy")
    output = project.daemons[0].log.read_text()
    assert str(log_file) in output
    assert "Traceback" not in response.text + output
    assert ", in fail" in log_file.read_text()
    assert "correct-horse" not in response.text + output + log_file.read_text()
    assert client.request("/").status == 200
    log_file.unlink()  # the fixture fails a test that leaves one
