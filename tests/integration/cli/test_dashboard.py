"""`loopd ui`, in a real headless Chromium and over plain HTTP."""

import json
import os
import re
import socket
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from support import plugin_example
from support.browser import chromium, dashboard
from support.night import limit_once, wait_for_release
from support.project import WAIT_FOR_RELEASE, answer, approve, reject, wait_until

HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright, chromium(playwright) as browser:
        page, complaints = browser.new_page(), []
        page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("dialog", lambda dialog: complaints.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda r: "//127.0.0.1:" in r.url or complaints.append(r.url))
        yield page
        assert complaints == []


class Client:
    def __init__(self, project, prelude=None):
        link = urlsplit(dashboard(project, prelude))
        self.host, self.token = link.netloc, link.query.removeprefix("token=")
        self.cookie = self.ask(f"/?{link.query}", Cookie=None).getheader("Set-Cookie")

    def ask(self, path, form=None, **changes):
        headers = {"Cookie": getattr(self, "cookie", "").partition(";")[0]}
        headers |= {} if form is None else {"Origin": f"http://{self.host}"}
        connection = HTTPConnection(self.host)
        given = {name: value for name, value in (headers | changes).items() if value}
        body = None if form is None else urlencode(form, doseq=True)
        connection.request("GET" if form is None else "POST", path, body, given)
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response


def test_a_run_changes_without_a_reload_and_a_blocked_one_is_resumed_to_its_end(
    project, night, page
):
    project.configure(phases=["implement", "gate", "review", "address"], max_rounds=1)
    project.script(review=[reject(HOSTILE), approve()], gate="echo 3 passed")
    night.task("blocked", f"echo '{HOSTILE}' | tee '<b>bold.txt'")
    night.batch(code=3)
    night.task(
        "blocked",
        "echo reading",
        wait_for_release("first"),
        "echo writing",
        wait_for_release("second"),
        name="live",
    )
    night.batch("--queue")
    project.daemons.append(night.daemon())

    page.goto(dashboard(project))
    assert "token" not in page.url
    page.evaluate("window.neverReloaded = true")
    live = page.locator("li", has=page.get_by_role("link", name="live"))
    expect(live).to_contain_text("scripted: reading")
    night.release("first")
    expect(live).to_contain_text("scripted: writing")
    night.release("second")
    expect(page.get_by_role("region", name="Finished")).to_contain_text("live")
    assert page.evaluate("window.neverReloaded")

    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.get_by_role("region", name="Needs you").get_by_role("link").press("Enter")
    for part in ("task", "findings", "diff"):
        expect(page.locator(f"#{part}")).to_contain_text(HOSTILE)
    expect(page.locator("#diff")).to_contain_text("<b>bold.txt")
    expect(page.locator("#gates")).to_contain_text("3 passed")
    expect(page.locator(".node.current text")).to_have_text("blocked")

    project.script(address=f"echo mending; {WAIT_FOR_RELEASE}; echo more >> app.txt")
    page.get_by_label("Message").fill("Keep the old flag\nworking")
    expect(page.get_by_label("Total rounds")).to_have_value("3")
    page.get_by_label("Total rounds").press("Enter")
    expect(page.locator("#log-text")).to_have_text("mending")
    page.evaluate("window.neverReloaded = true")
    project.release()
    expect(page.get_by_role("heading", level=1)).to_have_text("blocked done")
    expect(page.locator("#findings")).to_contain_text("fixed")
    expect(page.locator(".node.current text")).to_have_text("done")
    assert page.evaluate("window.neverReloaded")
    assert "Keep the old flag\nworking" in project.prompt("address")


