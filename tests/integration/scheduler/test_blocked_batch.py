"""`loopd resume --batch`, with and without `--blocked`."""

from support.project import approve, reject


def test_blocked_runs_are_counted_or_retried_and_those_that_need_more_are_named(night, project):
    project.configure(phases=["implement", "review", "address"], max_rounds=1)
    picky = 'grep -q picky "$LOOPD_RUN_DIR/task.md" && [ ! -e "$CONTROL/pleased" ]'
    project.script(review=f"if {picky}; then {reject()}; else {approve()}; fi")
    question = "echo 'Which one?' > $LOOPD_RUN_DIR/question.md"
    night.task("broken", "[ -e $CONTROL/repaired ] || exit 1")
    night.task("child", after="broken")
    night.task("picky")
    night.task("asks", f"if mkdir $CONTROL/asked; then {question}; fi")
    night.task("costly", budget_time="1ms")
    assert {name: run["reason"] for name, run in night.batch(code=3).items()} == {
        "broken": "engine_failed",
        "child": "dependency",
        "picky": "round_limit",
        "asks": "needs_input",
        "costly": "budget",
    }
    project.write({"repaired": "", "pleased": ""}, project.control)

    plain = project.loopd("resume", "--batch", "tasks", code=3)
    assert "leaves out 4 blocked runs" in plain.err
    assert night.states()["broken"] == "blocked"

    before = {name: project.events(name) for name in ("picky", "asks", "costly")}
    advice = plain.err.partition("too: loopd ")[2].splitlines()[0]
    retried = project.loopd(*advice.split(), code=3)
    assert night.states()["broken"] == night.states()["child"] == "done"
    assert {name: project.events(name) for name in before} == before
    assert "picky stays blocked as round_limit" in retried.err
    assert "asks stays blocked as needs_input: Which one?" in retried.err
    assert "costly stays blocked as budget" in retried.err

    more = ("--max-rounds", "2", "--budget-time", "1h", "--message", "The first", "--queue")
    assert "stays blocked" not in project.loopd(*advice.split(), *more).err
    night.serve()
    assert set(night.states().values()) == {"done"}


def test_blocked_needs_a_batch(project):
    assert "--blocked needs --batch" in project.loopd("resume", "--blocked", code=2).err
