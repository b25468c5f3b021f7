"""The queue and batches: their checks, their order, their limits and their bases."""

import codecs
import signal
import subprocess
from contextlib import closing

import pytest

from loopd.scheduler import foreground
from loopd.storage.database import Database
from loopd.storage.home import Home
from support import plugin_example
from support.night import limit_once, wait_for_release
from support.project import wait_until


def test_runs_go_by_priority_and_a_child_starts_on_its_parents_branch(night, project):
    night.task("a-child", after="parent", priority=9)
    night.task("b10")
    night.task("b9")
    night.task("parent", limit_once("parent", "2030-03-05T01:00:00Z"), priority=1)
    assert night.batch("--jobs", "1", "--no-wait", code=3)["b9"]["reason"] == "usage_limit"
    night.set_clock("2030-03-05T01:00:01Z")
    assert project.status("b9")["reason"] == "no_worker"
    night.set_clock("2030-03-04T23:00:00Z")
    project.loopd("resume", "--batch", "tasks", "--now", "--no-wait")
    runs = night.runs()
    assert night.started() == ["parent", "parent", "a-child", "b9", "b10"]
    assert runs["a-child"]["base"] == runs["parent"]["head"] != runs["b9"]["base"]
    assert len({run["batch"] for run in runs.values()}) == 1
    project.loopd("verify")


def test_a_blocked_run_stops_only_its_children_which_say_why(night, project):
    night.task("bad", "[ -e $CONTROL/fixed ] || exit 1")
    night.task("child", after="bad")
    night.task("other")
    runs = night.batch(code=3)
    bad = runs["bad"]
    child = runs["child"]
    assert (bad["status"], runs["other"]["status"]) == ("blocked", "done")
    assert (child["status"], child["reason"]) == ("queued", "dependency")
    assert f"bad ({bad['id']}) is done, and that run is blocked" in child["detail"]
    assert "--now" in project.loopd("resume", "child", code=2).err

    (project.control / "fixed").touch()
    project.loopd(*child["next"].split()[1:])
    assert project.status("bad")["reason"] == "no_worker"
    night.serve()
    assert set(night.states().values()) == {"done"}
    fork = project.loopd("fork", "child", "--at", "1", "--json").json
    assert fork["base"] == project.status("bad")["head"]


def test_the_child_of_a_cancelled_run_can_be_started_alone(night, project):
    project.loopd("run", "-t", "One", "-n", "parent", "--queue")
    project.loopd("run", "-t", "Two", "-n", "child", "--queue", "--after", "parent")
    project.loopd("pause", "child")
    project.loopd(*project.status("child")["next"].split()[1:])
    project.loopd("cancel", "parent")
    project.loopd(*project.status("child")["next"].split()[1:])
    night.serve()
    assert night.states() == {"parent": "cancelled", "child": "done"}


def test_jobs_and_max_jobs_bound_the_runs_at_once_and_each_has_its_own_slot(night, project):
    other = night.second_repo("other")
    project.configure(max_jobs=1)
    for name, repo in (("a", "."), ("b", "."), ("c", other), ("d", other), ("e", other)):
        night.task(name, wait_for_release(name), repo=str(project.repo / repo))
    process = project.fork("batch", night.tasks, "--jobs", "3")
    night.wait_until_in("a", "c", "d")
    assert night.states()["b"] == night.states()["e"] == "queued"
    assert project.status("b")["detail"] == "it waits for a free worker"
    assert sorted(slot for *_, slot in night.log()) == ["0", "1", "2"]
    night.release("c")
    night.wait_until_in("e")
    assert night.states()["b"] == "queued"
    wait_until(lambda: "1 of 5 done · 1 queued · 3 running" in process.log.read_text())
    night.release(*"abde")
    assert process.wait() == 0


BAD_FILES = {
    "cycle": (
        '[[task]]\nname="a"\ntask="x"\nafter="b"\n[[task]]\nname="b"\ntask="y"\nafter="a"',
        "cycle: a → b → a",
    ),
    "no parent": ('[[task]]\nname="a"\ntask="x"\nafter="finne"', "Did you mean `fine`?"),
    "missing file": ('[[task]]\ntask_file="gone.md"', "gone.md: No such file"),
    "bad key": ('[[task]]\ntask="x"\npriorty=1', "task 2: unknown key `priorty`. Did you mean"),
    "bad value": ('[[task]]\ntask="x"\nmax_rounds=0', "`max_rounds` should be greater"),
    "bad engine": ('[[task]]\nname="a"\ntask="x"\nengine="cloud"', "task 2 (a)"),
    "bad repo": ('[[task]]\ntask="x"\nrepo="nowhere"', "there is no folder"),
    "twins": ('[[task]]\nname="fine"\ntask="x"', "is also called fine"),
    "no task": ('[[task]]\nname="a"', "`task` or `task_file`"),
    "one branch": ('branch="b"\n[[task]]\ntask="x"\nbranch="b"', "2 tasks have the branch b"),
    "no TOML": ("[[task", "not valid TOML"),
}


