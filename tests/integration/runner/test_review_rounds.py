"""What a reviewer is given, which verdicts count, and the limit on rounds."""

import pytest

from support.project import answer, approve, reject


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
def test_max_rounds_at_the_limit_and_beyond(project, rejections, status):
    project.script(review=[reject()] * rejections + [approve()], address="echo x >> app.txt")
    run = project.run("--max-rounds", "2", code=None)
    assert (run["status"], run["round"]) == (status, 2)


def test_a_round_limit_blocks_until_it_is_raised(project):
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
    assert project.calls() == [*calls, "address", "gate", "review", "docs", "gate"]


@pytest.mark.parametrize(("malformed", "status"), [(1, "done"), (2, "blocked")])
def test_verdict_retries_at_the_limit_and_beyond(project, malformed, status):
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


def test_a_rebuttal_alone_goes_to_the_reviewer(project):
    project.with_docs()
    project.script(
        review=[reject(), approve()],
        address="echo 'The task asks for exactly this.' "
        "> $LOOPD_RUN_DIR/response-round-$LOOPD_ROUND.md",
    )
    project.run()
    assert project.calls() == ["implement", "gate", "review", "address", "review", "docs", "gate"]
    assert "The task asks for exactly this." in project.prompt("review", 2)


def test_code_changed_after_approval_is_gated_and_reviewed_even_at_the_cap(project):
    project.script(docs="echo sneaky >> app.txt")
    project.run("--max-rounds", "1")
    assert project.calls() == ["implement", "gate", "review", "docs", "gate", "review", "gate"]


def test_moving_code_into_the_docs_is_no_docs_change(project):
    project.script(docs="git mv app.txt app.md")
    project.run()
    assert project.calls().count("review") == 2


def test_without_address_a_rejection_blocks_and_the_suggested_command_works(project):
    project.script(review=[reject(), approve()], address="echo x >> app.txt")
    run = project.run("--phases", "implement,gate,review", code=3)
    assert "address" not in project.calls()
    assert project.loopd(*run["next"].split()[1:], "--json").json["status"] == "done"


def test_a_new_finding_after_approvals_gets_its_rounds_anew(project):
    project.configure(phases=["implement", "review", "address"], max_rounds=2)
    rounds = [reject(), approve(), approve(), reject("Something new."), approve()]
    project.script(review=rounds, address="echo $n >> app.txt")
    project.run()
    project.resume("--from", "review")
    assert project.resume("--from", "review")["round"] == 5
