"""The integration that ends a batch: when it starts, what it has, and how it is reported."""

import json
import subprocess
import sys

import pytest

from support import plugin_example
from support.browser import Client
from support.integration import KEEP_BOTH, member, statuses
from support.night import wait_for_release
from support.project import approve
from support.team import on_a_remote

FAIL_UNTIL_FIXED = "[ -e $CONTROL/fixed ] || exit 1"


def paste(project, command, cwd=None):
    subprocess.run(command, shell=True, cwd=cwd or project.root, env=project.env, check=True)


def test_there_is_one_for_each_repository_and_base_with_the_config_that_its_tasks_share(
    night, project
):
    project.git("branch", "release")
    other = night.second_repo("other")
    special = project.root / "special.toml"
    special.write_text((project.repo / "loopd.toml").read_text().replace('"implement"', '"gate"'))
    night.task("a", config=str(special))
    night.task("b")
    night.task("fix", base_branch="release", config=str(special))
    night.task("fix-docs", after=["far", "fix"], config=str(special))
    night.task("far", repo=other)
    night.task("tasks-other-integration", repo=other)
    planned = night.batch("--integrate", "--dry-run").values()
    assert {
        each["name"]: (each["members"], "gate" in each["phases"])
        for each in planned
        if each["product"] == "integration"
    } == {
        "tasks-repo-main-integration": (["a", "b"], False),
        "tasks-repo-release-integration": (["fix", "fix-docs"], True),
        "tasks-other-integration-2": (["far", "tasks-other-integration"], False),
    }
    text = project.loopd("batch", night.tasks, "--integrate", "--dry-run").out
    assert "tasks-repo-release-integration merges 2 tasks onto release" in text
    assert project.loopd("status", "--json").json == []


@pytest.mark.each_database
def test_it_waits_only_for_members_that_can_go_on_and_leads_the_report(night, project):
    night.notify()
    night.task("slow", wait_for_release("slow"))
    night.task("slow-child", after="slow")
    night.task("<i>bad", FAIL_UNTIL_FIXED)
    night.task("bad-child", after="<i>bad")
    night.task("bad-grandchild", after=["slow", "bad-child"])
    process = project.fork("batch", night.tasks, "--integrate")
    night.wait_until_in("slow")
    night.wait_for(**{"<i>bad": "blocked"})
    ids = {name: run["id"] for name, run in night.runs().items()}
    waiting = project.status("tasks-integration")
    assert (waiting["reason"], waiting["merge_command"]) == ("dependency", None)
    assert waiting["detail"] == (
        f"it starts when slow ({ids['slow']}), slow-child ({ids['slow-child']}) have finished"
    )
    night.release("slow")
    assert process.wait() == 3

    report = project.loopd("report", "--batch", "tasks", "--json").json
    [run] = report["integrations"]
    assert report["headline"].startswith("integration ready without 3 runs; 2 done, 1 needs you")
    assert [name for name, status in statuses(run).items() if status == "merged"] == [
        "slow",
        "slow-child",
    ]
    assert {each["integration"]["id"] for each in report["done"] if not each["members"]} == {
        run["id"]
    }
    command, fix = run["merge_command"], member(run, "<i>bad")["next"]
    assert command in process.log.read_text()
    [notice] = [each for each in night.inbox() if each.startswith("batch")]
    assert notice.split("\n")[3:5] == [
        "tasks-integration is done: loopd/tasks-integration",
        f"Merge: {command}",
    ]
    assert f"Next: {fix}" in notice
    for form in ("text", "md", "html"):
        text = project.loopd("report", "--batch", "tasks", "--format", form).out
        text = text.replace("&amp;", "&")
        assert text.index(command) < text.index(fix) < text.lower().rindex("needs you")
        assert (form == "text") == ("<i>bad" in text.replace("\\<", ""))

    (project.control / "fixed").touch()
    runs = project.loopd("resume", "--batch", "tasks", "--blocked", "--json").json
    assert set(statuses(runs[0]).values()) == {"merged"}
    project.git("switch", "-qc", "elsewhere")
    paste(project, command)
    assert project.git("rev-parse", "main") == runs[0]["head"]
    assert "--ff-only" not in project.loopd("report").out


def test_a_closed_window_stops_the_tasks_but_not_their_integration(night, project):
    project.configure(phases=["implement", "address"])
    project.script(address=KEEP_BOTH)
    night.task("a", "echo a > app.txt")
    night.task("b", "echo b > app.txt", wait_for_release("b"))
    night.task("c")
    night.batch("--integrate", "--until", "07:00", "--jobs", "1", "--queue")
    daemon = night.daemon("--until-idle")
    night.wait_until_in("b")
    night.set_clock("2030-03-05T07:00:01Z")
    night.release("b")
    assert daemon.wait() == 0
    run = project.status("tasks-integration")
    assert run["status"] == "done"
    assert statuses(run) == {"a": "merged", "b": "repaired", "c": "left_out"}


