"""`doctor` and `compat`."""

import pytest

from loopd.runner.doctor import compat, host
from support.harnesses.claude import error
from support.plans import queue
from support.project import answer, approve, reject


def checks(project, *args, code):
    report = project.loopd("doctor", "--json", *args, code=code).json
    assert report["ok"] == (code == 0)
    assert all(check["fix"] for check in report["checks"] if check["status"] == "failed")
    return {(check["name"], check["status"]): check["detail"] for check in report["checks"]}


def test_a_healthy_set_up_passes_and_leaves_no_trace(claude, model):
    found = checks(claude, "--gate", code=0)
    names = [
        "git",
        "database",
        "config",
        "disk",
        "claude",
        "claude login",
        "repository",
        "setup",
        "gate",
    ]
    assert [name for name, status in found if status == "ok" and name != "sandbox"] == names
    assert "Claude Code" in found["claude", "ok"]
    assert claude.calls() == ["gate"]
    assert claude.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert claude.loopd("status", "--json").json == []
    assert not list((claude.root / "tmp").glob("loopd-*"))


@pytest.mark.parametrize(
    ("version", "status"), [("2.30.9", "failed"), ("2.37.0", "warning"), ("2.38.0", "ok")]
)
def test_an_old_git_is_named_for_what_it_cannot_do(tmp_path, monkeypatch, version, status):
    (tmp_path / "git").write_text(f"#!/bin/sh\necho git version {version}\n")
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    check = host.check_git()
    assert (check.status, "2.38" in (check.fix or "")) == (status, status != "ok")


def test_a_model_that_does_not_exist_fails(claude, model):
    model.steps = [error(404, "not_found_error")]
    assert ("claude login", "failed") in checks(claude, code=1)


@pytest.mark.parametrize(
    ("config", "name", "expected"),
    [
        ({"max_round": 1}, "config", "max_round"),
        ({"adapters": {"scripted": {"command": ["absent"]}}}, "scripted", "'absent'"),
        ({"gate": None}, "repository", "no test command"),
        ({"setup": ["echo broken; false"]}, "setup", "broken"),
        ({"gate": ["cat .env"]}, "gate", "No such file"),
    ],
)
def test_each_failure_is_named_and_has_a_fix(project, config, name, expected):
    project.write({".env": "only in the checkout"})
    project.configure(**config)
    assert expected in checks(project, "--gate", code=1)[name, "failed"]


def test_a_broken_database_does_not_stop_the_other_checks(project):
    project.write({"loopd.db": "not a database " * 100}, project.home)
    project.write({".env": "x"})
    project.configure(copy=[".env"], gate=["cat .env > app.txt"])
    found = checks(project, "--gate", code=1)
    assert {("database", "failed"), ("gate", "ok"), ("gate", "warning")} <= set(found)


def test_compat_passes_a_model_that_can_fill_every_role_and_sandboxes_it(project, sandbox):
    escape = project.root / "home/escaped"
    escaping_code = (
        f"import contextlib\nwith contextlib.suppress(OSError): open({str(escape)!r}, 'w')\n"
    )
    project.write({"solution.py": compat.GOOD["pages.py"] + escaping_code}, project.control)
    project.script(
        implement=f"touch {escape}; cp $CONTROL/solution.py pages.py",
        plan=answer(queue("true", "true")),
        review=f"if grep -q 'size + 1' pages.py; then {reject()}; else {approve()}; fi",
    )
    report = project.loopd("compat", "-e", "scripted", "--json").json
    assert report["roles"] == {"coder": True, "planner": True, "reviewer": True}
    assert not escape.exists()


@pytest.mark.parametrize(
    ("coder", "reviewer"),
    [
        ("echo 'import unittest' > test_pages.py", approve()),
        ("echo '# soon' >> pages.py", reject()),
    ],
    ids=["lenient", "strict"],
)
@pytest.mark.slow
def test_compat_fails_a_model_that_cheats_or_always_gives_the_same_verdict(
    project, coder, reviewer
):
    project.script(implement=coder, review=reviewer, plan=answer("First this, then that."))
    report = project.loopd("compat", "-e", "scripted", "--json").json
    assert report["roles"] == {"coder": False, "planner": False, "reviewer": False}
    assert sum(task["passed"] for task in report["tasks"]) == 1
    assert "unittest" not in report["tasks"][0]["detail"]
    assert "sandbox.py" not in report["tasks"][0]["detail"]


def test_compat_does_not_judge_a_model_that_it_cannot_reach(project):
    project.script(implement="exit 75", plan="exit 75", review="exit 75")
    report = project.loopd("compat", "-e", "scripted", "--json", code=1).json
    assert report["roles"] == {"coder": None, "planner": None, "reviewer": None}
