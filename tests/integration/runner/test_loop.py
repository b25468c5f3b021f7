"""The loop, through the installed command: completion, verdicts and caps."""

from pathlib import Path

import pytest

from support.project import answer, approve, reject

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
        "prepare implement gate address gate review address gate review docs gate git done"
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
    for known in ("Make it two", "more.txt is missing", "1. Added it.", "passed on this code"):
        assert known in project.prompt("review", 2)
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


def test_the_reviewer_gets_the_diff_and_an_export_without_git_or_ignored_files(project):
    project.commit({".gitignore": ".env\n"})
    project.script(
        implement="echo two > app.txt; echo s > .env; "
        "echo 'app.txt export-ignore -diff' > .gitattributes",
        review=f'ls -A > $CONTROL/seen; cp "$LOOPD_RUN_DIR/changes.diff" $CONTROL; {approve()}',
    )
    project.run()
    assert set((project.control / "seen").read_text().split()) == {
        ".gitattributes",
        ".gitignore",
        "README.md",
        "app.txt",
    }
    assert "-one\n+two\n" in (project.control / "changes.diff").read_text()


@pytest.mark.parametrize(("rejections", "status"), [(1, "done"), (2, "blocked")])
def test_max_rounds_at_n_and_beyond(project, rejections, status):
    project.script(review=[reject()] * rejections + [approve()], address="echo x >> app.txt")
    run = project.run("--max-rounds", "2", code=None)
    assert (run["status"], run["round"]) == (status, 2)


def test_a_round_limit_holds_until_it_is_raised(project):
    project.with_docs()
    project.script(review=[reject(), approve()], address="echo x >> app.txt")
    run = project.run("--max-rounds", "1", code=3)
    assert (run["reason"], run["phase"]) == ("round_limit", "review")
    assert run["detail"] == "1 blocking finding remains after 1 round"
    assert project.events()[-1] == "round_limit_hit"

    calls = project.calls()
    assert project.resume(code=3)["reason"] == "round_limit"
    assert project.calls() == calls
    project.loopd(*run["next"].split()[1:])
    assert project.calls() == [*calls, "address", "gate", "review", "docs"]


@pytest.mark.parametrize(("needed", "status"), [(2, "done"), (3, "blocked")])
def test_max_gate_fixes_at_n_and_beyond(project, needed, status):
    project.configure(max_gate_fixes=2)
    project.script(gate=f"[ $(wc -l < app.txt) -gt {needed} ]", address="echo x >> app.txt")
    run = project.run(code=None)
    assert (run["status"], project.calls().count("address")) == (status, 2)
    if status == "blocked":
        assert run["reason"] == "gate_failed"
        assert "already red on the base commit" in run["detail"]
        assert "review" not in project.calls()
        assert project.resume()["status"] == "done"


@pytest.mark.parametrize(("malformed", "status"), [(1, "done"), (2, "blocked")])
def test_verdict_retries_at_n_and_beyond(project, malformed, status):
    project.script(review=[answer("This cannot be approved.")] * malformed + [approve()])
    run = project.run(code=None)
    assert (run["status"], project.events().count("verdict_malformed")) == (status, malformed)
    assert "not exactly one JSON object" in project.prompt("review", 2)
    if status == "blocked":
        assert (run["reason"], run["round"]) == ("verdict_malformed", 0)
        assert project.resume()["round"] == 1


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo APPROVED", "verdict_malformed"),
        (f"{approve()}; exit 1", "engine_failed"),
        (f"{approve()}; kill -9 $$", "engine_failed"),
        ('mkfifo "$LOOPD_RESULT_FILE"', "verdict_malformed"),
    ],
    ids=["silent", "error", "killed", "pipe"],
)
def test_a_reviewer_that_gives_no_verdict_never_approves(project, script, reason):
    project.script(review=script)
    assert project.run(code=3)["reason"] == reason


def test_a_verdict_from_an_earlier_attempt_does_not_count(project):
    project.script(review=[f"{approve()}; kill -9 $$", "true"])
    assert project.run(code=3)["reason"] == "verdict_malformed"


def test_a_coder_that_changes_nothing_blocks(project):
    project.script(implement="echo 'All done, I promise.'")
    run = project.run(code=3)
    assert run["reason"] == "no_change"
    assert "All done, I promise." in run["detail"]
    assert project.calls() == ["implement"]


