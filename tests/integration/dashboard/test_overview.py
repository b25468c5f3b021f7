"""The dashboard's first page, which must agree with `loopd report`."""

import re

import pytest

from support import plugin_example
from support.browser import Client, text_of
from support.integration import Landing
from support.project import wait_until
from support.team import on_a_remote, queue

SECTIONS = ("to-merge", "needs-you", "at-work", "finished")


def rows_in(html):
    """Return the text of each run's row, by its name."""
    rows = [part.partition(">")[2] for part in html.split("<li data-run=")[1:]]
    return {re.search(r'class="name"[^>]*>(.*?)<', row)[1]: text_of(row) for row in rows}


def overview(client):
    html = client.request("/").text
    return [
        rows_in(html.partition(f'id="{name}-section"')[2].partition("</section>")[0])
        for name in SECTIONS
    ]


def reported(project, section):
    return {run["name"] for run in project.loopd("report", "--json").json[section]}


def count_git_commands(project):
    """Have each later git command leave a line, and return a function that counts the new ones."""
    log, git = project.root / "git.log", project.root / "bin/git"
    real = git.resolve()
    git.unlink()
    git.write_text(f'#!/bin/sh\necho >> {log}\nexec {real} "$@"\n')
    git.chmod(0o755)

    def take():
        number = len(log.read_text())
        log.write_text("")
        return number

    return take


def test_it_offers_the_integration_and_what_that_does_not_carry_until_they_are_merged(
    project, night
):
    landing = Landing(night)
    for name in ("first", "second"):
        night.task(name)
    night.task("alone", "echo mine > app.txt")
    runs = landing.work()
    command = landing.integrate("first", "second")["merge_command"]
    git_commands = count_git_commands(project)
    client = Client(project)

    offered, needed, working, finished = overview(client)
    assert (list(offered), needed, working, finished) == (["all", "alone"], {}, {}, {})
    assert re.search("Brings in 2 runs first merged.* second merged", offered["all"])
    assert f"To merge: {command}" in offered["all"]
    for text in (
        "2 files +2 \N{MINUS SIGN}1",
        "is up to date with main",
        "Unchecked: no gate and no review",
    ):
        assert text in offered["alone"]
    boxes = re.findall(r'name="run" value="(\w+)"', client.request("/").text)
    assert boxes == [runs["alone"]["id"]]
    assert list(rows_in(client.request("/?status=to_merge&q=LON").text)) == ["alone"]
    assert not rows_in(client.request("/?status=to_merge&page=2").text)
    git_commands()
    overview(client)
    assert git_commands() == 1

    project.commit({"app.txt": "theirs\n"})
    offered, *_ = overview(client)
    assert "in conflict with it in app.txt" in offered["alone"]
    assert f"First: loopd resume {runs['alone']['id']} --onto main" in offered["alone"]
    assert "1 commit behind main First: loopd resume" in offered["all"]
    assert "To merge" not in offered["all"]
    for name, is_carried in (("first", True), ("alone", False)):
        assert (". It needs no update" in client.request(f"/runs/{name}").text) == is_carried

    project.commit({"mine.txt": "by hand\n"}, project.home / "worktrees" / runs["alone"]["id"])
    assert list(overview(client)[1]) == ["alone"]
    project.git("merge", "-q", "loopd/all")
    offered, needed, _, finished = overview(client)
    assert (offered, set(finished)) == ({}, {"all", "first", "second"})
    assert set(needed) == reported(project, "needs_you") == {"alone"}
    assert "changed by hand" in needed["alone"]
    assert list(rows_in(client.request("/?status=needs_you").text)) == ["alone"]


def compare_one_at_a_time_in_pages_of_two():
    from loopd.cli.ui.overview import groups
    from loopd.queries import done_runs

    groups.DONE_PER_PAGE, done_runs.MAX_COMPARISONS = 2, 1


def test_old_cleaned_and_dropped_work_is_offered_only_while_its_branch_can_be_merged(
    project, night
):
    landing = Landing(night)
    for name in "abc":
        night.task(name)
    landing.work("--jobs", "1")
    client = Client(project, compare_one_at_a_time_in_pages_of_two)
    first = client.request("/").text
    assert list(rows_in(first.partition("</section>")[0])) == ["c"]
    assert "1 older run is still being compared" in first
    assert "Look among older runs" in first
    assert list(overview(client)[0]) == ["c", "b"]
    [link] = re.findall(r'id="integrate-all" href="(.*?)"', client.request("/").text)
    assert client.request(link).text.count("<li data-member=") == 2
    assert list(rows_in(client.request("/?status=to_merge&page=2").text)) == ["a"]

    landing.integrate("c")
    night.set_clock("2030-03-05T22:00:00Z")
    assert list(overview(client)[0]) == ["all"]
    project.git("branch", "-D", "loopd/all")
    assert list(overview(client)[0]) == ["c"]
    page = client.request("/runs/all").text
    assert ("Its branch was deleted" in page, "--ff-only" in page) == (True, False)
    project.commit({"later.txt": "main moves on\n"})
    assert "It needs no update" not in client.request("/runs/c").text

    project.loopd("clean", "--older-than", "1h", "-y")
    overview(client)
    assert "c" in overview(client)[0]
    project.git("branch", "-D", "loopd/c")
    project.sql("UPDATE runs SET pr_state = 'closed' WHERE name = 'b'")
    assert overview(client)[0] == {}
    assert list(rows_in(client.request("/?status=to_merge&page=2").text)) == ["a"]