def test_every_page_fits_a_phone_in_both_themes_and_keeps_what_is_typed(project, night, page):
    plugin_example.install(project)
    project.configure(phases=["implement", "review"], engines={"default": {"name": "acme"}})
    project.script(review=reject("x" * 500))
    night.task("a" * 90, f"echo {'w' * 500} | tee {'f' * 200}")
    night.task("limited", limit_once("limited", "2030-03-05T03:00:00Z"), engine="scripted")
    night.batch("--no-wait", "--jobs", "1", code=3)
    night.set_clock("2030-03-04T23:00:00Z")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(link := dashboard(project))
    colours = set()
    for path in ("", "stats", f"runs/{'a' * 90}", "batches/tasks"):
        page.goto(link.partition("?")[0] + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.locator("#theme").press("Enter")
    assert len(colours) == 2
    expect(page.locator(".lane rect.waiting title")).to_contain_text("usage_limit")

    page.get_by_role("link", name="limited").click()
    expect(page.locator("#head")).to_contain_text("It continues in")
    page.get_by_label("Message").press_sequentially("half a thou")
    project.loopd("pause", "limited")
    expect(page.get_by_role("heading", level=1)).to_contain_text("paused")
    page.keyboard.type("ght")
    expect(page.get_by_label("Message")).to_have_value("half a thought")
    page.locator("#cancel").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_contain_text("cancelled")


def test_a_refresh_keeps_a_refused_message_the_focus_and_the_batch(project, night, page):
    project.configure(phases=["implement", "review", "address"], max_rounds=1)
    project.script(review=reject())
    night.task("job")
    first = night.batch(code=3)["job"]
    page.clock.install()
    page.goto(link := dashboard(project))
    page.goto(link.partition("?")[0] + "batches/tasks")
    expect(page.locator("main")).to_have_attribute("data-refresh", f"/batches/{first['batch']}?")
    page.get_by_role("link", name="job").first.click()
    page.get_by_label("Message").fill("Do not lose me")
    page.get_by_label("Total rounds").fill("many")
    page.route("**/resume", lambda route: route.fulfill(response=route.fetch(), status=200))
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("alert")).to_contain_text("takes a number")
    page.locator("#round-1 summary").focus()
    for command, status in (("resume --queue --waive F1", "queued"), ("pause", "paused")):
        project.loopd(*command.split(), "job")
        wait_until(lambda s=status: page.clock.fast_forward(60_000) or s in page.title())
    expect(page.get_by_label("Message")).to_have_value("Do not lose me")
    expect(page.locator("#round-1 summary")).to_be_focused()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert "resume" not in page.url