def test_a_batch_is_checked_whole_before_anything_is_queued(night, project):
    for case, (text, message) in BAD_FILES.items():
        project.write({"night.toml": f'[[task]]\nname = "fine"\ntask = "Fine"\n{text}\n'})
        assert message in project.loopd("batch", "night.toml", code=2).err, case
    night.task("a", afer="b")
    night.task("b", priority="soonish")
    message = project.loopd("batch", night.tasks, code=2).err
    assert "a.md: unknown key `afer`. Did you mean `after`?" in message
    assert "b.md: `priority`" in message
    assert "--until takes a time" in project.loopd("batch", ".", "--until", "7am", code=2).err
    assert "has no tasks" in project.loopd("batch", ".", code=2).err
    assert not project.home.exists()


def test_a_batch_files_paths_and_defaults_apply_from_any_folder(night, project):
    other = night.second_repo("other")
    night.task("one", priority=2, title="Fix: it")
    text = (
        'repo = "../repo"\npriority = 1\nphases = ["implement", "gate"]\n'
        '[[task]]\ntask_file = "one.md"\n'
        '[[task]]\ntask = "Do $(it) now"\nrepo = "../other"\nafter = "one"\nphases = "implement"\n'
    )
    project.write({"night.toml": text}, night.tasks)
    one, two = project.loopd(
        "batch", "tasks/night.toml", "--dry-run", "--json", cwd=project.root
    ).json
    assert (one["repo"], one["priority"], one["unchecked"]) == (str(project.repo), 2, ["review"])
    assert (two["name"], two["repo"], two["priority"], two["after"]) == (
        "do-it-now",
        other,
        1,
        "one",
    )
    assert "gate" not in two["phases"]
    assert not project.home.exists()


def test_tasks_as_people_save_them_give_the_same_batch(night, project):
    clean = "---\npriority: 3\nafter: no\n---\nDo café.\n"
    forms = {
        "clean": clean.encode(),
        "windows": codecs.BOM_UTF8 + clean.replace("\n", "\r\n").encode(),
        "wide": clean.encode("utf-16"),
        "loose": b"\n---\ntitle: A: b\nPriority : '3' # soon\ntags:\n- a\nafter:\n  - no\n---\nx",
    }
    for name, data in forms.items():
        (night.tasks / f"{name}.MD").write_bytes(data)
    project.write(dict.fromkeys(["no.md", "README.md", ".#no.md", "no.md.bak"], "x"), night.tasks)
    tasks = project.loopd("batch", night.tasks, "--dry-run", "--json").json
    assert {t["name"]: (t["priority"], t["after"]) for t in tasks} == {
        **dict.fromkeys(forms, (3, "no")),
        "no": (0, None),
    }


def test_a_window_opens_and_closes_and_a_person_can_overrule_it(night, project):
    project.configure(phases=["implement", "gate"])
    night.task("a", wait_for_release("a"))
    night.task("b")
    runs = night.batch("--at", "23:00", "--until", "07:00", "--jobs", "1", "--queue")
    assert runs["a"]["wake_at"].startswith("2030-03-04T23:00")
    daemon = night.daemon("--until-idle")
    assert set(night.states().values()) == {"queued"}
    night.set_clock("2030-03-04T23:00:01Z")
    night.wait_until_in("a")
    night.set_clock("2030-03-05T07:00:01Z")
    night.release("a")
    assert daemon.wait() == 0
    a, b = map(night.runs().get, "ab")
    assert (a["status"], a["phase"], a["reason"]) == ("waiting", "gate", "window_closed")
    assert (b["status"], b["reason"]) == ("queued", "window_closed")

    assert "no longer applies" in project.loopd(*b["next"].split()[1:]).err
    night.serve()
    assert night.states() == {"a": "waiting", "b": "done"}
    project.loopd("resume", "a")


def test_a_batchs_budget_stops_new_agents_but_not_what_is_free(night, project):
    plugin_example.install(project)  # a dollar for each call
    project.configure(phases=["implement", "gate"], engines={"default": {"name": "acme"}})
    for name in "abc":
        night.task(name)
    night.batch("--budget-usd", "2", "--jobs", "1", "--until", "07:00", "--queue")
    night.set_clock("2030-03-05T08:00:00Z")  # overruling the time leaves the budget in force
    resumed = project.loopd("resume", "--batch", "tasks", "--json", code=3).json
    runs = {run["name"]: run for run in resumed}
    assert [runs[name]["status"] for name in "abc"] == ["done", "done", "queued"]
    assert (runs["c"]["reason"], runs["c"]["cost_usd"]) == ("batch_budget", None)
    told = project.loopd("tell", "a", "One more thing", "--json").json
    assert (told["status"], told["reason"]) == ("queued", "batch_budget")
    night.task("a", engine="scripted")
    warned = project.loopd("batch", night.tasks, "--budget-usd", "2", "--dry-run").err
    assert "cannot measure what scripted costs" in warned


