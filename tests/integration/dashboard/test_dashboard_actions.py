"""The dashboard's forms, over plain HTTP."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopd.cli.ui import app
from loopd.cli.ui.guard import HEADERS
from support import plans
from support.browser import HOSTILE, Client, text_of
from support.consulting import ask
from support.html_forms import press
from support.project import WAIT_FOR_RELEASE, wait_until
from support.team import on_a_remote, on_remote, queue


def version(html):
    return re.search(r'data-known="(.*?)"', html)[1]


def test_every_route_is_guarded_and_no_get_changes_anything(project, night):
    night.task("job")
    night.task("held", "exit 1")
    run = night.batch(code=3)["job"]
    client = Client(project)
    tables = [name for (name,) in project.sql("SELECT name FROM sqlite_master WHERE type='table'")]

    def everything():
        return [project.sql(f"SELECT * FROM {name}") for name in tables], project.git("show-ref")

    before, posts = everything(), 0
    for route in app.routes():
        values = {"batch": run["batch"], "path": "live.js"}
        values = {name: values.get(name, run["id"]) for name in route.param_convertors}
        path = route.path_format.format_map(values) + f"?run={run['id']}&message=x&task=x"
        is_post = "POST" in getattr(route, "methods", ())
        assert getattr(route, "methods", {"GET", "HEAD"}) in ({"GET", "HEAD"}, {"POST"}), path
        posts += is_post
        form = {"message": "x"} if is_post else None
        refusals = [
            (401, {"Cookie": None}),
            (401, {"Cookie": client.cookie.partition("=")[0] + "=wrong"}),
            (403, {"Host": client.host.replace("127.0.0.1", "rebound.localhost")}),
            (403, {"Origin": "http://127.0.0.1:1"}),
            (403, {"Origin": "null"}),
            *([(403, {"Origin": None})] if is_post else []),
        ]
        responses = [client.request(path, form, **headers) for _, headers in refusals]
        assert [each.status for each in responses] == [status for status, _ in refusals], path
        responses.append(client.request(path))
        assert responses[-1].status < 500, path
        for response in responses:
            assert {name: response.getheader(name) for name in HEADERS} == HEADERS, path
    assert posts >= 7
    assert everything() == before


@pytest.mark.each_database
def test_a_task_is_queued_once_with_the_config_of_a_known_repository_only(project, night):
    other, unknown = night.second_repo("other"), night.second_repo("unknown")
    project.loopd("run", "-t", "x", "--repo", other, "--queue")
    scratch = night.second_repo(project.home / "scratch" / "of-eval")
    project.loopd("run", "-t", "x", "--repo", scratch, "-n", "scored", "--queue")
    project.loopd("cancel", "scored")
    project.write({"loopd.toml": "not a config"})  # of the folder that the dashboard is started in
    client = Client(project)
    html = client.request("/new").text
    assert "No daemon is alive" in html
    for typed, refusal in (
        ({"repo": unknown}, "Choose one of the listed repositories"),
        ({"repo": scratch}, "Choose one of the listed repositories"),
        ({"repo": f"{other}/../unknown"}, "Choose one of the listed repositories"),
        ({"task": plans.queue("touch smuggled")}, "this form takes no command"),
        ({"base": "--upload-pack=x"}, "--upload-pack=x"),
        ({"name": "n" * 500}, "A run's name is one line"),
    ):
        refused = press(client, html, "queue", **{"task": HOSTILE} | typed)
        assert refused.status == 400, typed
        assert refusal in refused.words
        assert typed.get("task", HOSTILE).split()[-1] + "</textarea>" in refused.words.replace(
            " </", "</"
        )
        assert HOSTILE not in refused.text
    task = f"---\ngate: [touch smuggled]\nrepo: {unknown}\nconfig: /none.toml\n---\nAdd a file\0"
    with ThreadPoolExecutor(2) as pool:
        pages = list(pool.map(lambda _: press(client, html, "queue", task=task), range(2)))
    for page in pages:
        assert "The task was queued." in page.words
        assert "front matter sets nothing" in page.words
    runs = project.loopd("status", "--all", "--json").json
    assert [(run["repo"], run["status"]) for run in runs[:1]] == [(other, "queued")]
    assert len(runs) == 3
    assert "nothing to merge" in client.request("/integrate?run=scored").text
    night.serve()
    assert night.runs()["add-a-file"]["status"] == "done"
    assert not list(project.root.rglob("smuggled"))


def test_a_task_on_a_url_gets_the_config_that_is_there_now(project):
    project.configure(phases=["implement"], clean_check=False)
    url = on_a_remote(project)
    project.with_database()
    queue(project, "--repo", url)
    project.loopd("cancel", "job")
    project.configure(phases=["implement", "gate"])
    on_a_remote(project)
    project.write({"loopd.toml": "not a config"})
    client = Client(project)
    html = client.request("/new").text
    assert "The task was queued" in press(client, html, "queue", task="Far").words
    project.loopd("serve", "--until-idle")
    assert project.calls() == ["implement", "gate"]
    assert on_remote(project, "show", f"{project.status('far')['branch']}:app.txt") == "two"
    assert "Ready to merge 1 far" in text_of(client.request("/").text)

    project.remote.rename(project.root / "away")
    refused = press(client, client.request("/new").text, "queue", task="Keep me")
    assert (refused.status, "Keep me</textarea>" in refused.text) == (400, True)


def test_a_form_is_valid_once_and_for_the_state_that_it_was_shown_for(project):
    question = ask("Which port?")
    project.configure(phases=["implement"])
    project.script(implement=[question, f"echo two > app.txt; {WAIT_FOR_RELEASE}"])
    project.run(code=3)
    client = Client(project)
    asked = client.request("/runs/job").text
    assert "The answer is empty" in press(client, asked, "resume", message=" ").words
    assert "Mine</textarea>" in press(client, asked, "decide", message="Mine").text

    project.configure(max_rounds=7)
    outdated = press(client, asked, "decide")
    assert (outdated.status, project.status()["status"]) == (409, "blocked")
    assert "loopd.toml</code> as it is now" in outdated.text
    queued = press(client, outdated.text, "decide", config="/etc/passwd")
    assert "its agent will decide" in queued.words
    assert project.history()[-1]["data"]["changed"] == {"config": str(project.repo / "loopd.toml")}
    assert press(client, asked, "resume", message="Too late").status == 409

    daemon = project.wait_for_step(project.fork("serve", "--until-idle"))
    for _ in range(2):  # the run has journaled more since that page
        assert "Your message was sent" in press(client, queued.text, "tell", message="Once").words
    assert press(client, queued.text, "pause", now="1").status == 200
    daemon.wait()
    assert project.status()["status"] == "paused"
    project.release()
    project.resume()
    assert project.events().count("message_received") == 1
    events = project.events()
    for button in ("tell", "confirm-cancel", "pause"):
        refused = press(client, queued.text, button, message="Do not lose me")
        assert (refused.status, "is now done" in refused.words) == (409, True)
        assert "Do not lose me</textarea>" in refused.text
    assert project.events() == events


def test_the_page_follows_git_and_updates_a_run(project, night):
    project.configure(phases=["implement"])
    night.task("job")
    night.task("child", after="job")
    night.batch()
    client = Client(project)
    html = client.request("/runs/job").text

    def refreshed():
        return client.request("/runs/job", **{"X-Known": version(html)}).text

    assert 'id="update"' not in html
    assert 'id="controls"' not in refreshed()
    project.commit({"other.txt": "new\n"})
    html = refreshed()
    assert "It is 1 commit behind main" in html
    assert "No daemon is alive to take it" in html
    assert "to merge its base" in press(client, html, "update").words
    project.daemons.append(night.daemon())
    night.wait_for(job="done")
    html = refreshed()
    assert "other.txt" in project.files()
    assert "No daemon" not in html
    assert "up to date with main" in client.request("/runs/job/update", {}).text
    project.commit({"hand.txt": "mine\n"}, project.home / "worktrees" / project.status()["id"])
    assert "was queued" in press(client, refreshed(), "take-in").words
    night.wait_for(job="done")
    child = client.request("/runs/child").text
    assert "which has changed since" in child
    press(client, child, "update")
    night.wait_for(child="done")
    assert "hand.txt" in project.files("loopd/child")


def test_a_night_is_integrated_corrected_and_integrated_again(project, night):
    project.configure(phases=["implement"])
    night.task("first", "echo 1 > app.txt")
    night.task("second", "echo more >> second.txt")
    night.task("clash", "echo 3 > app.txt")
    night.task("far", repo=night.second_repo("far"))
    runs = night.batch()
    client, refs = Client(project), project.git("show-ref")
    assert "No run is chosen" in client.request("/integrate").text
    assert client.request("/integrate", {}).status == 400
    whole = client.request(f"/integrate?batch=tasks&repo={project.repo}").text
    assert "in 2 repositories" in whole
    assert whole.count("<li data-member=") == 3
    assert "It conflicts in app.txt" in whole
    assert 'id="integrate"' not in client.request("/integrate?run=first&onto=none").text
    assert project.git("show-ref") == refs

    preview = client.request("/integrate?run=first&run=second").text
    refused = press(client, preview, "integrate", name="n" * 500)
    assert (refused.status, refused.text.count("<li data-member=")) == (400, 2)
    for _ in range(2):
        assert "integration was queued" in press(client, preview, "integrate", name="all").words
    night.serve()
    assert project.sql("SELECT state FROM runs WHERE name = 'all'") == [("done",)]
    assert 'id="earlier"' in client.request("/integrate?run=second").text
    merged = client.request("/runs/all").text
    assert 'id="integrate-again"' not in merged

    member = client.request("/runs/second").text
    assert "A member of" in member
    assert "once the run is done" in press(client, member, "resume", message="More").words
    night.serve()
    html = client.request("/runs/all", **{"X-Known": version(merged)}).text
    assert "It lacks the newest work of second" in html
    again = press(client, client.request("/runs/second").text, "integrate-again")
    assert f'data-member="{runs["first"]["id"]}"' in again.text
    night.serve()
    html = client.request("/runs/all").text
    assert "lacks the newest" not in html
    assert project.status("all")["merge_command"].replace("&", "&amp;") in html
    assert project.show("second.txt", "loopd/all") == "more\nmore"
    project.git("merge", "--ff-only", "loopd/all")
    html = client.request("/runs/all", **{"X-Known": version(html)}).text
    assert "It is merged into main" in html


def test_progress_that_is_drawn_with_cr_shows_its_last_state_and_no_half_secret(project):
    project.env["MY_TOKEN"] = "very-secret-token"
    bars = r"seq -f 'step %g' 99999 | tr '\n' '\r'"
    project.script(implement=f"{bars}; printf 'sent 45%% very-sec'; {WAIT_FOR_RELEASE}")
    run = project.run_until_waiting()
    client = Client(project)
    wait_until(lambda: "sent 45% ***" in client.request("/runs/job").text)
    for path in ("/runs/job", "/"):
        html = client.request(path).text
        assert "sent 45% ***" in html
        assert "very-" not in html
        assert "step 9999" not in html
    project.release()
    run.wait()


@pytest.mark.team
def test_the_daemon_that_counts_is_on_the_host_of_the_run(project):
    other = project.host("other")
    queue(other)
    other.loopd("pause", "job")
    project.serve()
    client = Client(project)
    html = client.request("/runs/job").text
    assert "No daemon is alive on other to take it" in html
    assert "knows no repository on this host" in client.request("/new").text
    other.serve()
    html = client.request("/runs/job", **{"X-Known": version(html)}).text
    assert 'id="resume"' in html
    assert "No daemon" not in html
