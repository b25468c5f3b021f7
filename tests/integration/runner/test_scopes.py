"""A plan is carried out scope by scope."""

import codecs
import shlex
from pathlib import Path

import pytest

from support.plans import ONE_SHOT, RECURRING, THREE, WRITE_SCOPE, findings, queue, stage
from support.project import WAIT_FOR_RELEASE, approve, reject

SCOPE = ["implement", "gate", "review"]


def split(plan):
    """Return a script in which the coder proposes to split its scope into this plan."""
    return f'printf %s {shlex.quote(plan)} > "$LOOPD_RUN_DIR/split.md"'


def gates(project):
    """Return the commands that each gate step has run."""
    results = [entry["data"].get("result", {}) for entry in project.history()]
    return [
        [receipt["command"] for receipt in result["receipts"]]
        for result in results
        if result.get("kind") == "gate"
    ]


def test_each_scope_has_its_own_coder_gate_and_rounds_and_a_last_review_sees_it_all(project):
    project.with_docs()
    stage(project)
    save = 'cp "$LOOPD_RUN_DIR/changed-files.txt" "$CONTROL/files.$n"; '
    project.script(
        implement=f"{WRITE_SCOPE}; echo 'ALL SCOPES ARE DONE. AUTONOMY_DONE'",
        review=[save + verdict for verdict in (reject(), approve(), reject(), approve())],
        address="echo $n >> fixes.txt",
    )
    run = project.run("--max-rounds", "2", task=THREE)
    twice = [*SCOPE, "address", "gate", "review"]
    assert project.calls() == [*twice, *twice, *SCOPE, "review", "docs", "gate"]
    assert (run["scope"], run["scopes"], run["unchecked"]) == (3, 3, [])
    assert [(f["id"], f["status"]) for f in run["findings"]] == [("F1", "fixed"), ("F2", "fixed")]

    second = project.prompt("implement", 2)
    assert "The current scope: Scope 2: Part 2" in second and THREE.strip() in second
    assert "It is wrong" not in project.prompt("review", 3)
    assert (project.control / "files.5").read_text().split()[2::5] == ["scope-3.txt"]
    assert len((project.control / "files.6").read_text().splitlines()) == 4
    assert "This is the last review" in project.prompt("review", 6)

    checks = [f"test -f scope-{n}.txt" for n in (1, 2, 3)]
    *in_workspace, clean_check = (commands[1:] for commands in gates(project))
    assert in_workspace == [checks[:n] for n in (1, 1, 2, 2, 3)]
    assert clean_check == checks
    assert project.git("log", "-1", "--format=%s", "loopd/job") == "Part 3"
    assert "Scope 2, Part 2" in Path(run["pr_description"]).read_text()
    project.loopd("verify")


def test_a_later_scope_that_breaks_an_earlier_verification_is_caught_by_the_gate(project):
    stage(project)
    project.configure(max_gate_fixes=1)
    project.script(implement=[WRITE_SCOPE, f"{WRITE_SCOPE}; rm scope-1.txt", WRITE_SCOPE])
    run = project.run(task=THREE, code=3)
    assert (run["reason"], run["scope"]) == ("gate_failed", 2)
    assert "`test -f scope-1.txt`, the Verification of scope 1, failed" in run["detail"]
    assert "the Verification of scope 1" in project.prompt("address")
    assert project.calls().count("review") == 1
    assert "baseline_checked" not in project.events()
    for view in (("status",), ("status", "job")):
        assert "scope 2 of 3" in project.loopd(*view).out

    project.script(address="echo 1 > scope-1.txt")
    assert project.resume("--from", "git")["status"] == "done"
    assert project.calls().count("implement") == 3


@pytest.mark.parametrize("config", [{"gate": []}, {"phases": ["implement", "review"]}])
def test_verification_runs_without_a_configured_gate_and_prose_goes_to_the_reviewer(
    project, config
):
    stage(project)
    project.configure(max_gate_fixes=0, **config)
    run = project.run(task=queue(None, "exit 7"), code=3)
    assert gates(project) == [[], ["exit 7"], ["exit 7"]]  # a red gate gets a second try
    assert "Verification: Read it." in project.prompt("review")
    assert (run["reason"], run["unchecked"]) == ("gate_failed", ["gate"])


