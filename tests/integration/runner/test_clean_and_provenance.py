"""What `clean` must leave, and which run `history --commit` must name."""

from pathlib import Path

from support.project import approve, reject


def squash_merge(project):
    project.git("merge", "-q", "--squash", "loopd/job")
    project.git("commit", "-qm", "Merged, and with no trailer")
    return project.git("rev-parse", "HEAD")


def trace(project, commit):
    found = project.loopd("history", "--commit", commit, "--json").json
    return found["run"], found["match"], found["approved"]


def test_clean_leaves_work_that_git_hides(project):
    library, submodule = project.root / "library", ("-c", "protocol.file.allow=always", "submodule")
    project.git("clone", "-q", ".", str(library))
    project.git(*submodule, "add", str(library), "lib")
    project.git("commit", "-qm", "Add a library")
    project.git("config", "log.follow", "true")
    project.configure(phases=["implement"])
    worktree = Path(project.run()["worktree"])
    squash_merge(project)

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


def test_a_trace_tells_apart_the_runs_that_made_the_same_change(project):
    older = project.commit({"app.txt": "two\n"})
    project.commit({"app.txt": "one\n"})
    project.configure(phases=["implement", "review", "address"], max_rounds=1)
    project.script(review=[reject(), reject(), approve()])
    blocked, waived = project.run(code=3), project.run(code=3)
    project.resume("--waive", "F1")
    assert trace(project, waived["head"]) == (waived["id"], "id", False)
    project.loopd("history", "--commit", older, code=2)
    project.commit({"other.txt": "x\n"})
    project.git("cherry-pick", blocked["head"])
    assert trace(project, "HEAD") == (blocked["id"], "patch", False)
    assert "never done with it" in project.loopd("history", "--commit", "HEAD").out

    seq = next(entry["seq"] for entry in project.history(blocked["id"]) if entry["to"] == "review")
    fork = project.loopd("fork", blocked["id"], "--at", seq, "--json").json
    assert trace(project, "HEAD") == (fork["id"], "patch", True)


def test_a_trace_survives_folding_and_reopening(project):
    project.configure(phases=["implement", "review", "address"], squash=True)
    first = 'touch a; git add a; git commit -qm A; git rev-parse HEAD > "$CONTROL/first"; touch b'
    project.script(implement=first, address="echo x >> more")
    run = project.run()
    assert trace(project, (project.control / "first").read_text().strip())[1:] == ("id", True)
    project.resume("--message", "More")
    merged = squash_merge(project)
    project.resume("--message", "Still more")
    assert trace(project, merged) == (run["id"], "patch", True)


def test_clean_leaves_the_report_of_a_review(project):
    project.with_database()
    project.commit({"app.txt": "two\n"})
    project.script(review_draft=approve(), review_judge=approve())
    report = Path(project.loopd("review", "--last", "1", "--json").json["review"])
    assert project.loopd("clean", "-y", "--json").json[0]["removed"]
    assert report.is_file()
