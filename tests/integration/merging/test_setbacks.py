"""Merges that go wrong: work that a resolution loses, and stops in the middle of a repair."""

from support.branches import commit_on_branch
from support.integration import KEEP_BOTH, member, merge_of, statuses
from support.project import WAIT_FOR_RELEASE, approve, reject

KEEP_OURS = "git checkout -q HEAD app.txt"
FIX_CALL = "echo new > mine.calls"


def clash(landing):
    landing.task("a", "echo new > lib.defines")
    landing.task("b", "echo old > mine.calls")
    landing.work()


def test_a_resolution_that_keeps_the_approved_files_is_reviewed_too(project):
    project.run()
    project.commit({"app.txt": "uno\n"})
    project.script(address=KEEP_OURS)
    project.resume("--update")
    assert [phase for phase in project.calls() if phase != "gate"][-2:] == ["address", "review"]
    assert "had no marks" in project.prompt("review", 2)


def test_a_coder_that_aborts_the_merge_is_told_to_bring_it_back(project):
    project.configure(phases=["implement", "address"])
    project.run()
    project.commit({"app.txt": "uno\n", "upstream.txt": "x\n"})
    restore = """eval "$(grep -o 'git read-tree[^`]*' "$CONTROL/prompt.address.2")" """
    project.script(address=["git merge --abort", f"{restore}; {KEEP_BOTH}"])
    project.resume("--update")
    assert "upstream.txt" in project.files()
    assert project.show("app.txt") == "two\nuno"


def test_an_approved_correction_is_not_cut_from_its_resolution(landing, project):
    landing.task("a", "echo uno > app.txt")
    landing.task("b", "touch ugly")
    landing.task("c", "echo dos > app.txt")
    landing.work()
    project.script(
        address=["echo bad > app.txt", "echo good > app.txt"], review=[reject(), approve()]
    )
    landing.integrate()
    project.configure(gate=["test ! -e ugly"])
    project.script(address="rm ugly", review=approve())
    landing.resume("--config", "loopd.toml")
    assert project.show("app.txt", "loopd/all") == "good"


def test_a_member_that_came_along_with_another_stays_when_that_is_left_out(landing, project):
    landing.task("a")
    runs = landing.work()
    seq = str(len(project.history("a")))
    project.loopd("fork", "a", "--at", seq, "-n", "more", "-y")
    commit_on_branch(project, "loopd/more", {"mine.calls": "missing\n"})
    landing.resume(run="more")
    project.configure(max_gate_fixes=0)
    run = landing.integrate("more", "a")
    assert statuses(run) == {"more": "left_out", "a": "merged"}
    assert f"{runs['a']['id']}.txt" in project.files("loopd/all")


def test_a_repair_cannot_take_its_member_off_the_branch(landing, project):
    clash(landing)
    project.configure(max_gate_fixes=1)
    project.script(address=f"git reset -q --hard {project.git('rev-parse', 'loopd/a')}")
    run = landing.integrate()
    assert "The merge of loopd/b was undone" in member(run, "b")["reason"]
    assert landing.subjects() == [merge_of("a")]

    repair = f"{FIX_CALL}; git commit -qa --amend -m Mine"
    project.script(address=["true", repair])  # the first call only hears the message
    landing.resume("--message", "Try again")
    assert landing.subjects() == [merge_of("a"), merge_of("b"), "Fix the checks that fail with b"]


def test_a_repair_ends_with_the_gate_that_asked_for_it(landing, project):
    clash(landing)
    project.script(address="exit 1")
    landing.integrate(code=3)
    project.script(address="true")
    project.configure(phases=["implement", "review", "address"])
    assert landing.resume("--config", "loopd.toml")["unchecked"] == ["gate"]


def test_a_resolution_that_kept_our_side_is_not_used_again_on_another(landing, project):
    landing.task("a", "echo uno > app.txt")
    landing.task("b", "echo dos > app.txt")
    landing.work()
    project.script(address=KEEP_OURS)
    landing.integrate()
    commit_on_branch(project, "loopd/a", {"app.txt": "tres\n"})
    landing.resume(run="a")
    landing.resume()
    assert landing.agent_calls() == ["address", "review"]


def test_a_deleted_parent_or_a_revert_by_hand_leaves_a_member_out(landing, project):
    for name in ("a", "deleted", "reverted"):
        landing.task(name)
    landing.task("child", after=["a", "deleted"])
    landing.work()
    project.git("branch", "-D", "loopd/deleted")
    run = landing.integrate()
    assert "that main lacks" in member(run, "child")["reason"]
    project.git("revert", "-m1", "--no-edit", "HEAD", cwd=run["worktree"])
    expected = {"a": "merged", "child": "left_out", "reverted": "left_out"}
    assert statuses(landing.resume()) == expected
    assert statuses(landing.resume("--message", "Try again")) == expected


def test_a_file_that_git_has_moved_aside_for_a_folder_is_not_committed_so(project):
    project.configure(phases=["implement", "address"])
    project.script(implement="echo x > notes", address=["true", "mv notes~* notes/old"])
    project.run()
    project.commit({"notes/new": "x\n"})
    project.resume("--update")
    assert [name for name in project.files() if "notes" in name] == ["notes/new", "notes/old"]


def test_a_repair_that_continues_after_a_stop_still_has_the_checks_output(landing, project):
    clash(landing)
    project.script(address=[WAIT_FOR_RELEASE, "exit 1", FIX_CALL])
    process = project.wait_for_step(project.fork("integrate", "-n", "all", "-y"))
    project.loopd("pause", "all", "--now")
    process.wait()
    project.loopd("resume", "all", code=3)
    project.loopd("resume", "all")
    assert all("undefined: old" in project.prompt("address", number) for number in (2, 3))


def test_from_does_not_skip_the_coder_of_an_open_conflict(project):
    project.configure(max_gate_fixes=0)
    project.run()
    project.commit({"app.txt": "uno\n"})
    project.script(address=["git commit -qam Marks", KEEP_BOTH])
    project.resume("--update", code=3)
    project.resume("--from", "review")
    assert project.show("app.txt") == "two\nuno"


def test_a_waived_resolution_is_not_reviewed_again_on_a_new_base(landing, project):
    landing.task("a", "echo uno > app.txt")
    landing.task("b", "echo dos > app.txt")
    landing.work()
    project.script(address=[KEEP_BOTH, "exit 1"], review=reject())
    landing.integrate(code=3)
    landing.resume("--waive", "F1")
    project.commit({"later.txt": "x\n"})
    landing.resume()
    assert landing.agent_calls() == []


def test_the_escalation_is_tried_before_a_member_is_left_out(landing, project):
    clash(landing)
    project.configure(max_gate_fixes=1)
    project.script(address=["true", FIX_CALL])
    run = landing.integrate("--model", "escalation=large")
    assert statuses(run) == {"a": "merged", "b": "repaired"}
    assert run["escalation"]["engines"] == ["scripted/large"]
