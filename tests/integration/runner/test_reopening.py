"""The morning after: hand fixes, overruling, a main that has moved, tracing and cleaning."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from support.fake_forge import FakeForge
from support.plans import WRITE_SCOPE, findings, queue
from support.project import approve, reject

LINES = "".join(f"line {number}\n" for number in range(1, 10))


def follow(project, run, *more, code=0):
    """Type the run's `next` command."""
    return project.loopd(*shlex.split(run["next"])[1:], *more, "--json", code=code).json


def on_branch(project, branch, files, author="Test <test@localhost>"):
    project.git("switch", "-q", branch)
    project.write(files)
    project.git("add", "--", *files)
    project.git("commit", "-qm", "A fix by hand", f"--author={author}")
    commit = project.git("rev-parse", "HEAD")
    project.git("switch", "-q", "main")
    return commit


def squash_merge(project, branch):
    project.git("merge", "-q", "--squash", branch)
    project.git("commit", "-qm", "Merged, and with no trailer")
    return project.git("rev-parse", "HEAD")


def trace(project, commit, code=0):
    return project.loopd("history", "--commit", commit, "--json", code=code)


def test_from_a_blocked_run_to_a_squash_merged_cleaned_and_traced_commit(project):
    with FakeForge(project, "github") as forge:
        project.configure(phases=["implement", "gate", "review", "address"], publish="github")
        crash, naming = {"file": "app.txt", "issue": "It crashes."}, {"issue": "Use another name."}
        project.script(review=[findings(crash, naming), findings(naming), approve()])
        run = project.run("--max-rounds", "1", code=3)
        assert not forge.pulls

        # The user mends one finding by hand, and overrules the other.
        project.git("switch", "-q", "loopd/job")
        fix = project.commit({"fix.txt": "mended\n"})
        assert project.status()["edited"]
        assert "switch --detach" in project.loopd("resume", "job", code=2).err
        project.git("switch", "-q", "main")
        run = project.resume("--waive", "f2")
        [first] = forge.pulls
        assert (run["head"], run["pr_url"], first["draft"]) == (fix, first["url"], True)
        assert [finding["status"] for finding in run["findings"]] == ["fixed", "waived"]
        assert "waived F2: Use another name." in first["body"]
        assert "waived F2" in project.loopd("report").out

        # One more change goes to the same pull request, and keeps what was added to its text.
        first["body"] += "\nA note of my own."
        project.script(address="echo more > more.txt")
        run = project.resume("--message", "Add more")
        assert "It crashes. (fixed)" in project.prompt("address")
        assert (forge.pulls, first["body"].endswith("my own.")) == ([first], True)
        assert "more.txt" in first["body"]
        assert project.git("rev-parse", "loopd/job", cwd=forge.remote) == run["head"]

        # Main moves, and is in conflict.
        project.commit({"app.txt": "uno\n"})
        project.git("push", "-q", "origin", "main")
        standing = {"trunk": "main", "merged": False, "behind": 1, "conflicts": ["app.txt"]}
        assert project.status()["standing"] == standing
        assert f"loopd resume {run['id']} --onto main" in project.loopd("report").out
        project.script(address="grep -q '^<<<<<<<' app.txt && echo dos > app.txt")
        moved = project.resume("--onto", "main")
        assert project.calls()[-3:] == ["address", "gate", "review"]
        assert project.git("rev-parse", "loopd/job") == run["head"]
        assert project.show("fix.txt", moved["branch"]) == "mended"
        assert [(pull["branch"], pull["state"]) for pull in forge.pulls] == [
            ("loopd/job", "closed"),
            ("loopd/job-on-main", "open"),
        ]

    assert project.loopd("clean", "--merged", "--json").json == []
    project.commit({"other.txt": "x\n"})
    merged = squash_merge(project, moved["branch"])
    project.git("push", "-q", "origin", "main")
    project.git("reset", "-q", "--hard", "HEAD^")  # as if it was merged there, and not pulled yet
    assert "all of this change" in project.loopd("resume", "job", "--onto", "main", code=2).err
    project.git("merge", "-q", merged)
    project.commit({"app.txt": "tres\n"})
    assert project.status()["standing"]["merged"]
    [preview] = project.loopd("clean", "--merged", "--json").json
    assert (preview["branch"], preview["bytes"] > 0) == (moved["branch"], True)
    assert Path(moved["worktree"]).exists()
    project.loopd("clean", "--merged", "-y")
    assert not Path(moved["worktree"]).exists()
    assert project.git("branch", "--format=%(refname:short)").split() == ["loopd/job", "main"]
    project.git("gc", "-q", "--prune=now")
    assert project.loopd("verify", "job", "--json").json["absent"]

    found = trace(project, merged).json
    assert (found["run"], found["match"], found["approved"]) == (run["id"], "patch", True)
    assert found["asked_by"] == found["waivers"][0]["by"] == project.history()[0]["actor"]
    assert (found["written_by"], found["reviews"][0]["reviewer"]) == (["scripted"], "scripted")
    assert found["gates"][0]["receipts"][0]["exit_code"] == 0
    assert found["human_edits"][0]["head"] == fix
    assert found["pr_url"] == moved["pr_url"] != run["pr_url"]
    assert "By hand" in project.loopd("history", "--commit", merged).out


