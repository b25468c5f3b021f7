"""`run --plan` and `loopd plan`: a planner proposes, and a reviewer and the user judge."""

import json
import os
import pty
from pathlib import Path

from crash.helpers import complete
from loopd.runner.phases import save_result
from support.plans import THREE, findings, queue, stage
from support.project import answer, approve, wait_until

FRONT_MATTER = "---\npriority: 2\n---\n"


def test_format_errors_and_findings_go_back_to_the_planner(project):
    stage(project)
    project.script(
        plan=[
            answer(THREE.replace("- Goal: Build part 2.\n", "")),
            answer(f"```markdown\n{queue('true')}```"),
            answer(json.dumps({"plan": THREE, "response": "F2: fixed, in three scopes."})),
        ],
        plan_review=[findings("One scope is too much."), approve()],
    )
    run = project.run("--plan")
    assert project.calls()[:6] == [
        "plan",
        "plan",
        "plan_review",
        "plan",
        "plan_review",
        "implement",
    ]
    assert "F1 plan.md:12: this scope has no Goal" in project.prompt("plan", 2)
    assert "F2: One scope is too much." in project.prompt("plan", 3)
    assert "fixed, in three scopes" in project.prompt("plan_review", 2)
    coder = project.prompt("implement")
    assert "Make it two" in coder and THREE in coder
    assert (run["scopes"], Path(run["plan"]).read_text()) == (3, THREE)


def test_planning_is_bounded_and_the_user_can_settle_it_by_editing_the_plan(project):
    stage(project)
    project.script(plan_review=findings("No."))
    run = project.run("--plan", "--max-rounds", "2", code=3)
    assert (run["reason"], run["phase"]) == ("round_limit", "plan_review")
    assert project.resume("--message", "Hurry.", code=3)["reason"] == "round_limit"
    assert "no accepted plan" in project.loopd("resume", "job", "--from", "gate", code=2).err
    assert project.calls() == ["plan", "plan_review"] * 2

    Path(run["plan"]).write_text(THREE.replace("Scope 2", "Scope 5"))
    blocked = project.resume(code=3)
    assert blocked["reason"] == "plan_invalid" and "line 12" in blocked["detail"]
    Path(run["plan"]).write_text(queue("true"))
    assert project.resume()["scopes"] == 1
    [accepted] = [entry for entry in project.history() if entry["event"] == "plan_accepted"]
    assert accepted["data"]["edited"] and "@" in accepted["actor"]


def test_the_planner_has_the_coders_engine_and_cannot_write(project, sandbox):
    stage(project)
    other = {"command": ["/bin/sh", "-c", approve()]}
    project.configure(
        adapters=project.config["adapters"] | {"other": other},
        engines={"default": "other", "coder": "scripted"},
    )
    writes = f"echo x > app.txt; echo x > {project.repo}/app.txt; echo $LOOPD_ROLE > $CONTROL/role"
    project.script(plan=f"{writes}; {answer(queue('grep -q one app.txt'))}")
    project.run("--plan")
    assert project.calls()[:2] == ["plan", "implement"]
    assert (project.control / "role").read_text() == "planner\n"
    assert (project.repo / "app.txt").read_text() == "one\n"


def test_a_planner_that_writes_without_a_sandbox_has_its_plan_rejected(project):
    project.configure(sandbox={"reviewer": "off"})
    project.script(plan=f"echo x > app.txt; {answer(THREE)}")
    project.write({"task.md": "Do it."})
    assert project.loopd("plan", "task.md", "--json", code=3).json["reason"] == "reviewer_wrote"
    assert (project.repo / "task.md").read_text() == "Do it."


def test_a_planners_question_is_shown_and_its_answer_reaches_everyone(project):
    stage(project)
    project.script(plan=[answer('{"plan": "", "question": "Which API?"}'), answer(queue("true"))])
    assert project.run("--plan", code=3)["reason"] == "needs_input"
    assert "Which API?" in project.loopd("status").out
    project.resume("--message", "The second.")
    for phase, number in (("plan", 2), ("plan_review", 1), ("implement", 1), ("review", 2)):
        assert "The user answered: The second." in project.prompt(phase, number)


def test_plan_replaces_the_file_keeps_every_backup_and_makes_no_branch(project):
    stage(project)
    project.configure(gate=None, setup=["exit 1"])
    original = f"{FRONT_MATTER}Build the parts.\n".replace("\n", "\r\n").encode("utf-16")
    task = project.repo / "task.md"
    task.write_bytes(original)
    task.chmod(0o640)
    run = project.loopd("plan", "task.md", "--json").json
    assert (run["status"], run["branch"], run["plan"]) == ("done", None, str(task))
    assert (task.read_text(), task.stat().st_mode & 0o777) == (FRONT_MATTER + THREE, 0o640)
    assert project.calls() == ["plan", "plan_review"]

    project.script(plan=answer(queue("true")))
    project.loopd("resume", run["id"], "--message", "One scope.")
    assert THREE in project.prompt("plan", 2)
    assert task.read_text() == FRONT_MATTER + queue("true")
    assert (project.repo / "task.md.bak").read_bytes() == original
    assert (project.repo / "task.md.2.bak").read_text() == FRONT_MATTER + THREE
    assert project.git("branch", "--format=%(refname:short)") == "main"
    assert "\n" not in project.git("worktree", "list")
    project.loopd("verify")


