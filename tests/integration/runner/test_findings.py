"""Findings keep their ids, each gets a status, and a run that makes no progress is blocked."""

from pathlib import Path

import pytest

from support.plans import findings
from support.project import approve, reject

CHANGE = "echo $n >> app.txt"


def respond(text):
    return f"{CHANGE}; printf '{text}' > \"$LOOPD_RUN_DIR/response-round-$LOOPD_ROUND.md\""


def statuses(run):
    return {finding["id"]: finding["status"] for finding in run["findings"]}


def test_a_finding_keeps_its_id_and_ends_fixed_rebutted_or_open(project):
    leak = {"file": "app.txt", "line": 3, "issue": "The file is left open when parsing raises."}
    project.script(
        review=[
            findings("No test.", "Too slow.", leak, "A race."),
            findings(
                {"id": "F99", "issue": "New."},
                leak | {"line": 9, "issue": "the file is left open, when parsing raises"},
                {"id": "f4", "issue": "The lock is still taken too late."},
            ),
        ],
        address=respond("**F1**: fixed.\\n- F2 - Rebutted: it is fixed in size.\\nF3: fixed."),
    )
    run = project.run("--max-rounds", "2", code=3)
    assert statuses(run) == {
        "F1": "fixed",
        "F2": "rebutted",
        "F3": "open",
        "F4": "open",
        "F5": "open",
    }
    assert "- F3 app.txt:3: The file is left open" in project.prompt("address")
    assert "F4: The lock is still taken" in project.loopd("status", "job").out

    project.script(review=approve(), address="true")
    run = project.resume("--max-rounds", "3")
    assert (
        statuses(run)["F5"] == "rebutted"
    )  # the code is the same, and the reviewer has dropped it
    assert "F2: Too slow. (rebutted)" in Path(run["pr_description"]).read_text()


def test_a_finding_that_keeps_returning_blocks_with_both_sides_until_the_user_decides(project):
    project.script(review=reject("Use a lock."), address=respond("F1: rebutted, one thread only."))
    run = project.run("--max-rounds", "9", code=3)
    assert (run["reason"], run["round"]) == ("stuck", 3)
    assert "The reviewer: F1 app.txt:1: Use a lock." in run["detail"]
    assert "The coder: rebutted, one thread only." in run["detail"]

    assert project.resume("--message", "No lock.", code=3)["round"] == 6
    assert "No lock." in project.prompt("address", 3) and "No lock." in project.prompt("review", 6)


@pytest.mark.parametrize(
    ("counts", "config", "stuck"),
    [
        ([2, 3, 2, 2], {}, True),
        ([2, 3, 2, 1], {}, False),
        ([1, 1, 1, 1], {"stuck_rounds": 0}, False),
    ],
)
def test_findings_whose_number_stops_falling_block_the_run(project, counts, config, stuck):
    rounds = [findings(*(f"fault{r}x{n}" for n in range(count))) for r, count in enumerate(counts)]
    project.configure(max_rounds=9, gate=[], **config)
    project.script(review=[*rounds, approve()], address=CHANGE)
    run = project.run(code=3 if stuck else 0)
    assert run["round"] == (4 if stuck else 5)
    if stuck:
        assert "not falling (2, 3, 2, 2)" in run["detail"]


def test_built_in_specialists_all_approve_one_tree_and_share_one_address(project):
    reviews = ["review", "security", "api-compat", "test-quality"]
    project.configure(
        phases=["implement", *reviews, "address"], phase={"security": {"kind": "review"}}
    )
    with_reused_id = {"id": "F1", "issue": "No test."}
    project.script(
        security=[findings("Injection."), approve()],
        address=CHANGE,
        **{"api-compat": approve(), "test-quality": [findings(with_reused_id), approve()]},
    )
    run = project.run()
    assert "To uphold" not in project.prompt("test-quality")
    assert project.calls() == ["implement", *reviews, "address", *reviews]
    assert "F1: Injection." in project.prompt("address")
    assert "F2: No test." in project.prompt("address")
    assert "for API compatibility alone" in project.prompt("api-compat")
    assert "Injection." not in project.prompt("test-quality", 2)
    assert [(f["phase"], f["status"]) for f in run["findings"]] == [
        ("security", "fixed"),
        ("test-quality", "fixed"),
    ]
