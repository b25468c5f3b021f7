"""`resume --update`, and a run that starts from the merge of several parents."""

from pathlib import Path

from support.branches import squash_merge
from support.integration import KEEP_BOTH, changelog
from support.project import WAIT_FOR_RELEASE, approve, reject

LINES = "".join(f"{number}\n" for number in range(1, 21))


def test_a_clean_merge_is_reviewed_only_if_the_runs_own_diff_differs(project):
    project.commit({"app.txt": LINES, "CHANGELOG.md": "# Changes\n\n- Began.\n"})
    project.script(implement=f"sed -i 's/^10$/ten/' app.txt; {changelog('Ours.')}")
    first = project.run()
    assert "is up to date with main" in project.loopd("resume", "job", "--update").err
    assert "only one" in project.loopd("resume", "job", "--update", "--onto", "main", code=2).err

    def update(files):
        main = project.commit(files)
        (project.control / "calls").unlink()
        run = project.resume("--update")
        assert (run["branch"], run["base"]) == (first["branch"], main)
        return project.calls()

    far = {"app.txt": f"0\n{LINES}", "CHANGELOG.md": "# Changes\n\n- Theirs.\n- Began.\n"}
    assert update(far) == ["gate", "gate"]
    assert project.git("rev-parse", "loopd/job^") == first["head"]
    assert "Theirs" not in "".join(
        line for line in project.loopd("diff", "job").out.splitlines() if line.startswith("+")
    )
    assert update({"app.txt": f"0\n{LINES}".replace("12", "twelve")}) == ["gate", "review", "gate"]
    project.git("merge", "-q", "loopd/job")
    assert "has all of job already" in project.loopd("resume", "job", "--update").err
    project.loopd("verify")


def test_a_conflict_is_resolved_in_the_merge_commit_and_shown_to_the_reviewer(project):
    project.configure(setup=["! grep -s '<<<' app.txt"], max_file_size="1KB")
    first = project.run()
    project.loopd("clean", "-y")
    main = project.commit({"app.txt": "uno\n", "large.csv": "x" * 2000})
    project.script(address=KEEP_BOTH)
    run = project.resume("--update")
    assert project.git("log", "-1", "--format=%P", "loopd/job").split() == [first["head"], main]
    assert (project.show("app.txt"), run["base"]) == ("two\nuno", main)
    assert "By hand" in project.prompt("address")
    assert "Conflicts that were resolved" in project.prompt("review", 2)
    exchange = project.home / "runs" / run["id"] / "review/exchange"
    assert "-=======" in (exchange / "resolved-conflicts.diff").read_text()
    assert "large.csv" not in (exchange / "since-last-review.diff").read_text()


def test_unfinished_work_and_open_findings_outlast_a_merge(project):
    project.configure(max_rounds=1)
    project.script(
        implement=[f"echo two > app.txt; {WAIT_FOR_RELEASE}", "test -f new.txt"],
        review=[reject(), approve()],
        address="echo three > app.txt",
    )
    process = project.run_until_waiting()
    project.loopd("pause", "job", "--now")
    process.wait()
    project.commit({"new.txt": "x\n"})
    assert project.resume("--update", code=3)["reason"] == "round_limit"
    assert project.show("app.txt") == "two"
    project.commit({"new.txt": "y\n"})
    project.resume("--update", "--max-rounds", "2")
    agents = [phase for phase in project.calls() if phase != "gate"]
    assert agents == ["implement", "implement", "review", "address", "review"]


def test_a_base_that_fixes_setup_is_merged_before_setup_runs_again(project):
    project.configure(phases=["implement"], setup=["test -f fixed"])
    workspace = Path(project.run(code=3)["worktree"])
    project.commit({"mine.txt": "x\n"}, workspace)
    project.commit({"fixed": "x\n"})
    project.resume("--update")
    assert {"fixed", "mine.txt"} <= set(project.files())


def test_a_batch_is_updated_or_moved_whole_with_parents_first(night, project):
    night.task("child", "echo 3 > app.txt", after="parent")
    night.task("merged")
    night.task("parent", "echo 1 > app.txt; git commit -qam One", "echo 2 > app.txt")
    batch = night.batch()["child"]["batch"]
    project.git("merge", "-q", "loopd/merged")
    assert "To update that first" in project.loopd("resume", "child", "--update").err
    project.loopd("resume", "--batch", batch, "--update")
    runs = night.runs()
    assert runs["parent"]["base"] == project.git("rev-parse", "main")
    assert runs["child"]["base"] == runs["parent"]["head"]

    main = squash_merge(project, "loopd/parent")
    child = project.loopd("resume", "child", "--update", "--json").json
    assert (child["base"], child["after"], project.show("app.txt", "loopd/child")) == (
        main,
        None,
        "3",
    )

    project.commit({"later.txt": "x\n"})
    project.loopd("resume", "--batch", batch, "--onto", "main")
    branches = {name: run["branch"] for name, run in night.runs().items()}
    assert branches == {
        "child": "loopd/child-on-main",
        "merged": "loopd/merged",
        "parent": "loopd/parent",
    }
    assert len(night.started()) == 3


def test_a_run_starts_from_the_merge_of_its_parents(landing, night, project):
    landing.task("a", "echo uno > app.txt", changelog("A."))
    landing.task("b", changelog("B."))
    landing.task("c", "echo dos > app.txt")
    landing.task("job", "cp app.txt seen.md", changelog("Job."), after=["a", "b", "c"])
    project.configure(phases=["implement", "review"])
    project.script(address=KEEP_BOTH)
    runs = night.batch()
    run = runs["job"]
    assert project.show("seen.md") == "uno\ndos"
    own = project.git("diff", "--name-only", run["base"], run["head"]).split()
    assert sorted(own) == sorted(["CHANGELOG.md", "seen.md", f"{run['id']}.txt"])
    prompt = project.prompt("address")
    assert "Do a." in prompt and "Do c." in prompt and "Do job." not in prompt
    assert "Conflicts that were resolved" in project.prompt("review", 4)

    project.script(address="touch more.md")
    landing.resume("--message", "More", run="b")
    updated = landing.resume("--update", run="job")
    assert (project.calls(), "more.md" in project.files()) == ([], True)
    assert project.git("diff", "--name-only", updated["base"], updated["head"]).split() == own

    landing.turn_checks_on()
    project.script(address=KEEP_BOTH)
    landing.integrate()
    assert landing.agent_calls() == ["address", "review"]
    assert len(project.show("CHANGELOG.md", "loopd/all").splitlines()) == 6