@pytest.mark.each_database
def test_what_needs_the_user_has_its_cause_and_its_next_step(project, night):
    noise = "for n in $(seq 30); do echo loading plugin $n of the engine >&2; done"
    night.task("broken", noise, "echo 'the model is retired' >&2", "exit 1")
    night.task("behind-broken", after="broken")
    night.task("dropped")
    night.task("orphan", after="dropped")
    night.task("behind-orphan", after="orphan")
    runs = night.batch("--queue")
    project.loopd("cancel", "dropped")
    night.serve()
    for old in night.tasks.iterdir():
        old.unlink()
    night.task("too-late")
    night.batch("--queue", "--until", "23:00")
    assert "too-late" in reported(project, "not_started")
    gone = project.root / "gone"
    project.write({"task.md": "Do it."}, gone)
    project.loopd("schedule", "add", "nightly", "--cron", "0 23 * * *", "--batch", gone)
    gone.rename(project.root / "moved")
    night.set_clock("2030-03-04T23:01:00Z")
    project.loopd("serve", "--until-idle", code=None)

    client = Client(project)
    offered, needed, working, finished = overview(client)
    assert set(needed) == reported(project, "needs_you") == {"broken", "orphan", "too-late"}
    assert set(working) == reported(project, "not_started") == {"behind-broken", "behind-orphan"}
    assert (offered, list(finished)) == ({}, ["dropped"])
    cause = "it exited with code 1: the model is retired"
    assert f"{cause} Next: loopd resume {runs['broken']['id']}" in needed["broken"]
    assert cause in project.loopd("status").out
    assert f"cancelled Next: loopd resume {runs['orphan']['id']} --queue --now" in needed["orphan"]
    assert "time ended" in needed["too-late"]
    html = client.request("/").text
    assert "<title>(4) Runs" in html
    assert "loopd schedule trigger nightly" in html
    project.loopd("schedule", "pause", "nightly")
    assert "<title>(3) Runs" in client.request("/").text


def test_the_runs_of_an_evaluation_are_neither_offered_nor_need_the_user(project, night):
    night.task("solved")
    night.task("failed", "exit 1")
    night.batch(code=3)
    project.sql(f"UPDATE runs SET repo = '{project.home}/scratch/' || id")
    client = Client(project)
    assert overview(client) == [{}, {}, {}, {}]
    html = client.request("/").text
    assert "<title>Runs" in html
    assert "scratch" not in html


def test_a_queued_run_that_no_daemon_takes_needs_the_user(project):
    project.loopd("run", "-t", "x", "-n", "job", "--queue")
    client = Client(project)
    assert list(overview(client)[2]) == ["job"]
    project.sql("UPDATE runs SET managed = 0")
    assert "Next: loopd resume" in overview(client)[1]["job"]


def test_runs_whose_engine_is_logged_out_need_the_user(project, night):
    plugin_example.install(project)
    adapter = project.root / "site/loopd_acme.py"
    adapter.write_text(adapter.read_text().replace('"fatal"', '"login"'))
    project.configure(engines={"default": {"name": "acme"}})
    night.task("a", "exit 1")
    night.task("b")
    night.batch("--queue")
    project.daemons.append(night.daemon("--jobs", "1"))
    wait_until(lambda: project.sql("SELECT 1 FROM runs WHERE name = 'b' AND reason = 'login'"))
    _, needed, working, _ = overview(Client(project))
    assert set(needed) == reported(project, "needs_you") == {"a", "b"}
    assert working == {}
    assert re.search("queued .* Login: .* Next: loopd doctor", needed["b"])


@pytest.mark.team
def test_a_run_that_every_worker_declines_needs_the_user(project):
    project.configure(adapters={"scripted": {"command": ["rare-agent"]}})
    queue(project, "--repo", on_a_remote(project))
    project.serve()
    client = Client(project)
    needed = wait_until(lambda: overview(client)[1])
    assert set(needed) == reported(project, "needs_you") == {"job"}
    assert re.search("no worker can take it .*rare-agent.* Next: loopd workers$", needed["job"])
