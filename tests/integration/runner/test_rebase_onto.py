"""`--onto`: moving a run to another base, with and without conflicts."""

import os
import sys
from pathlib import Path

import pytest

from support.branches import commit_on_branch, squash_merge, trace
from support.plans import WRITE_SCOPE, queue


def test_a_child_of_a_squash_merged_parent_replays_only_its_own_commits(night, project):
    night.task("parent", "echo 1 > app.txt; git commit -qam One", "echo 2 > app.txt")
    night.task("job", "echo 3 > app.txt", after="parent")
    old = night.batch()["job"]
    commit_on_branch(
        project, "loopd/job", {"mine.txt": "x\n"}, author="Someone Else <else@localhost>"
    )
    squash_merge(project, "loopd/parent")
    assert project.status()["standing"]["conflicts"] == ["app.txt"]
    assert "all of this change" in project.loopd("resume", "parent", "--onto", "main", code=2).err
    assert "not in" in project.loopd("resume", "job", "--onto", "mian", code=2).err
    run = project.resume("--onto", "main")
    authors = project.git("log", "--format=%an", f"main..{run['branch']}").splitlines()
    assert authors == ["Someone Else", "Test"]
    assert (run["base"], project.status()["standing"]["behind"]) == (
        project.git("rev-parse", "main"),
        0,
    )
    assert night.started() == ["parent", "job"]
    assert trace(project, old["head"]).json["name"] == "job"
    assert trace(project, old["base"]).json["name"] == "parent"

    project.script(address="touch more.txt")
    project.configure(phases=["implement", "review"])  # a check must not come before the coder
    options = ("--onto", "main", "--message", "More", "--config", "loopd.toml", "--json")
    more = project.loopd("resume", "parent", *options).json
    assert project.git("rev-list", "--count", f"main..{more['branch']}") == "1"
    project.loopd("verify")


def test_conflict_marks_never_reach_the_checks(project):
    project.configure(phases=["implement", "address"], max_gate_fixes=1)
    latin = os.fsdecode(b"caf\xe9.txt") if sys.platform == "linux" else "cafe.txt"
    project.commit({latin: "one\n"})
    project.script(implement="echo two | tee *.txt")
    project.run()
    project.commit({"app.txt": "uno\n", latin: "uno\n"})
    run = project.resume("--onto", "main", code=3)
    assert "CONFLICT (content): Merge conflict in app.txt" in project.prompt("address")
    assert "still conflict marks in app.txt, caf" in run["detail"]
    project.script(address="git commit -qam 'With the marks' || true")
    assert "still conflict marks" in project.resume(code=3)["detail"]
    project.write({"app.txt": "dos\n", latin: "dos\n"}, Path(run["worktree"]))
    assert project.show("app.txt", project.resume()["branch"]) == "dos"


@pytest.mark.parametrize("theirs", ["app.txt", "new.txt"])
def test_a_replay_keeps_what_the_user_did_in_a_merge(project, theirs):
    project.configure(phases=["implement"])
    project.run()
    project.commit({theirs: "uno\n"})
    project.git("switch", "-q", "loopd/job")
    project.git("merge", "-q", "--no-commit", "-Xours", "main")
    project.commit({"app.txt": "dos\n"})
    project.git("switch", "-q", "main")
    project.commit({"new.txt": "later\n"})
    branch = project.resume("--onto", "main")["branch"]
    assert [project.show(name, branch) for name in ("app.txt", "new.txt")] == ["dos", "later"]
    assert project.calls() == ["implement"]


def test_a_conflict_without_marks_goes_to_the_coder(project):
    project.configure(phases=["implement"])
    project.script(implement="rm app.txt", address="rm app.txt")
    old = project.run()["head"]
    project.commit({"app.txt": "uno\n"})
    assert project.files(project.resume("--onto", "main")["branch"]) == ["README.md"]
    assert f"before the replay: {old}" in project.prompt("address")


def test_a_plan_moves_from_a_failed_setup_and_in_the_middle_of_a_scope(project):
    project.configure(phases=["implement", "address"], setup=["test -f fixed"])
    project.script(implement=[WRITE_SCOPE, "touch half; exit 1", f"test -f half && {WRITE_SCOPE}"])
    project.run(task=queue("test -f scope-1.txt", "test -f new.txt"), code=3)
    project.commit({"fixed": "x\n"})
    assert project.resume("--onto", "main", code=3)["phase"] == "implement"
    project.commit({"new.txt": "x\n"})
    run = project.resume("--onto", "main")
    assert {"half", "new.txt", "scope-1.txt", "scope-2.txt"} <= set(project.files(run["branch"]))


def test_a_commit_that_fixes_the_setup_on_a_new_base_is_adopted(project):
    project.configure(phases=["implement"], setup=["test ! -s broken"])
    project.run()
    project.commit({"broken": "yes\n"})
    run = project.resume("--onto", "main", code=3)
    fix = project.commit({"broken": ""}, Path(run["worktree"]))
    assert project.resume()["head"] == fix


def test_a_fork_onto_another_base_makes_one_branch(project):
    project.configure(phases=["implement"])
    project.run()
    project.commit({"new.txt": "x\n"})
    fork = project.loopd("fork", "job", "--at", len(project.history()), "--onto", "main", "--json")
    assert fork.json["branch"] == "loopd/job-fork"
    assert (project.show("app.txt", "loopd/job-fork"), project.calls()) == ("two", ["implement"])
    assert "new.txt" in project.files("loopd/job-fork")


def test_a_message_to_a_done_run_reaches_the_coder_though_a_review_is_due(project):
    project.configure(phases=["implement", "review", "address"])
    project.script(address="echo more >> more.txt")
    project.run()
    project.commit({"other.txt": "new\n"})
    run = project.resume("--onto", "main", "--message", "Add more")
    assert project.show("more.txt", run["branch"]) == "more"
    project.write({"mine.txt": "by hand\n"}, Path(run["worktree"]))
    run = project.resume("--message", "And more")
    assert project.show("more.txt", run["branch"]) == "more\nmore"
