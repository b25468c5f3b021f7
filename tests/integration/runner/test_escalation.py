"""`engines.escalation`: a stronger coder takes over once, where a run would block."""

from pathlib import Path

from support.project import WAIT_FOR_RELEASE, answer, approve, reject

RECORD = "echo $LOOPD_PHASE:$WHO >> $CONTROL/who"
LIMITED = answer('{"retry_at": "2099-01-01T00:00:00Z"}') + "; exit 75"
ESCALATION = {"name": "strong"}
ONLY_STRONG_FIXES = f'{RECORD}; echo "Tried as $WHO."; echo $WHO > app.txt'
NEEDS_STRONG = "! grep -qx 'two\\|cheap' app.txt"


def configure(project, engines, **keys):
    """Add adapters that run the same scripts, and record which of them was the coder."""
    adapter = project.config["adapters"]["scripted"]
    names = ("cheap", "strong", "spare", "judge")
    project.configure(
        adapters={name: adapter | {"env": {"WHO": name}} for name in names},
        engines={"coder": {"name": "cheap"}, "reviewer": {"name": "judge"}, **engines},
        clean_check=False,
        **keys,
    )
    project.script(implement=f"{RECORD}; echo two > app.txt", address=ONLY_STRONG_FIXES)


def coders(project):
    return (project.control / "who").read_text().split()


def test_it_repairs_a_red_gate_through_a_crash_and_everyone_is_told(project):
    configure(project, {"escalation": ESCALATION}, max_gate_fixes=1)
    project.script(
        gate=NEEDS_STRONG,
        address=[ONLY_STRONG_FIXES, f"{WAIT_FOR_RELEASE}; {ONLY_STRONG_FIXES}"],
        docs=RECORD,
    )
    project.crash_while_waiting()
    project.release()
    run = project.resume()
    assert coders(project) == ["implement:cheap", "address:cheap", "address:strong", "docs:strong"]
    assert project.events().count("run_escalated") == 1

    asked, _, account = project.prompt("address", 2).partition("## You take over from another")
    assert "## A check has failed" in asked and "## Task" in asked and "## Rules" in account
    assert "after 1 repair" in account
    assert "`address` by cheap" in account and "Tried as cheap." in account
    assert "take over" not in project.prompt("address", 1) + project.prompt("docs")

    assert (run["escalation"]["reason"], run["escalation"]["engines"]) == (
        "gate_failed",
        ["strong"],
    )
    for command in (["status", "job"], ["report"]):
        assert "strong took over" in project.loopd(*command).out
    assert "`strong` took over" in Path(run["pr_description"]).read_text().rpartition("\n---\n")[0]
    assert "strong, as the escalation" in project.loopd("history", "job").out
    lines = {
        (each["engine"], each["phase"]): each for each in project.loopd("stats", "--json").json
    }
    assert [key for key, line in lines.items() if line["escalated"]] == [("cheap", "address")]
    assert lines["cheap", "implement"]["approved"] == 0
    assert lines["strong", "address"]["approved"] == 1
    project.loopd("verify", "job")


def test_the_second_block_says_so_and_the_escalation_stays_the_coder(project):
    configure(project, {"escalation": ESCALATION}, max_rounds=1, gate=[])
    project.script(review=reject())
    run = project.run(code=3)
    assert (run["reason"], run["round"]) == ("round_limit", 2)
    assert "The escalation was tried, with strong." in run["detail"]

    project.script(review=approve())
    result = project.loopd(*run["next"].split()[1:], "--engine", "coder=spare")
    assert "Use --engine escalation=spare" in result.err
    assert coders(project)[1:] == ["address:strong"] * 2
    assert "take over" not in project.prompt("address", 2)

    at = str(len(project.history()))
    fork = project.loopd("fork", "job", "--at", at, "-n", "again", "-y", "--json").json
    assert fork["escalation"] == run["escalation"]

    project.configure(engines=project.config["engines"] | {"escalation": {}})
    project.resume("--config", "loopd.toml", "--engine", "coder=cheap", "--message", "More")
    assert coders(project)[-1] == "address:cheap"


def test_added_to_a_blocked_run_it_starts_at_once_and_has_its_own_fallbacks(project):
    configure(project, {}, max_gate_fixes=1, phases=["implement", "gate", "address"])
    limited = f"if [ $WHO = strong ]; then {RECORD}; {LIMITED}; fi; {ONLY_STRONG_FIXES}"
    project.script(gate=NEEDS_STRONG, address=limited)
    assert project.run(code=3)["escalation"] is None

    run = project.resume("--engine", "escalation=strong", "--no-wait", code=4)
    assert "strong has reached a usage limit" in run["detail"]
    engines = project.config["engines"] | {"escalation": ESCALATION | {"fallback": ["spare"]}}
    project.configure(engines=engines)
    run = project.resume("--config", "loopd.toml", "--now")
    assert coders(project)[:3] == ["implement:cheap", "address:cheap", "address:strong"]
    assert run["escalation"]["engines"] == ["strong", "spare"]
    assert "Tried as cheap." in project.prompt("address", len(coders(project)) - 1)


def test_it_is_not_paid_for_a_program_that_is_not_installed(project):
    configure(project, {"escalation": {"name": "judge"}}, max_gate_fixes=0, gate=["no-such-tool"])
    project.with_database()
    result = project.loopd("run", "-t", "Make it two", "-y", "--json", code=3)
    assert "not tried, since `no-such-tool` is not installed" in result.json["detail"]
    assert "judge would review its own work" in result.err
    assert coders(project) == ["implement:cheap"]