def test_it_is_paused_with_its_batch_and_can_be_told_not_to_wait(night, project):
    night.task("a")
    night.task("slow", wait_for_release("slow"))
    night.batch("--integrate", "--queue")
    project.loopd("pause", "--batch", "tasks")
    assert set(night.states().values()) == {"paused"}
    project.loopd("resume", "--batch", "tasks", "--queue")
    daemon = night.daemon("--until-idle")
    night.wait_for(a="done", slow="implement")
    assert "--now starts it" in project.loopd("resume", "tasks-integration", code=2).err
    project.loopd("resume", "tasks-integration", "--queue", "--now")
    night.wait_for(**{"tasks-integration": "done"})
    assert statuses(project.status("tasks-integration")) == {"a": "merged", "slow": "left_out"}

    waiting = project.loopd("resume", "tasks-integration", "--queue", "--json").json
    assert waiting["reason"] == "dependency"
    night.release("slow")
    assert daemon.wait() == 0
    assert statuses(project.status("tasks-integration")) == {"a": "merged", "slow": "merged"}


def test_a_lost_login_does_not_hold_it_up(night, project):
    plugin_example.install(project)
    adapter = project.root / "site/loopd_acme.py"
    adapter.write_text(adapter.read_text().replace('"fatal"', '"login"'))
    project.configure(engines={"default": {"name": "acme"}})
    night.task("a")
    night.task("b", "exit 1")
    night.task("c")
    runs = night.batch("--integrate", "--jobs", "1", code=3)
    assert (runs["b"]["reason"], runs["c"]["reason"]) == ("login", "login")
    assert runs["tasks-integration"]["status"] == "done"


def test_a_spent_budget_leaves_it_the_merges_and_the_checks(night, project):
    plugin_example.install(project)  # a dollar for each call
    project.configure(phases=["implement", "gate"], engines={"default": {"name": "acme"}})
    for name in "abc":
        night.task(name)
    runs = night.batch("--integrate", "--budget-usd", "2", "--jobs", "1", code=3)
    run = runs["tasks-integration"]
    assert (run["status"], run["cost_usd"], run["unchecked"]) == ("done", None, ["review"])
    assert statuses(run) == {"a": "merged", "b": "merged", "c": "left_out"}


@pytest.mark.parametrize("budget", ["3", "4"], ids=["before the coder", "before the reviewer"])
def test_without_a_budget_it_leaves_out_the_members_that_need_an_agent(night, project, budget):
    plugin_example.install(project)  # a dollar for each call
    project.configure(
        phases=["implement", "review", "address"], engines={"default": {"name": "acme"}}
    )
    project.script(address=KEEP_BOTH)
    night.task("a", "echo a > app.txt", phases="implement")
    night.task("b", "echo b > app.txt", phases="implement")
    night.task("c", phases="implement")
    run = night.batch("--integrate", "--budget-usd", budget)["tasks-integration"]
    assert statuses(run) == {"a": "merged", "b": "left_out", "c": "merged"}
    assert 3 + (run["cost_usd"] or 0) == int(budget)
    assert "it needs an agent to fit in, and its batch has spent" in member(run, "b")["reason"]
    run = project.loopd(*member(run, "b")["next"].split()[1:], "--json").json
    assert statuses(run) == {"a": "merged", "b": "repaired", "c": "merged"}
    project.loopd("verify")


def test_python_queues_after_several_runs_and_integrates_them(night, project):
    project.configure(phases=["implement", "review", "address"])
    project.script(address=KEEP_BOTH, review=approve(summary="<i>Fine</i>"))
    code = """if True:
        import json
        from loopd import api
        for name in "ab":
            api.start(f"Do it\\n$ echo {name} > app.txt", name=name)
        child = api.start("Go on", name="child", queue=True, after=["a", "b"])
        print(json.dumps([child, api.integrate(["a", "b"], name="all")]))
    """
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=project.repo, env=project.env
    )
    child, run = json.loads(printed)
    assert statuses(run) == {"a": "merged", "b": "repaired"}
    assert child["after_all"] == [each["id"] for each in run["members"]]

    lines = {line["phase"]: line for line in project.loopd("stats", "--json").json}
    assert (lines["review"]["calls"], lines["review"]["approved"]) == (3, 2)
    assert (lines["address"]["calls"], lines["address"]["judged"]) == (1, 0)

    client = Client(project)
    page, child_page = client.request("/runs/all").text, client.request("/runs/child").text
    for id in child["after_all"]:
        assert f'href="/runs/{id}"' in page
        assert f'href="/runs/{id}"' in child_page
    assert "--ff-only loopd/all" in page
    assert "<i>" not in page


def test_the_merge_command_works_for_a_remote_base_and_for_a_url(night, project):
    url = on_a_remote(project)
    clone = project.root / "a clone"
    project.git("clone", "-q", "--origin", "upstream", url, str(clone))
    project.git("switch", "-qc", "topic", cwd=clone)
    project.commit({"later.txt": "later\n"})
    project.git("push", "-q", url, "main")
    project.git("fetch", "-q", "upstream", cwd=clone)
    night.task("a", repo=str(clone), base_branch="upstream/main")
    run = night.batch("--integrate")["tasks-integration"]
    paste(project, run["merge_command"])
    assert project.git("rev-parse", "main", cwd=clone) == run["head"]

    night.task("a", repo=url)
    run = night.batch("--integrate")["tasks-integration"]
    project.git("switch", "-qc", "topic")
    paste(project, run["merge_command"], cwd=project.repo)
    assert project.git("rev-parse", "main") == run["head"]
