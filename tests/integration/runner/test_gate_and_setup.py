"""Setup, the gate, and the protection of the files that define the checks."""

from pathlib import Path

import pytest


@pytest.mark.parametrize(("needed", "status"), [(2, "done"), (3, "blocked")])
def test_max_gate_fixes_at_the_limit_and_beyond(project, needed, status):
    project.configure(max_gate_fixes=2)
    project.script(gate=f"[ $(wc -l < app.txt) -gt {needed} ]", address="echo x >> app.txt")
    run = project.run(code=None)
    assert (run["status"], project.calls().count("address")) == (status, 2)
    if status == "blocked":
        assert run["reason"] == "gate_failed"
        assert "already red on the base commit" in run["detail"]
        assert "review" not in project.calls()
        assert project.resume()["status"] == "done"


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


@pytest.mark.parametrize("resolution", ["undo", "allow"])
def test_a_protected_path_blocks_before_any_gate(project, resolution):
    project.commit({"Makefile": "test:\n\tfalse\n"})
    project.configure(protect=["Makefile"])
    project.script(
        implement="echo two > app.txt; echo 'test:' > Makefile; git commit -qam mine",
        address="git checkout main -- Makefile",
    )
    run = project.run(code=3)
    assert (run["reason"], project.calls()) == ("protected_path", ["implement"])
    if resolution == "allow":
        project.resume("--allow", "Makefile")
        assert project.show("Makefile") == "test:"
    else:
        project.resume()
        assert "Protected files were changed" in project.prompt("address")
        assert "false" in project.show("Makefile")


def test_setup_and_copied_files_are_available_and_never_committed(project):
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


def test_a_failed_setup_blocks_and_a_new_config_fixes_it(project):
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