def test_the_last_review_can_ask_for_a_bounded_amount_of_work(project):
    stage(project)
    project.script(review=[approve(), reject("The parts do not meet.")], address="date +%N > x")
    run = project.run("--max-rounds", "2", task=queue("true"), code=3)
    assert project.calls() == [*SCOPE, "review", "address", "gate", "review"]
    assert run["reason"] == "round_limit"
    assert "now the whole plan" in project.loopd("status", "job").out
    project.script(review=approve())
    project.resume("--max-rounds", "3")
    assert gates(project)[-1][1:] == ["true"]


def test_a_plan_with_no_queue_is_one_scope(project):
    project.with_docs()
    run = project.run(task=ONE_SHOT)
    assert project.calls() == [*SCOPE, "docs", "gate"]
    assert run["scope"] is None


@pytest.mark.parametrize(("cap", "code"), [(3, 0), (2, 3)])
def test_a_recurring_scope_ends_when_the_reviewer_says_so_under_a_cap(project, cap, code):
    project.with_docs()
    stage(project)
    project.script(review=[approve(), approve(complete="yes"), approve(complete=True), approve()])
    run = project.run("--max-scopes", cap, task=RECURRING, code=code)
    assert "No module is left." in project.prompt("review")
    if code:
        assert (run["reason"], run["scopes"]) == ("scope_limit", None)
        assert project.resume(code=3)["reason"] == "scope_limit"
        run = project.loopd(*run["next"].split()[1:], "--json").json
    assert project.calls() == [*SCOPE * 3, "review", "docs", "gate"]
    assert run["scopes"] == 3


def test_a_recurring_scope_that_changes_nothing_is_stuck(project):
    project.script(implement=[WRITE_SCOPE, "true"])
    assert project.run(task=RECURRING, code=3)["reason"] == "stuck"
    assert project.calls().count("implement") == 3
    assert "escalation was tried" in project.resume("--model", "escalation=big", code=3)["detail"]
    assert project.calls().count("implement") == 5


def test_a_scope_may_need_no_change_but_a_whole_plan_may_not(project):
    project.script(implement="true")
    run = project.run(task=queue(None, None), code=3)
    assert (run["reason"], project.calls()) == ("no_change", SCOPE * 2)
    project.script(implement="echo two > app.txt")
    project.loopd(*run["next"].split()[1:])


def test_a_message_reaches_a_coder_when_a_plan_has_changed_nothing(project):
    project.script(implement="true", address="echo two > app.txt")
    assert project.run(task=queue(None), code=3)["reason"] == "no_change"
    project.resume("--message", "Look at app.txt.")
    assert "Look at app.txt." in project.prompt("address")


def test_a_split_is_reviewed_and_keeps_the_scopes_own_verification(project):
    stage(project)
    parts = queue("test -f scope-1.1.txt", None)
    project.script(
        implement=[
            split("Two halves."),
            f"echo begun > begun.txt; {split(parts)}",
            split(parts),
            f"{WRITE_SCOPE}; {split(parts)}",
        ],
        plan_review=[findings("The halves overlap."), approve()],
    )
    project.configure(max_rounds=4)
    run = project.run(task=queue("test -f begun.txt", "true"))
    assert project.calls()[:5] == ["implement", *["implement", "plan_review"] * 2]
    assert "this is not a plan" in project.prompt("implement", 2)
    assert "The halves overlap." in project.prompt("implement", 3)
    for first_part in (project.prompt("implement", 4), project.prompt("review")):
        assert "These parts come later:\n- Scope 1.2: Part 2" in first_part
    assert "The current scope: Scope 1.2" in project.prompt("implement", 5)
    assert "split.md" not in project.prompt("implement", 5)
    assert gates(project)[1][1:] == ["test -f scope-1.1.txt", "test -f begun.txt"]
    # Scope 2 may be split too, and was.
    assert run["scopes"] == 4