@pytest.mark.parametrize("how", ["Ctrl-C", "pause", "cancel"])
def test_a_whole_batch_is_stopped_and_a_paused_one_can_be_resumed(night, project, how):
    for name in "abc":
        night.task(name, wait_for_release(name))
    start = project.spawn if how == "Ctrl-C" else project.fork
    process = start("batch", night.tasks, "--jobs", "2")
    night.wait_until_in("a", "b")
    if how == "Ctrl-C":
        process.send_signal(signal.SIGINT)
    elif how == "pause":
        project.loopd("pause", "--batch", "tasks", "--now")
    else:
        project.loopd("cancel", "--batch", "tasks")
    assert process.wait() == (4 if how == "Ctrl-C" else 3)
    assert set(night.states().values()) == {"cancelled" if how == "cancel" else "paused"}
    assert sorted(night.started()) == ["a", "b"]
    assert not project.processes()
    if how == "pause":
        night.release(*"abc")
        assert len(project.loopd("resume", "--batch", "tasks", "--json").json) == 3
        assert (
            len(project.loopd("status", "--batch", "tasks", "--status", "done", "--json").json) == 3
        )


def test_no_run_starts_while_its_batch_is_being_stopped(night, project, monkeypatch):
    night.task("a")
    batch = night.batch("--queue")["a"]["batch"]
    monkeypatch.setenv("LOOPD_HOME", str(project.home))
    monkeypatch.setattr(foreground, "stop_run", lambda *_: None)  # as if not yet reached
    with closing(Database(Home())) as database:
        foreground.stop_batch(database, batch, "cancel")
    night.serve()
    assert (night.states(), night.started()) == ({"a": "cancelled"}, [])


def test_a_daemon_leaves_a_foreground_batch_alone_until_that_dies(night, project):
    night.task("a", wait_for_release("a"))
    night.task("b")
    process = project.fork("batch", night.tasks, "--jobs", "1")
    night.wait_until_in("a")
    assert "→" not in night.serve()
    process.kill()
    process.wait()
    night.release("a")
    night.serve()
    assert night.finished() == {("a", "implement"): 1, ("b", "implement"): 1}


def test_a_queued_run_starts_from_the_default_branch_as_it_is_then(night, project):
    remote = night.second_repo("remote")
    project.git("remote", "add", "origin", remote)
    project.git("fetch", "-q", "origin")
    project.git("switch", "-qc", "mine")
    mine = project.commit({"mine.txt": "x"})
    queued = project.loopd("run", "-t", "x", "-n", "fresh", "--queue")
    assert "lacks commits that your checkout has" in queued.err
    assert "set `base_branch` to their branch" in queued.err
    assert "no daemon is alive" in queued.err
    project.loopd("run", "-t", "x", "-n", "named", "--queue", "--base-branch", "mine")
    project.loopd("run", "-t", "x", "-n", "paused", "--queue")
    project.loopd("pause", "paused")
    known = project.git("rev-parse", "origin/main")
    newest = project.commit({"n": "x"}, project.root / remote)
    night.serve()
    project.loopd("resume", "paused")
    assert {name: run["base"] for name, run in night.runs().items()} == {
        "fresh": newest,
        "named": mine,
        "paused": newest,
    }
    assert project.git("rev-parse", "origin/main", "main").split() == [known, known]

    project.git("remote", "set-url", "origin", str(project.root / "gone"))
    project.loopd("run", "-t", "x", "-n", "offline", "--queue")
    assert "could not be fetched" in night.serve()
    assert project.status("offline")["base"] == known
    project.loopd("verify")


def test_an_interrupted_run_can_be_handed_to_the_daemon_with_its_agent(night, project):
    process = project.fork("run", "-t", f"Do it\n$ {wait_for_release('job')}", "-n", "job", "-y")
    night.wait_until_in("job")
    project.loopd("run", "-t", "Go on", "-n", "child", "--queue", "--after", "job")
    project.env["LOOPD_LOG"] = "debug"
    daemon = night.daemon("--until-idle")
    wait_until(lambda: "is deferred" in daemon.log.read_text())
    with pytest.raises(subprocess.TimeoutExpired):  # the child needs no person yet
        daemon.wait(0.5)
    process.kill()
    process.wait()
    assert daemon.wait() == 0
    assert "→" not in daemon.log.read_text()
    assert project.resume("--queue")["status"] == "queued"
    daemon = night.daemon("--until-idle")
    wait_until(lambda: night.states()["job"] == "implement")
    night.release("job")
    assert daemon.wait() == 0
    assert (night.states(), night.started()) == ({"job": "done", "child": "done"}, ["job", "child"])


def test_checking_a_batch_asks_git_little_for_each_further_task(project):
    spy = project.root / "bin/git"
    asked = project.root / "asked"
    real = spy.resolve()
    spy.unlink()
    spy.write_text(f'#!/bin/sh\necho >> {asked}\nexec {real} "$@"\n')
    spy.chmod(0o755)
    project.write({f"tasks/{number}.md": "Go" for number in range(30)})
    assert len(project.loopd("batch", "tasks", "--dry-run", "--json").json) == 30
    assert len(asked.read_text()) < 30 * 3
