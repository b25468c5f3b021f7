"""The main loop, through the installed command: how a task becomes a branch, or blocks."""

from pathlib import Path

from support.project import approve, reject

RED_UNTIL_THREE = "grep -q -e one -e three app.txt || { echo 'expected three'; exit 1; }"


def transitions(project):
    return [entry["to"] for entry in project.history() if entry["from"] != entry["to"]]


def test_a_task_becomes_a_reviewed_branch(project):
    project.script(
        gate=RED_UNTIL_THREE,
        address=[
            "echo three > app.txt",
            "echo more > more.txt; echo '1. Added it.' > $LOOPD_RUN_DIR/response-round-1.md",
        ],
        review=[reject("more.txt is missing"), approve(nits=[{"issue": "Could be shorter."}])],
        docs="echo 'It counts.' >> README.md",
    )
    base = project.git("rev-parse", "main")
    run = project.run()

    assert " ".join(transitions(project)) == (
        "prepare implement gate address gate review address gate review docs gate "
        "clean_check git done"
    )
    assert run.items() >= {
        "status": "done", "round": 2, "reason": None, "next": None, "unchecked": [], "base": base,
        "head": project.git("rev-parse", "loopd/job"), "branch": "loopd/job",
        "repo": str(project.repo), "tokens": None, "cost_usd": None,
        "batch": None, "pr_url": None, "wake_at": None,
    }.items()  # fmt: skip
    assert "expected three" in project.prompt("address", 1)
    assert "passes on the base commit" in project.prompt("address", 1)
    assert "more.txt is missing" in project.prompt("address", 2)
    for expected in ("Make it two", "more.txt is missing", "1. Added it.", "passed on this code"):
        assert expected in project.prompt("review", 2)
    description = Path(run["pr_description"]).read_text()
    for part in (
        "Make it two",
        "`more.txt` (+1 -0)",
        "exit 0",
        "Looks right.",
        "Could be shorter.",
    ):
        assert part in description
    assert project.git("rev-parse", "HEAD") == base
    project.git("switch", "loopd/job")
    assert (project.repo / "app.txt").read_text() == "three\n"


def test_a_coder_that_changes_nothing_blocks(project):
    project.script(implement="echo 'All done, I promise.'")
    run = project.run(code=3)
    assert run["reason"] == "no_change"
    assert "All done, I promise." in run["detail"]
    assert project.calls() == ["implement"]


def test_a_question_blocks_and_its_answer_reaches_coder_and_reviewer(project):
    project.script(
        implement=[
            "echo half > half.txt; echo 'Which port?' > $LOOPD_RUN_DIR/question.md",
            "echo two > app.txt",
        ]
    )
    run = project.run(code=3)
    assert (run["reason"], run["detail"]) == ("needs_input", "Which port?")
    assert "--message" in run["next"]
    project.resume("--message", "Use 8080")
    for prompt in (project.prompt("implement", 2), project.prompt("review")):
        assert "Which port?" in prompt
        assert "Use 8080" in prompt
    assert project.show("half.txt") == "half"


def test_from_git_does_not_bypass_a_rejection_or_a_red_gate(project):
    project.script(review=reject())
    project.run("--max-rounds", "1", code=3)
    assert project.resume("--from", "git", code=3)["reason"] == "round_limit"
    project.script(review=approve(), gate="false")
    project.commit({"app.txt": "by hand\n"}, Path(project.status()["worktree"]))
    assert project.resume("--from", "git", code=3)["reason"] == "gate_failed"


def test_a_change_that_is_completely_undone_is_no_change(project):
    project.script(gate="grep one app.txt", address="echo one > app.txt")
    assert project.run(code=3)["reason"] == "no_change"
