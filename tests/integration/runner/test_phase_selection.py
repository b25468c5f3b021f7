"""Runs with custom phases, with fewer phases, or whose phases change."""

from pathlib import Path

from support.project import approve, reject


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
    assert project.calls() == ["implement", "tidy", *checks, "address", *checks, "lint", "gate"]
    assert "a hole" in project.prompt("address")
    assert "Make it two" in project.prompt("security")


def test_a_run_without_checks_says_so_in_every_view(project):
    project.configure(gate=[])
    run = project.run("--phases", "implement,gate")
    assert (run["unchecked"], project.calls()) == (["gate", "review"], ["implement"])
    assert "no gate and no review" in project.loopd("status", "job").out
    assert "unchecked: gate, review" in project.loopd("status").out
    assert Path(run["pr_description"]).read_text().count("Unchecked") == 2


def test_a_new_config_can_add_and_drop_phases(project):
    project.configure(phases=["implement", "gate"])
    project.script(gate="false")
    project.run(code=3)
    project.configure(phases=["implement", "review", "docs"])
    assert project.resume("--config", "loopd.toml")["unchecked"] == ["gate"]
    assert project.calls()[-2:] == ["review", "docs"]
    project.configure(phases=["implement", "gate", "review", "docs"])
    assert project.resume("--config", "loopd.toml", code=3)["reason"] == "gate_failed"