def test_on_a_terminal_the_user_sees_the_plan_and_can_edit_it(project):
    stage(project)
    project.write({"task.md": "Build the parts."})
    project.env["EDITOR"] = "sed -i -e 's/Scope 9/Scope 3/; t; s/Scope 3: Part 3/Scope 9: Mine/'"
    keyboard, terminal = pty.openpty()
    process = project.spawn("plan", "task.md", stdin=terminal)
    dialogue = [
        ("[A]ccept this plan", "e"),
        ("[E]dit or", "a"),
        ("[E]dit or", "e"),
        ("[A]ccept", ""),
    ]
    for asked, (question, typed) in enumerate(dialogue, start=1):
        wait_until(lambda asked=asked: process.log.read_text().count("[p]ause? ") >= asked)
        assert question in process.log.read_text().splitlines()[-1]
        assert (project.repo / "task.md").read_text() == "Build the parts."
        os.write(keyboard, f"{typed}\n".encode())
    assert process.wait() == 0
    os.close(keyboard)
    os.close(terminal)
    assert "- Goal: Build part 2." in process.log.read_text()
    assert (project.repo / "task.md").read_text() == THREE.replace("3: Part 3", "3: Mine")


def test_a_proposal_in_the_wrong_format_never_reaches_the_reviewer(project):
    project.script(plan=answer("Just do it."), plan_review=findings("Asked."))
    run = project.run("--plan", "--max-rounds", "1", code=3)
    project.write({"app.txt": "by hand\n"}, Path(run["worktree"]))
    assert project.resume("--from", "plan_review", code=3)["reason"] == "round_limit"
    assert project.calls() == ["plan"]


def test_a_message_that_comes_with_an_edit_has_the_edited_plan_revised(project):
    stage(project)
    project.script(plan_review=[findings("No."), approve()])
    project.write({"task.md": "Do it."})
    run = project.loopd("plan", "task.md", "-n", "job", "--max-rounds", "1", "--json", code=3).json
    Path(run["plan"]).write_text(queue("echo mine"))
    assert "makes a plan" in project.loopd("resume", "job", "--comment", ".", "More", code=2).err
    project.resume("--message", "Add two more.")
    assert "echo mine" in project.prompt("plan", 2) and "Add two more." in project.prompt("plan", 2)
    assert (project.repo / "task.md").read_text() == THREE


def test_a_planners_odd_characters_are_not_taken_for_the_users_edit(project):
    odd = json.dumps({"plan": f" \ufeff{THREE}\rThe end."})
    project.script(plan=answer(odd), plan_review=findings("No."))
    assert project.run("--plan", "--max-rounds", "1", code=3)["phase"] == "plan_review"
    assert project.calls() == ["plan", "plan_review"]


def test_a_password_that_the_user_has_corrected_wins_over_the_planners(project):
    plan = queue("echo db://me:placeholder@host > $HOME/seen; false")
    project.script(plan=answer(plan), plan_review=findings("No."))
    project.configure(max_gate_fixes=0)
    run = project.run("--plan", "--max-rounds", "1", code=3)
    Path(run["plan"]).write_text(plan.replace("placeholder", "hunter2hunter2"))
    project.resume(code=3)
    assert "hunter2" in (project.root / "home/seen").read_text()


def test_a_wrong_verification_can_be_corrected_and_the_work_is_kept(project):
    stage(project, queue("true", "false"))
    project.configure(gate=[], max_gate_fixes=0, phases=["implement", "address"])
    run = project.run("--plan", code=3)
    assert "--from plan" in run["detail"]
    project.resume("--from", "plan", code=3)
    assert "Done so far:\n- Scope 1: Part 1" in project.prompt("plan", 2)

    Path(run["plan"]).write_text(queue("test -f scope-2.txt"))
    project.script(implement="echo two > app.txt")
    assert project.resume("--from", "plan")["scopes"] == 1
    assert project.calls().count("plan") == 2


def crash_while_saving_the_result():
    save_result.conclude = lambda *_: os._exit(9)


def test_a_message_after_a_crash_in_the_last_step_has_the_plan_revised(project):
    stage(project)
    project.write({"task.md": "Do it."})
    assert complete(project, ("plan", "task.md", "-n", "job"), crash_while_saving_the_result) == 9
    project.resume("--message", "Once more.")
    assert "Once more." in project.prompt("plan", 2)