def test_a_rebuttal_alone_goes_to_the_reviewer(project):
    project.with_docs()
    project.script(
        review=[reject(), approve()],
        address="echo 'The task asks for exactly this.' "
        "> $LOOPD_RUN_DIR/response-round-$LOOPD_ROUND.md",
    )
    project.run()
    assert project.calls() == ["implement", "gate", "review", "address", "review", "docs"]
    assert "The task asks for exactly this." in project.prompt("review", 2)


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


def test_code_changed_after_approval_is_gated_and_reviewed_even_at_the_cap(project):
    project.script(docs="echo sneaky >> app.txt")
    project.run("--max-rounds", "1")
    assert project.calls() == ["implement", "gate", "review", "docs", "gate", "review"]


def test_moving_code_into_the_docs_is_no_docs_change(project):
    project.script(docs="git mv app.txt app.md")
    project.run()
    assert project.calls().count("review") == 2


def test_from_git_does_not_slip_past_a_rejection_or_a_red_gate(project):
    project.script(review=reject())
    project.run("--max-rounds", "1", code=3)
    assert project.resume("--from", "git", code=3)["reason"] == "round_limit"
    project.script(review=approve(), gate="false")
    project.commit({"app.txt": "by hand\n"}, Path(project.status()["worktree"]))
    assert project.resume("--from", "git", code=3)["reason"] == "gate_failed"


def test_the_frozen_gate_runs_and_weakened_tests_are_pointed_out(project):
    tests = "def test_a():\n    pass\ndef test_b():\n    pass\n"
    project.commit({"tests/test_x.py": tests, "tests/test_y.py": "def test_c():\n    pass\n"})
    project.script(
        implement="echo 'gate = []' > loopd.toml; rm tests/test_y.py; "
        r"printf '@pytest.mark.skip\ndef test_a():\n    pass\n' > tests/test_x.py"
    )
    run = project.run()
    assert "gate" in project.calls()
    for text in (project.prompt("review"), Path(run["pr_description"]).read_text()):
        assert "tests/test_y.py: the test file is deleted" in text
        assert "the test test_b is deleted" in text
        assert "@pytest.mark.skip" in text
        assert "loopd.toml: this file configures the checks" in text


@pytest.mark.parametrize("way_out", ["undo", "allow"])
def test_a_protected_path_blocks_before_any_gate(project, way_out):
    project.commit({"Makefile": "test:\n\tfalse\n"})
    project.configure(protect=["Makefile"])
    project.script(
        implement="echo two > app.txt; echo 'test:' > Makefile; git commit -qam mine",
        address="git checkout main -- Makefile",
    )
    run = project.run(code=3)
    assert (run["reason"], project.calls()) == ("protected_path", ["implement"])
    if way_out == "allow":
        project.resume("--allow", "Makefile")
        assert project.show("Makefile") == "test:"
    else:
        project.resume()
        assert "Protected files were changed" in project.prompt("address")
        assert "false" in project.show("Makefile")


def test_what_a_gate_leaves_or_commits_reaches_no_commit(project):
    project.script(
        gate="echo junk > cache.bin; echo formatted > README.md; "
        "git commit -qam gate; echo x > app.txt",
        docs="echo new > NEWS.md",
    )
    run = project.run()
    assert project.files() == ["NEWS.md", "README.md", "app.txt"]
    assert (project.show("README.md"), project.show("app.txt")) == ("# App", "two")
    assert "It rewrote README.md, app.txt" in Path(run["pr_description"]).read_text()


def test_setup_and_copies_serve_the_run_and_are_never_committed(project):
    project.write({".env": "A=1\n", "conf/local.ini": "x\n"})
    project.configure(
        copy=[".env", "conf/*.ini"],
        setup=["mkdir 'dep s' && touch 'dep s/a'", ["sh", "-c", "echo lock >> README.md"]],
    )
    project.script(
        implement="echo two > app.txt; touch 'dep s/a'; mkdir __pycache__; "
        "touch __pycache__/a.pyc; git add -A; git commit -qm mine",
        gate="test -f .env && test -f conf/local.ini && test -f 'dep s/a'",
    )
    project.run()
    assert project.git("diff", "--name-only", "main", "loopd/job") == "app.txt"


def test_a_failed_setup_blocks_and_a_new_config_mends_it(project):
    project.configure(setup=["echo 'no such package'; exit 7"])
    run = project.run(code=3)
    assert run["reason"] == "setup_failed"
    assert "exit code 7" in run["detail"]
    assert "no such package" in run["detail"]
    project.configure(setup=["true"])
    assert project.resume(code=3)["reason"] == "setup_failed"
    assert project.resume("--config", "loopd.toml")["status"] == "done"


