"""Copies of a prompt's examples, and findings about files that do not exist."""

import json

from loopd.runner.base import examples
from loopd.statemachine.kinds import NO_SUCH_FILE
from support.plans import findings
from support.project import answer

ECHO = 'cat "$CONTROL/prompt.review.$n" > "$LOOPD_RESULT_FILE"'


def test_a_copy_is_asked_for_again_and_an_invented_file_is_marked(project):
    project.commit({"old.txt": "old\n", "deleted.txt": "x\n", "sub/kept.txt": "kept\n"})
    real = ["old.txt", "b/new.txt", "deleted.txt", "kept.txt", "changes.diff", "CODE/sub"]
    named = findings(*({"file": file, "issue": "Wrong."} for file in ("invented.py", *real)))
    own = named.replace("CODE", "'\"$PWD\"'").replace(" > ", " >> ")
    project.configure(gate=[])
    project.script(
        implement="git mv old.txt new.txt; rm deleted.txt",
        review=[answer(examples.VERDICT), f"{ECHO}; {own}", ECHO],
        address='echo "F1: rebutted, because ..." > "$LOOPD_RUN_DIR/response-round-1.md"',
    )
    run = project.run(code=3)
    assert (run["reason"], run["round"]) == ("verdict_malformed", 1)
    assert "only copies the prompt" in run["detail"]
    assert "copies the prompt or its example" in project.prompt("review", 2)
    assert [each["file"] for each in run["findings"] if each["no_such_file"]] == ["invented.py"]
    marked = f"F1 invented.py {NO_SUCH_FILE}: Wrong."
    assert marked in project.prompt("address") and "be invented" in project.prompt("address")
    assert marked in project.loopd("status", "job").out
    assert "rebutted, because" not in project.prompt("review", 3)


def test_a_planner_that_copies_its_examples_asks_the_user_nothing(project):
    copies = [{"plan": "", "question": "..."}, {"plan": examples.PLAN}]
    project.script(plan=[answer(json.dumps(copy)) for copy in copies])
    run = project.run("--plan", "--max-rounds", "2", code=3)
    assert run["reason"] == "round_limit"
    assert "copied from the example" in run["findings"][0]["issue"]
