"""`loopd integrate`: merging, resolving, bisecting, repairing and leaving out."""

import subprocess
from pathlib import Path

from support.branches import commit_on_branch, squash_merge
from support.integration import GATE, KEEP_BOTH, changelog, member, merge_of, statuses
from support.project import approve, reject

RENAME = "echo new > lib.defines"
CALL_OLD = "echo old > mine.calls"
FIX_CALL = "echo new > mine.calls"


def test_members_with_no_clash_cost_one_check_and_no_agent(landing, project):
    landing.task("child", changelog("Child."), after="parent")
    landing.task("other", changelog("Other."))
    landing.task("parent", changelog("Parent."))
    runs = landing.work()
    project.commit({"later.txt": "x\n"})
    project.configure(setup=[f"echo setup >> {project.control}/calls"], squash=True)
    refs = project.git("for-each-ref", "refs/heads")

    run = landing.integrate()
    assert (run["product"], run["status"], run["unchecked"]) == ("integration", "done", [])
    assert project.calls() == ["setup", "gate"]
    order = [each["name"] for each in run["members"]]
    assert order.index("parent") < order.index("child")
    assert landing.subjects() == list(map(merge_of, order))
    assert set(statuses(run).values()) == {"merged"}
    entries = project.show("CHANGELOG.md", "loopd/all").splitlines()[2:]
    assert sorted(entries) == ["- Began.", "- Child.", "- Other.", "- Parent."]
    assert set(refs.splitlines()) < set(project.git("for-each-ref", "refs/heads").splitlines())
    assert "loopd alone" in Path(run["pr_description"]).read_text()

    assert landing.resume()["updated_at"] == run["updated_at"]
    command = project.loopd("status", "all").out.rpartition("next")[2].strip()
    subprocess.run(command, shell=True, env=project.env, check=True, capture_output=True)
    assert project.git("rev-parse", "main") == run["head"]
    assert project.status(runs["child"]["id"])["standing"]["merged"]
    assert landing.resume()["updated_at"] == run["updated_at"]
    assert "no done run" in project.loopd("integrate", "-y", code=2).err
    project.loopd("verify")


def test_a_conflict_goes_to_a_coder_and_the_reviewer_sees_only_that(landing, project):
    landing.task("first", "echo uno > app.txt", "echo 1 > deps.lock", changelog("First."))
    landing.task("idle", "echo unrelated > idle.md")
    landing.task("second", "echo dos > app.txt", "echo 2 > deps.lock", changelog("Second."))
    landing.work()
    planned = landing.integrate("--dry-run")["members"]
    assert [each["conflicts"] for each in planned] == [[], [], ["app.txt", "deps.lock"]]
    assert "conflicts in app.txt, deps.lock" in project.loopd("integrate", "--dry-run").out
    assert (project.calls(), len(project.sql("SELECT * FROM runs"))) == ([], 3)

    # However the coder commits, the member gets one merge commit.
    resolve = f"{KEEP_BOTH}; echo 12 > deps.lock; git reset -q; git add -A; git commit -qm Mine"
    project.script(address=["true", resolve])
    project.configure(setup=["! grep -s '<<<' deps.lock"])
    run = landing.integrate()
    assert landing.agent_calls() == ["address", "address", "review"]
    assert landing.subjects() == [merge_of("first"), merge_of("idle"), merge_of("second")]
    assert project.git("rev-parse", "loopd/all^2") == project.git("rev-parse", "loopd/second")
    assert project.show("app.txt", "loopd/all") == "uno\ndos"
    assert statuses(run) == {"first": "merged", "idle": "merged", "second": "repaired"}
    for prompt in (project.prompt("address"), project.prompt("review")):
        assert "Do first." in prompt and "Do second." in prompt and "Do idle." not in prompt
    assert "Do not merge a lock file by hand: deps.lock" in project.prompt("address")
    diff = landing.review_diff(run)
    assert "-<<<<<<<" in diff and "idle.md" not in diff and "CHANGELOG" not in diff