def test_setup_added_by_a_new_config_runs_in_the_same_worktree(project):
    project.configure(max_gate_fixes=0)
    project.script(gate="test -f installed")
    project.run(code=3)
    project.configure(setup=["touch installed"])
    project.resume("--config", "loopd.toml")
    assert project.calls().count("implement") == 1
    assert "installed" not in project.files()


def test_custom_phases_of_each_kind(project):
    project.write(
        {".loop/prompts/security.md": "Look for holes.", ".loop/prompts/tidy.md": "Tidy."}
    )
    project.configure(
        phases=["implement", "tidy", "lint", "gate", "review", "security", "address", "git"],
        phase={
            "security": {"kind": "review"},
            "tidy": {"kind": "agent"},
            "lint": {"kind": "gate", "commands": [str(project.agent_script)]},
        },
    )
    project.script(security=[reject("a hole"), approve()], address="echo safe >> app.txt")
    assert project.run()["round"] == 2
    checks = ["lint", "gate", "review", "security"]
    assert project.calls() == ["implement", "tidy", *checks, "address", *checks]
    assert "a hole" in project.prompt("address")
    assert "Make it two" in project.prompt("security")


def test_a_run_without_checks_says_so_in_every_view(project):
    project.configure(gate=[])
    run = project.run("--phases", "implement,gate")
    assert (run["unchecked"], project.calls()) == (["gate", "review"], ["implement"])
    assert "no gate and no review" in project.loopd("status", "job").out
    assert "unchecked: gate, review" in project.loopd("status").out
    assert Path(run["pr_description"]).read_text().count("Unchecked") == 2


def test_without_address_a_rejection_blocks_and_still_has_a_way_on(project):
    project.script(review=[reject(), approve()], address="echo x >> app.txt")
    run = project.run("--phases", "implement,gate,review", code=3)
    assert "address" not in project.calls()
    assert project.loopd(*run["next"].split()[1:], "--json").json["status"] == "done"


def test_a_done_run_stays_done_unless_there_is_more_to_do(project):
    project.run()
    before = project.history()
    assert project.resume()["status"] == "done"
    assert project.history() == before
    project.script(address="echo three > app.txt")
    project.resume("--message", "Make it three")
    assert project.calls()[-3:] == ["address", "gate", "review"]
    assert project.show("app.txt") == "three"
    project.resume("--message", "Make it four")  # which the coder ignores
    assert "Make it four" in project.prompt("review", 3)


def test_a_usage_limit_is_a_wait_that_spends_no_attempt(project):
    project.with_docs()
    project.configure(retries=0)
    limit = answer('{"retry_at": "2099-01-01T02:00:00+02:00"}') + "; exit 75"
    soon = answer('{"retry_at": 1}') + "; exit 75"
    project.script(implement=[limit, "echo two > app.txt"], review=[soon, approve()])
    run = project.run("--no-wait", code=4)
    assert (run["status"], run["reason"]) == ("waiting", "usage_limit")
    assert run["wake_at"].startswith("2099-01-01T00:00:00")
    project.resume("--no-wait", code=4)
    assert project.calls() == ["implement"]
    assert project.resume("--now")["status"] == "done"
    assert project.calls() == ["implement", "implement", "gate", "review", "review", "docs"]
    assert "step_failed" not in project.events()


def test_a_time_budget_ends_the_agent_and_holds_across_resumes(project):
    project.script(implement=["touch half; sleep 300", "echo two > app.txt"])
    run = project.run("--budget-time", "100ms", code=3)
    assert run["reason"] == "budget"
    project.resume(code=3)
    assert project.calls() == ["implement"]
    project.loopd(*run["next"].split()[1:])
    assert "half" in project.files()


def test_a_change_that_is_undone_whole_is_no_change(project):
    project.script(gate="grep one app.txt", address="echo one > app.txt")
    assert project.run(code=3)["reason"] == "no_change"


def test_a_new_config_can_add_and_drop_phases(project):
    project.configure(phases=["implement", "gate"])
    project.script(gate="false")
    project.run(code=3)
    project.configure(phases=["implement", "review", "docs"])
    assert project.resume("--config", "loopd.toml")["unchecked"] == ["gate"]
    assert project.calls()[-2:] == ["review", "docs"]
    project.configure(phases=["implement", "gate", "review", "docs"])
    assert project.resume("--config", "loopd.toml", code=3)["reason"] == "gate_failed"