def test_a_deleted_branchs_name_does_not_make_two_runs_share_a_branch(project):
    project.configure(phases=["implement"])
    first = project.run()
    project.git("branch", "-D", "loopd/job")
    assert project.run()["branch"] == "loopd/job-2"
    project.run("--branch", "loopd/job")
    assert "now belongs to" in project.loopd("resume", first["id"], "--message", "x", code=2).err


def test_an_approval_is_out_of_date_until_a_hand_edit_is_judged(project):
    project.configure(phases=["implement", "review"])
    run = project.run()
    project.write({"app.txt": "edited\n"}, Path(run["worktree"]))
    assert "approval is out of date" in project.status()["detail"]
    assert project.loopd("report", "--json").json["needs_you"]
    assert not follow(project, project.status())["edited"]
    on_branch(project, "loopd/job", {"app.txt": "committed\n"})
    assert "approval is out of date" in project.loopd("status").out


def test_a_waiver_needs_no_agent_and_covers_only_its_own_finding(project):
    project.configure(phases=["implement", "review", "address"], max_rounds=1)
    other = {"id": "F1", "issue": "A wholly new flaw, under an old id."}
    project.script(review=[reject(), findings(other)], address="echo three > app.txt")
    project.run(code=3)
    assert "Those that can are F1" in project.loopd("resume", "job", "--waive", "F9", code=2).err
    run = project.resume("--waive", "F1")
    assert project.calls() == ["implement", "review"]
    assert "was **overruled**" in Path(run["pr_description"]).read_text()
    assert project.resume("--message", "More", code=3)["reason"] == "round_limit"
    assert "has waived\n\nThey block nothing" in project.prompt("review", 2)


def test_an_allowance_names_who_gave_it_and_a_changed_config_is_suggested(project):
    project.configure(phases=["implement", "gate"], protect=["app.txt"], gate=["false"])
    assert "--config" not in project.run(code=3)["next"]
    project.resume("--allow", "app.txt", code=3)
    project.configure(gate=["true"])
    run = follow(project, project.status())
    told = f"{project.history()[0]['actor']} allowed a change to the protected path app.txt"
    assert told in Path(run["pr_description"]).read_text()
    assert project.loopd("report", "--json").json["done"][0]["overruled"] == [told]


def test_a_child_of_a_squash_merged_parent_replays_only_its_own_commits(night, project):
    night.task("parent", "echo 1 > app.txt; git commit -qam One", "echo 2 > app.txt")
    night.task("job", "echo 3 > app.txt", after="parent")
    old = night.batch()["job"]
    on_branch(project, "loopd/job", {"mine.txt": "x\n"}, author="Someone Else <else@localhost>")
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
    asked = ("--onto", "main", "--message", "More", "--config", "loopd.toml", "--json")
    more = project.loopd("resume", "parent", *asked).json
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


def test_a_branch_that_took_in_main_is_known_as_squash_merged(project):
    project.configure(phases=["implement"])
    project.run()
    on_branch(project, "loopd/job", {"fix.txt": "x\n"})
    project.commit({"new.txt": "x\n"})
    project.git("rebase", "-q", "main", "loopd/job")
    project.git("switch", "-q", "main")
    squash_merge(project, "loopd/job")
    project.commit({"new.txt": "later\n", "app.txt": "later\n"})
    assert project.status()["standing"]["merged"]
    on_branch(project, "loopd/job", {"fix.txt": "    x\n"})
    assert not project.status()["standing"]["merged"]