def test_a_hidden_clash_is_bisected_and_repaired_before_later_members(landing, project):
    for name in "acdfg":
        landing.task(name)
    landing.task("b", RENAME)
    landing.task("e", CALL_OLD)
    landing.work()
    project.script(address=f'cp "$CONTROL/checked" "$CONTROL/before"; {FIX_CALL}')
    run = landing.integrate()
    checked = (project.control / "before").read_text().split()
    tip, again, base, *probes = checked
    assert (again, base) == (tip, run["base"])
    assert len(probes) == len(set(probes)) + 1 <= 4
    assert landing.agent_calls() == ["address", "review"]
    prompt = project.prompt("address")
    assert "undefined: old" in prompt and "Do e." in prompt and "Do b." in prompt
    assert "Do a." not in prompt and "Do f." not in prompt
    assert landing.subjects()[4:7] == [
        merge_of("e"),
        "Fix the checks that fail with e",
        merge_of("f"),
    ]
    assert [name for name, status in statuses(run).items() if status != "merged"] == ["e"]
    assert landing.review_diff(run).count("diff --git") == 1

    # A moved base costs a check. The repair and its approval are kept.
    project.commit({"later.txt": "x\n"})
    moved = landing.resume()
    assert (project.calls(), statuses(moved)) == (["gate"], statuses(run))
    assert (moved["base"], len(landing.subjects())) == (project.git("rev-parse", "main"), 8)
    landing.resume("--from", "review")
    assert landing.agent_calls() == ["review"]
    project.loopd("verify")


def test_a_hopeless_member_is_left_out_with_its_child_and_lands_once_it_is_fixed(landing, project):
    landing.task("a", RENAME, "echo uno > app.txt")
    landing.task("bad", CALL_OLD)
    landing.task("child", after="bad")
    landing.task("z", "echo dos > app.txt")
    runs = landing.work()
    project.configure(max_gate_fixes=1)
    project.script(address=[KEEP_BOTH, "echo useless > attempt.md"])
    run = landing.integrate()
    expected = {"a": "merged", "bad": "left_out", "child": "left_out", "z": "repaired"}
    assert (run["status"], statuses(run)) == ("done", expected)
    assert landing.agent_calls() == ["address", "address", "review"]  # z is resolved only once
    assert landing.subjects() == [merge_of("a"), merge_of("z")]
    assert not {"attempt.md", "mine.calls"} & set(project.files("loopd/all"))
    assert "also after 1 repair. It may clash with a" in member(run, "bad")["reason"]
    assert member(run, "bad")["next"] == f"loopd resume {runs['bad']['id']} --update"
    assert "builds on bad" in member(run, "child")["reason"]
    assert member(run, "bad")["next"] in Path(run["pr_description"]).read_text()

    landing.resume()
    assert project.calls() == []
    commit_on_branch(project, "loopd/bad", {"mine.calls": "new\n"})
    landing.resume(run="bad")
    fixed = landing.resume()
    assert statuses(fixed) == expected | {"bad": "merged", "child": "merged"}
    assert project.calls() == ["gate"]
    assert project.git("rev-parse", "loopd/all~2") == run["head"]


def test_what_a_coder_or_reviewer_cannot_settle_costs_only_that_member(landing, project):
    for name in ("a", "asks", "marks", "rejected"):
        landing.task(name, f"echo {name} > app.txt")
    landing.task("y", "echo y > README.md")
    landing.task("z", "echo z > README.md")
    landing.work()
    project.configure(max_gate_fixes=0, max_rounds=1)
    question = 'echo "Which one?" > "$LOOPD_RUN_DIR/question.md"; touch half-done'
    project.script(
        address=[question, "git commit -qam Marks", KEEP_BOTH, "echo yz > README.md"],
        review=[reject("It loses a."), approve()],
    )
    run = landing.integrate()
    reasons = {each["name"]: each["reason"] for each in run["members"]}
    assert "Which one?" in reasons["asks"] and "conflict marks" in reasons["marks"]
    assert "It loses a." in reasons["rejected"]
    assert landing.subjects() == list(map(merge_of, "ayz"))
    assert landing.agent_calls() == ["address"] * 4 + ["review"] * 2
    assert "half-done" not in project.files("loopd/all")
    assert [project.show(name, "loopd/all") for name in ("app.txt", "README.md")] == ["a", "yz"]