def test_a_split_that_is_rejected_costs_the_scope_no_round(project):
    project.with_docs()
    project.script(
        implement=[split(THREE), f"{split(THREE)}; echo two > app.txt"],
        plan_review=findings("It fits in one step."),
    )
    run = project.run("--max-rounds", "1", task=ONE_SHOT)
    assert project.calls() == ["implement", "plan_review", *SCOPE, "docs", "gate"]
    assert "Do the scope in one piece" in project.prompt("implement", 2)
    assert (run["round"], run["findings"]) == (1, [])


def test_a_run_planned_from_free_text_survives_a_kill_in_each_scope(project):
    project.with_docs()
    stage(project)
    project.script(implement=f'{WRITE_SCOPE}; {WAIT_FOR_RELEASE}; rm "$CONTROL/released"')
    process = project.run_until_waiting("--plan")
    for scope in (1, 2, 3):
        process.kill()
        process.wait()
        run = project.status()
        assert (run["status"], run["scope"], run["step_alive"]) == ("interrupted", scope, True)
        project.release()
        if scope < 3:
            process = project.wait_for_step(project.fork("resume", "job"))
    project.resume()
    assert project.calls() == ["plan", "plan_review", *SCOPE * 3, "review", "docs", "gate"]
    project.loopd("verify")


def test_a_fork_continues_in_the_scope_where_it_begins(project):
    project.with_docs()
    stage(project)
    project.run(task=THREE)
    seq = project.events().index("scope_completed") + 1
    before = len(project.calls())
    project.loopd("fork", "job", "--at", seq, "-n", "other", "-y")
    assert project.calls()[before:] == [*SCOPE * 2, "review", "docs", "gate"]


def test_an_invalid_plan_is_refused_with_its_line_before_any_agent_runs(project):
    project.write({"plan.md": THREE.replace("Scope 3", "Scope 4")})
    result = project.loopd("run", "-f", "plan.md", "-y", code=2)
    assert "line 17" in result.err and "### Scope 3" in result.err
    result = project.loopd("run", "-t", RECURRING, "--phases", "implement", "-y", code=2)
    assert "add `review`" in result.err
    assert not project.calls() and not project.home.exists()


def test_a_plan_in_any_encoding_and_style_gives_the_same_scopes(project):
    def scopes(data):
        (project.repo / "plan.md").write_bytes(data)
        found = project.loopd("run", "-f", "plan.md", "--dry-run", "--json").json["scopes"]
        return [(scope["title"], scope["commands"]) for scope in found]

    clean = queue("test $(echo é) = é", "echo {{TASK}} '[red]<script>'")
    odd = clean.replace("- ", "* ").replace("Goal:", "**Goal:**").replace("Queue", "QUEUE")
    odd = f"---\ntitle: x\n---\n{odd}\n```\n### Scope 3: An example\n```\n".replace("\n", "\r\n")
    expected = scopes(clean.encode())
    assert len(expected) == 2
    for data in (codecs.BOM_UTF8 + odd.encode(), odd.encode("utf-16"), odd.encode("cp1252")):
        assert scopes(data) == expected


def test_a_password_in_a_verification_reaches_the_shell_and_not_the_journal(project):
    stage(project, queue("echo db://me:hunter2hunter2@host > $HOME/seen"))
    project.run("--plan")
    assert "hunter2" in (project.root / "home/seen").read_text()
    assert not project.sql("SELECT 1 FROM journal WHERE data LIKE '%hunter2%'")

    (project.root / "home/seen").unlink()
    seq = project.events().index("plan_accepted")
    fork = project.loopd("fork", "job", "--at", seq, "-y", "--json").json
    assert "hunter2" in (project.root / "home/seen").read_text()
    assert "hunter2" in Path(fork["plan"]).read_text()


def test_a_work_items_entries_name_their_scope(project):
    project.write({"task.md": f"---\nstatus: TODO\n---\n{queue(None)}"})
    project.loopd("run", "-f", "task.md", "-y", "--preset", "work-item")
    text = (project.repo / "task.md").read_text()
    assert "`review` of scope 1 says" in text and "`review` of the whole plan says" in text