def test_it_lets_in_only_the_link_from_its_own_pages_and_changes_things_only_on_post(project):
    project.loopd("run", "-t", "x", "-n", "job", "--queue")
    client = Client(project)
    listening = psutil.Process(project.daemons[0].pid).net_connections()
    assert {c.laddr.ip for c in listening if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert "httponly" in client.cookie.lower()
    for path in ("/", "/runs/job", "/static/live.js", "/?token=wrong", "/?token=%ff"):
        assert client.ask(path, Cookie=None).status == 401
    assert (
        client.ask(f"//elsewhere.localhost/?token={client.token}").getheader("Location")[1] != "/"
    )
    assert client.ask("/", Host=client.host.replace("127.0.0.1", "rebound.localhost")).status == 403
    assert client.ask("/", Origin="http://127.0.0.1:1").status == 403
    for wrong in ({"Origin": None}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert client.ask("/runs/job/cancel", {}, **wrong).status == 403
    assert client.ask(f"/runs/job/cancel?token={client.token}", {}, Cookie=None).status == 401
    assert client.ask("/runs/job/cancel").status == 404
    assert project.status()["status"] == "queued"
    for path in ("/", "/missing"):
        policy = client.ask(path).getheader("Content-Security-Policy")
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
    assert client.ask("/runs/job/pause", {}).status == 303
    assert project.status()["status"] == "paused"
    assert client.token not in project.daemons[0].log.read_text().partition("\n")[2]


def test_it_shows_no_secret_and_no_file_from_outside_the_runs_folder(project):
    project.env["MY_TOKEN"] = "very-secret-token"
    key = rf"printf '\033[1mghp_{'k' * 30}' > colours.txt"
    project.script(implement=f'echo "$MY_TOKEN" | tee app.txt; {key}', gate="echo plain")
    run, client = project.run(), Client(project)
    shown = client.ask("/runs/job?step=2").text
    assert "+***" in shown
    assert "very-secret" not in shown
    assert "ghp_k" not in shown.partition('id="diff"')[2]
    project.write({"private.txt": "for my eyes\n"}, project.root)
    log = project.home / "runs" / run["id"] / "steps/003/stdout.0.log"
    log.unlink()
    log.symlink_to(project.root / "private.txt")
    for path in ("/runs/job?step=3", "/runs/job?step=../../..", "/static/..%2fapp.py", "/static/x"):
        said = client.ask(path).text
        assert "my eyes" not in said
        assert "Starlette" not in said


@pytest.mark.each_database
def test_filters_pages_and_odd_addresses(project, night):
    for number in range(27):
        night.task(f"task_{number:02}")
    night.batch("--queue")
    project.loopd("schedule", "add", "nightly", "--cron", "0 23 * * *", "--batch", night.tasks)
    project.loopd("cancel", "task_03")
    client = Client(project)

    def listed(query):
        return client.ask(f"/?{query}").text.count("<li data-run=")

    home = client.ask("/").text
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
        assert client.ask(path).status == 200, path
    for path in ("/runs/none", "/runs/%00", "/runs/", "/batches/none", "/?batch=none"):
        assert client.ask(path).status == 404, path
    for path in ("/batches/tasks", "/runs/task_03", "/runs/task_04", "/stats"):
        assert client.ask(path).status == 200, path


def test_a_refused_resume_keeps_the_message_and_a_good_one_overrules_and_allows(project):
    project.configure(max_rounds=1, protect=["README.md"])
    project.script(implement="echo 2 > README.md", review=reject())
    project.run(code=3)
    client = Client(project)
    refused = client.ask("/runs/job/resume", {"message": "Do not lose me", "max_rounds": "many"})
    assert refused.status == 400
    assert "takes a number" in refused.text
    assert "Do not lose me</textarea>" in refused.text
    assert client.ask("/runs/job/resume", {"allow": "README.md"}).status == 303
    project.loopd("serve", "--until-idle")
    assert 'name="waive" value="F1"' in client.ask("/runs/job").text
    client.ask("/runs/job/resume", {"waive": "F1"})
    project.loopd("serve", "--until-idle")
    assert project.status()["status"] == "done"
    assert "nothing was queued" in client.ask("/runs/job/resume", {}).text


def test_a_diff_hides_no_code_and_names_each_file_whole(project):
    project.script(
        implement=r"mkdir 'x b'; printf 'a\033]0;evil()\007\n%01010d\n' 1 > 'x b/y'; mv app.txt z"
    )
    project.run()
    shown = Client(project).ask("/runs/job").text
    assert "+a&lt;U+001B&gt;]0;evil()" in shown
    assert "0 [… 11 more]" in shown
    assert "<code>x b/y</code>" in shown
    assert "<code>z</code>" in shown


def test_a_queued_run_that_is_held_back_says_why_at_once_and_can_be_let_go(project, night):
    night.task("first")
    night.task("second", after="first")
    night.batch("--queue")
    client = Client(project)
    known = re.search(r'data-known="(.*?)"', client.ask("/runs/second").text)[1]
    assert 'id="controls"' not in client.ask("/runs/second", **{"X-Known": known}).text
    project.loopd("cancel", "first")
    shown = client.ask("/runs/second", **{"X-Known": known}).text
    assert "that run was cancelled" in shown
    assert "Do not wait" in shown
    client.ask("/runs/second/resume", {"now": "1"})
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
    assert "journal is damaged" in client.ask("/runs/job").text
    assert "approved" in client.ask("/runs/opinion").text
    assert client.ask("/stats").status == 200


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
    response = client.ask("/stats")
    assert response.status == 500
    assert "KeyError: &#39;&lt;b&gt;***" in response.text
    assert f"Its traceback is in {log_file}." in response.text
    assert response.getheader("Content-Security-Policy")
    output = project.daemons[0].log.read_text()
    assert str(log_file) in output
    assert "Traceback" not in response.text + output
    assert ", in fail" in log_file.read_text()
    assert "correct-horse" not in response.text + output + log_file.read_text()
    assert client.ask("/").status == 200
    log_file.unlink()  # the fixture fails a test that leaves one