def test_a_red_base_is_repaired_at_the_tip_or_blocks(landing, project):
    for name in "abc":
        landing.task(name)
    landing.work()
    project.commit({"mine.calls": "missing\n"})
    project.configure(max_gate_fixes=1)
    run = landing.integrate(code=3)
    assert (run["reason"], set(statuses(run).values())) == ("gate_failed", {"merged"})
    assert "already red on the base" in run["detail"]
    assert len(set((project.control / "checked").read_text().split())) == 2
    project.script(address="rm mine.calls")
    run = landing.resume()
    assert (landing.agent_calls(), set(statuses(run).values())) == (
        ["address", "review"],
        {"merged"},
    )


def test_a_flaky_probe_blames_nobody(landing, project):
    landing.task("a")
    landing.task("b", RENAME)
    landing.task("c")
    landing.task("d", CALL_OLD)
    landing.work()
    project.script(gate=[GATE, GATE, GATE, "exit 1", GATE], address=FIX_CALL)
    run = landing.integrate()
    assert [name for name, status in statuses(run).items() if status != "merged"] == ["d"]


def test_members_that_may_not_land_are_named_and_with_none_the_run_blocks(landing, project):
    landing.task("blocked", "exit 1")
    landing.task("edited")
    landing.task("dirty")
    project.git("switch", "-qc", "mine")
    project.commit({"private.txt": "x\n"})
    project.git("switch", "-q", "main")
    landing.task("private", base_branch="mine")
    runs = landing.work(code=3)
    commit_on_branch(project, "loopd/edited", {"hand.txt": "x\n"})
    project.write({"hand.txt": "x\n"}, Path(runs["dirty"]["worktree"]))
    batch = runs["dirty"]["batch"]
    assert "different branches" in project.loopd("integrate", "--batch", batch, code=2).err
    run = landing.integrate("--batch", batch, "--onto", "main", code=3)
    assert (run["reason"], project.calls()) == ("nothing_merged", [])
    assert {each["name"]: each["reason"] for each in run["members"]} == {
        "blocked": "it is not done, but blocked (engine_failed)",
        "dirty": "it was changed by hand since, so its approval is out of date",
        "edited": "it was changed by hand since, so its approval is out of date",
        "private": "it builds on 1 commit that main lacks",
    }
    landing.resume(run="edited")
    assert statuses(landing.resume())["edited"] == "merged"
    assert "an integration itself" in project.loopd("integrate", "all", code=2).err
    assert "loopd integrate" in project.loopd("resume", "all", "--onto", "mine", code=2).err


def test_a_child_brings_its_parent_or_only_its_own_change(landing, project):
    landing.task("parent", "echo 1 > app.txt; git commit -qam One", "echo 2 > app.txt")
    landing.task("child", "echo 3 > app.txt", after="parent")
    landing.work()
    planned = landing.integrate("child", "--dry-run")["members"]
    assert [each["name"] for each in planned] == ["parent", "child"]
    squash_merge(project, "loopd/parent")
    run = landing.integrate("child", "parent")
    assert member(run, "parent")["reason"] == "main has it already"
    assert (landing.subjects(), landing.agent_calls()) == ([merge_of("child")], [])
    assert project.show("app.txt", "loopd/all") == "3"


def test_the_users_own_commits_stay_and_are_reviewed(landing, project):
    landing.task("a", "echo uno > app.txt")
    landing.task("b", "echo dos > app.txt")
    landing.work()
    project.script(address="exit 1")
    workspace = Path(landing.integrate(code=3)["worktree"])
    resolved = project.commit({"app.txt": "both\n"}, workspace)
    assert landing.resume()["head"] == resolved
    assert landing.agent_calls() == ["review"]

    mine = commit_on_branch(project, "loopd/all", {"mine.txt": "x\n"})
    project.commit({"later.txt": "x\n"})
    run = landing.resume()
    assert project.git("rev-parse", "loopd/all^") == mine
    assert landing.agent_calls() == ["review"]
    assert landing.review_diff(run).count("diff --git") == 1


def test_a_file_that_was_allowed_in_a_member_stays_allowed(landing, project):
    project.configure(max_file_size="1KB")
    landing.task("a", "echo uno > app.txt")
    landing.task("big", "echo dos > app.txt", "seq 2000 > big.csv")
    landing.work(code=3)
    landing.resume("--allow", "big.csv", run="big")
    project.script(address=KEEP_BOTH)
    assert statuses(landing.integrate())["big"] == "repaired"
    assert "big.csv" in project.files("loopd/all")
