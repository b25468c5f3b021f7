"""Going back to a stopped run: edits by hand, waivers, more work, and a main that has moved."""

import shlex
from pathlib import Path

from support.branches import commit_on_branch, squash_merge, trace
from support.fake_forge import FakeForge
from support.plans import findings
from support.project import approve, reject


def run_next_command(project, run, *more, code=0):
    """Run the command that the run suggests as `next`."""
    return project.loopd(*shlex.split(run["next"])[1:], *more, "--json", code=code).json


def test_from_a_blocked_run_to_a_squash_merged_cleaned_and_traced_commit(project):
    with FakeForge(project, "github") as forge:
        project.configure(phases=["implement", "gate", "review", "address"], publish="github")
        crash = {"file": "app.txt", "issue": "It crashes."}
        naming = {"issue": "Use another name."}
        project.script(review=[findings(crash, naming), findings(naming), approve()])
        run = project.run("--max-rounds", "1", code=3)
        assert not forge.pulls

        # The user fixes one finding by hand, and overrules the other.
        project.git("switch", "-q", "loopd/job")
        fix = project.commit({"fix.txt": "fixed\n"})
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
        assert project.calls()[-4:] == ["address", "gate", "review", "gate"]
        assert project.git("rev-parse", "loopd/job") == run["head"]
        assert project.show("fix.txt", moved["branch"]) == "fixed"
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


def test_an_approval_is_out_of_date_until_a_hand_edit_is_reviewed(project):
    project.configure(phases=["implement", "review"])
    run = project.run()
    project.write({"app.txt": "edited\n"}, Path(run["worktree"]))
    assert "approval is out of date" in project.status()["detail"]
    assert project.loopd("report", "--json").json["needs_you"]
    assert not run_next_command(project, project.status())["edited"]
    commit_on_branch(project, "loopd/job", {"app.txt": "committed\n"})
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
    run = run_next_command(project, project.status())
    expected = f"{project.history()[0]['actor']} allowed a change to the protected path app.txt"
    assert expected in Path(run["pr_description"]).read_text()
    assert project.loopd("report", "--json").json["done"][0]["overruled"] == [expected]


def test_a_branch_that_was_rebased_on_main_is_recognised_as_squash_merged(project):
    project.configure(phases=["implement"])
    project.run()
    commit_on_branch(project, "loopd/job", {"fix.txt": "x\n"})
    project.commit({"new.txt": "x\n"})
    project.git("rebase", "-q", "main", "loopd/job")
    project.git("switch", "-q", "main")
    squash_merge(project, "loopd/job")
    project.commit({"new.txt": "later\n", "app.txt": "later\n"})
    assert project.status()["standing"]["merged"]
    commit_on_branch(project, "loopd/job", {"fix.txt": "    x\n"})
    assert not project.status()["standing"]["merged"]


def test_a_done_run_stays_done_unless_there_is_more_to_do(project):
    project.run()
    before = project.history()
    assert project.resume()["status"] == "done"
    assert project.history() == before
    project.script(address="echo three > app.txt")
    project.resume("--message", "Make it three")
    assert project.calls()[-4:] == ["address", "gate", "review", "gate"]
    assert project.show("app.txt") == "three"
    project.resume("--message", "Make it four")  # which the coder ignores
    assert "Make it four" in project.prompt("review", 3)
