"""`loopd attach`: a person works in a run's workspace and sandbox, and nothing else does."""

import json
import os
import termios

import pytest

from support import sandboxes
from support.attached import Attached
from support.project import WAIT_FOR_RELEASE, wait_until

# What is typed is echoed too, so each expected word is put together by the shell.
READY = "echo re''ady\r"


def shell(project, *args):
    user = Attached(project, *args)
    user.expect("Opening a shell")
    user.type(READY)
    user.expect("ready")
    return user


def paused_in_gate(project):
    project.configure(phases=["implement", "gate", "review"], clean_check=False)
    project.script(gate=[WAIT_FOR_RELEASE, "true"])
    return project.run_until_waiting()


@pytest.mark.parametrize("kind", ["none", *sandboxes.KINDS])
def test_a_shell_has_a_working_terminal_of_its_own_and_its_edits_are_checked(project, kind):
    if kind != "none":
        sandboxes.turn_on(project, kind)
    run = paused_in_gate(project)
    user = shell(project, "-y", "--json")
    assert run.wait() == 4

    user.type(f"test -e {project.repo}/app.txt; echo outside=$?\r")
    user.expect(f"outside={int(kind != 'none')}")
    user.type("sh -c \"echo sle''eping; exec sleep 1000\"\r")
    user.expect("sleeping")
    user.type("\x03")
    user.resize(31, 97)
    user.type("until [ \"$(stty size)\" = '31 97' ]; do sleep 0.02; done; echo re''sized\r")
    user.expect("resized")
    # With no sandbox, it still does not have the user's terminal.
    user.type(
        f"[ \"$(tty)\" = {os.ttyname(user.device)} ] && [ {kind} = none ] || echo pri''vate\r"
    )
    user.expect("private")
    user.type("setsid sleep 1000 & git config alias.x y; echo three > app.txt; exit\r")
    assert user.wait() == 0

    assert json.loads(user.stdout.read_text())["status"] == "done"
    assert project.show("app.txt") == "three"
    assert "changes_adopted" in project.events()
    assert project.calls() == ["implement", "gate", "gate", "review"]
    assert "alias" not in next(project.home.glob("worktrees/*/.git/config")).read_text()


def test_nothing_else_works_in_the_run_until_a_killed_attach_has_left_no_process(project):
    project.configure(protect=["app.txt"])
    project.script(implement="echo new > new.txt")
    project.run()
    user = shell(project)
    run = project.status()
    assert (run["status"], run["next"]) == ("done", None)
    assert f"pid {user.process.pid}" in run["attached"]
    assert "attached" in project.loopd("status").out
    assert "is attached to run" in project.loopd("resume", "job", "--message", "Go", code=5).err
    assert "another process is using it" in project.loopd("clean", "-y", code=None).text
    project.configure(auto_clean="1ms")
    assert "another process is using it" in project.loopd("serve", "--until-idle").out
    assert "keeps the message" in project.loopd("tell", "job", "Be brief").out
    second = Attached(project)
    assert second.wait() == 5

    user.type("trap '' HUP; echo three > app.txt; echo ed''ited; sleep 1000\r")
    user.expect("edited")
    user.process.kill()
    wait_until(lambda: not project.processes())
    assert project.status()["attached"] is None
    assert project.resume()["status"] == "done"
    assert project.show("app.txt") == "three"
    assert "Be brief" in project.prompt("address")
    assert "## Protected files" not in project.prompt("review", 1)
    assert "- app.txt" in project.prompt("review", 2).partition("## Protected files")[2]


def test_leaving_restores_the_terminal_and_asks_and_a_cancel_ends_the_session(project):
    paused_in_gate(project)
    user = Attached(project)
    before = termios.tcgetattr(user.device)
    user.expect("scripted has no interactive mode")
    # The terminal's answer to this must not be taken for the user's.
    user.type("printf '\\033[c\\033[c'; exit\r")
    user.expect("Resume run")
    assert termios.tcgetattr(user.device) == before
    user.type("n\r")
    assert user.wait() == 0
    assert user.screen.count(b"Resume run") == 1
    assert "paused in gate" in user.stdout.read_text()

    user = shell(project, "-y")
    project.loopd("cancel", "job")
    assert user.wait() == 0
    assert project.status()["status"] == "cancelled"
    refused = Attached(project)
    refused.expect("loopd fork")
    assert refused.wait() == 2


def test_a_run_with_no_workspace_is_not_paused_and_a_terminal_is_needed(project):
    project.with_database()
    project.loopd("run", "-t", "Go", "-n", "job", "--queue")
    assert "needs a terminal" in project.loopd("attach", "job", code=2).err
    user = Attached(project)
    user.expect("has no workspace yet")
    assert user.wait() == 2
    assert project.events() == ["run_created"]


def test_claude_code_continues_the_conversation_of_a_finished_coder(project, model):
    sandboxes.with_engine(project, model, "claude")
    project.configure(phases=["implement"], gate=None)
    model.steps = [{"shell": "echo two > app.txt"}, {"text": "Pomegranate."}, {"text": "Quince."}]
    project.run()
    user = Attached(project)
    user.expect("Pomegranate")
    user.type("Another")
    user.expect("Another")
    user.type("\r")
    user.expect("Quince")
    assert any("Pomegranate" in str(each) and "Another" in str(each) for each in model.requests)
    user.process.terminate()
    assert user.wait() == 4
    assert not list(project.home.glob("runs/*/sandbox/engines/*/.claude.json"))