def test_a_conflict_without_marks_goes_to_the_coder(project):
    project.configure(phases=["implement"])
    project.script(implement="rm app.txt", address="rm app.txt")
    old = project.run()["head"]
    project.commit({"app.txt": "uno\n"})
    assert project.files(project.resume("--onto", "main")["branch"]) == ["README.md"]
    assert f"before the replay: {old}" in project.prompt("address")


def test_a_plan_moves_from_a_failed_setup_and_in_the_middle_of_a_scope(project):
    project.configure(phases=["implement", "address"], setup=["test -f mended"])
    project.script(implement=[WRITE_SCOPE, "touch half; exit 1", f"test -f half && {WRITE_SCOPE}"])
    project.run(task=queue("test -f scope-1.txt", "test -f new.txt"), code=3)
    project.commit({"mended": "x\n"})
    assert project.resume("--onto", "main", code=3)["phase"] == "implement"
    project.commit({"new.txt": "x\n"})
    run = project.resume("--onto", "main")
    assert {"half", "new.txt", "scope-1.txt", "scope-2.txt"} <= set(project.files(run["branch"]))


def test_a_commit_that_mends_the_setup_on_a_new_base_is_adopted(project):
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


@pytest.mark.parametrize("how", ["merge", "rebase", "squash", "changed"])
def test_a_commit_is_traced_however_it_came_to_main(project, how):
    project.commit({"app.txt": LINES})
    project.configure(phases=["implement", "review"])
    project.script(implement="sed -i s/5/five/ app.txt")
    first = project.run()["head"]
    fix = on_branch(project, "loopd/job", {"fix.txt": "x\n"})
    run = project.resume()
    foreign = project.commit({"app.txt": LINES.replace("3", "three")})
    if how == "merge":
        project.git("merge", "-q", "--no-edit", "loopd/job")
    elif how == "rebase":
        project.git("cherry-pick", first, fix)
    elif how == "squash":
        squash_merge(project, "loopd/job")
    else:
        project.git("cherry-pick", first)
        project.write({"app.txt": "something else\n"})
        project.git("commit", "-qa", "--amend", "--no-edit")
    found = trace(project, "HEAD").json
    assert (found["run"], found["match"]) == (run["id"], "trailer" if how == "changed" else "patch")
    assert found["approved"] == project.status()["standing"]["merged"] == (how != "changed")
    assert trace(project, fix).json["match"] == "id"
    assert not trace(project, first).json["human_edits"]
    assert "no run" in trace(project, foreign, code=2).err


def test_clean_takes_nothing_unfinished_unsaved_or_unmerged(night, project):
    for name in ("plain", "dirty", "detached", "ahead"):
        night.task(name)
    night.task("blocked", "exit 1")
    runs = night.batch(code=3)
    project.write({"mine.txt": "x"}, Path(runs["dirty"]["worktree"]))
    project.commit({"mine.txt": "x"}, Path(runs["detached"]["worktree"]))
    squash_merge(project, "loopd/ahead")
    on_branch(project, "loopd/ahead", {"late.txt": "x\n"})
    branches = project.git("branch")
    assert "nothing to remove" in project.loopd("clean", "--older-than", "1d", "-y").out
    night.set_clock("2030-03-06T22:00:00Z")
    told = project.loopd("clean", "--older-than", "1d", "-y", "--json").json
    assert {run["name"] for run in told if run["removed"]} == {"plain", "ahead"}
    left = {name for name, run in runs.items() if Path(run["worktree"]).exists()}
    assert (left, project.git("branch")) == ({"dirty", "detached", "blocked"}, branches)
    assert len(project.git("worktree", "list").splitlines()) == 4
    project.loopd("verify")
    assert "loopd clean" in project.loopd("logs", "plain").err
    assert not project.loopd("report", "--json").json["done"]

    project.loopd("resume", "ahead", "--message", "One more")
    assert "late.txt" in project.files("loopd/ahead")
    project.loopd("verify")
