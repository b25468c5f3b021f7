"""What `clean` removes, and what it must leave."""

from pathlib import Path

from support.branches import commit_on_branch, squash_merge
from support.project import approve


def test_clean_removes_nothing_unfinished_unsaved_or_unmerged(night, project):
    for name in ("plain", "dirty", "detached", "ahead"):
        night.task(name)
    night.task("blocked", "exit 1")
    runs = night.batch(code=3)
    project.write({"mine.txt": "x"}, Path(runs["dirty"]["worktree"]))
    project.commit({"mine.txt": "x"}, Path(runs["detached"]["worktree"]))
    squash_merge(project, "loopd/ahead")
    commit_on_branch(project, "loopd/ahead", {"late.txt": "x\n"})
    branches = project.git("branch")
    assert "nothing to remove" in project.loopd("clean", "--older-than", "1d", "-y").out
    night.set_clock("2030-03-06T22:00:00Z")
    decisions = project.loopd("clean", "--older-than", "1d", "-y", "--json").json
    assert {run["name"] for run in decisions if run["removed"]} == {"plain", "ahead"}
    left = {name for name, run in runs.items() if Path(run["worktree"]).exists()}
    assert (left, project.git("branch")) == ({"dirty", "detached", "blocked"}, branches)
    project.loopd("verify")
    assert "loopd clean" in project.loopd("logs", "plain").err
    assert not project.loopd("report", "--json").json["done"]

    project.loopd("resume", "ahead", "--message", "One more")
    assert "late.txt" in project.files("loopd/ahead")
    project.loopd("verify")


def test_clean_leaves_work_that_git_hides(project):
    library = project.root / "library"
    submodule = ("-c", "protocol.file.allow=always", "submodule")
    project.git("clone", "-q", ".", str(library))
    project.git(*submodule, "add", str(library), "lib")
    project.git("commit", "-qm", "Add a library")
    project.git("config", "log.follow", "true")
    project.configure(phases=["implement"])
    worktree = Path(project.run()["worktree"])
    squash_merge(project, "loopd/job")

    def preview():
        [run] = project.loopd("clean", "--json").json
        return run

    project.git(*submodule, "update", "--init", cwd=worktree)
    project.write({"lib/app.txt": "mine\n"}, worktree)
    assert "a submodule" in preview()["kept"]
    project.git("restore", ".", cwd=worktree / "lib")
    assert preview()["branch"] == "loopd/job"

    project.git("-c", "sequence.editor=echo break >", "rebase", "-i", "loopd/job^", "loopd/job")
    assert preview()["branch"] is None
    project.git("rebase", "--abort")
    project.git("switch", "-q", "loopd/job")
    project.commit({"app.txt": "    two\n"})
    project.git("switch", "-q", "main")
    assert preview()["branch"] is None


def test_a_branch_of_the_users_that_is_gone_does_not_keep_a_run(project):
    project.configure(phases=["implement"])
    project.git("branch", "experiment")
    commit_on_branch(project, "experiment", {"idea.txt": "x\n"})
    project.run()
    project.git("branch", "-D", "experiment")
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "-q", "--prune=now")
    assert project.loopd("clean", "--json").json[0]["kept"] is None


def test_a_reverted_run_keeps_its_branch_and_can_be_replayed(project):
    project.configure(phases=["implement"])
    project.run()
    project.git("merge", "-q", "--no-ff", "loopd/job")
    project.git("revert", "--no-edit", "-m1", "HEAD")
    assert not project.status()["standing"]["merged"]
    assert project.loopd("clean", "--merged", "--json").json == []
    assert project.loopd("clean", "--json").json[0]["branch"] is None
    project.git("merge", "-q", "--ff-only", project.resume("--onto", "main")["branch"])
    assert project.show("app.txt", "main") == "two"
    assert project.status()["standing"]["merged"]


def test_clean_leaves_the_report_of_a_review(project):
    project.with_database()
    project.commit({"app.txt": "two\n"})
    project.script(review_draft=approve(), review_judge=approve())
    report = Path(project.loopd("review", "--last", "1", "--json").json["review"])
    assert project.loopd("clean", "-y", "--json").json[0]["removed"]
    assert report.is_file()
