"""Resuming after loopd, a supervisor or the whole machine has crashed."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from crash.helpers import PARTIAL_WORK, UNDISTURBED
from support.project import WAIT_FOR_RELEASE, approve, wait_until


@pytest.mark.parametrize("phase", ["implement", "gate"])
def test_resume_attaches_to_a_running_step(project, phase):
    project.script(**{phase: f"{WAIT_FOR_RELEASE}; echo two > app.txt"})
    project.crash_while_waiting()
    run = project.status()
    assert (run["status"], run["phase"], run["step_alive"]) == ("interrupted", phase, True)
    assert run["next"] == f"loopd resume {run['id']}"
    process = project.fork("resume", "job")
    wait_until(lambda: "attached" in process.log.read_text())
    project.release()
    assert process.wait() == 0
    assert project.calls() == UNDISTURBED


def test_resume_collects_a_step_that_finished_alone(project):
    project.script(implement=PARTIAL_WORK)
    project.crash_while_waiting()
    project.release()
    wait_until(lambda: not project.processes())
    assert project.status()["step_alive"] is False
    project.resume()
    assert project.calls() == UNDISTURBED


def test_after_a_reboot_the_next_coder_is_told_of_the_partial_work(project):
    lock = 'touch "$(git rev-parse --git-dir)/index.lock"'
    project.script(implement=[f"{lock}; {PARTIAL_WORK}", "echo two > app.txt"])
    project.run_until_waiting()
    project.reboot()
    project.resume()
    assert "was cut short" in project.prompt("implement", 2)
    assert project.show("half.txt") == "half"


def test_an_agent_whose_supervisor_was_killed_is_ended_before_the_next(project):
    project.script(
        implement=[
            f"echo $PPID > $CONTROL/supervisor; {PARTIAL_WORK}; touch orphan",
            "echo two > app.txt",
        ]
    )
    process = project.run_until_waiting()
    os.kill(int((project.control / "supervisor").read_text()), signal.SIGKILL)
    assert process.wait() == 0
    assert not project.processes()
    assert "orphan" not in project.files()


def test_a_step_that_keeps_killing_its_supervisor_blocks(project):
    project.script(implement="kill -9 $PPID")
    assert "keeps being interrupted" in project.run(code=3)["detail"]


def test_a_gate_lost_in_a_reboot_is_undone_and_run_again(project):
    project.script(
        gate=[f"echo junk > app.txt; touch cache; {WAIT_FOR_RELEASE}", "grep two app.txt"]
    )
    project.run_until_waiting()
    project.reboot()
    project.resume()
    assert project.files() == ["README.md", "app.txt"]


def test_a_reboot_while_the_gate_tries_the_base_loses_no_work(project):
    project.script(
        implement="echo new > new.txt; echo two > app.txt", gate=["false", WAIT_FOR_RELEASE, "true"]
    )
    project.run_until_waiting()
    project.reboot()
    project.resume()
    assert (project.show("new.txt"), project.show("app.txt")) == ("new", "two")


def test_an_orphaned_commit_is_waited_for(project):
    project.hook("pre-commit", f"echo hook >> $CONTROL/hooks; {WAIT_FOR_RELEASE}")
    project.crash_while_waiting()
    process = project.spawn("resume", "job")
    wait_until(lambda: project.status()["status"] == "running")
    project.release()
    assert process.wait() == 0
    assert (project.control / "hooks").read_text() == "hook\n"
    assert project.git("rev-list", "--count", "main..loopd/job") == "1"


@pytest.mark.parametrize("then", ["resume", "cancel"])
def test_a_half_made_worktree_is_never_reused(project, then):
    project.commit({".gitattributes": "app.txt filter=slow\n", "z.txt": "last\n"})
    project.git(
        "config", "filter.slow.smudge", f"CONTROL={project.control}; {WAIT_FOR_RELEASE}; cat"
    )
    project.run_until_waiting()
    project.reboot()
    project.release()
    project.loopd(then, "job")
    if then == "resume":
        assert project.show("z.txt") == "last"
    else:
        assert not list(project.home.glob("worktrees/*"))
    project.git("fetch", "-q", ".", "main")
    project.git("fsck", "--no-dangling")


def test_a_second_resume_exits_5_and_names_the_owner(project):
    project.script(implement=PARTIAL_WORK)
    project.crash_while_waiting()
    both = [project.fork("resume", "job") for _ in range(2)]
    loser = wait_until(lambda: next((p for p in both if p.poll() is not None), None))
    [winner] = [process for process in both if process is not loser]
    assert loser.returncode == 5
    assert f"pid {winner.pid}" in loser.log.read_text()
    project.release()
    assert winner.wait() == 0
    assert project.calls() == UNDISTURBED


def test_resume_all_continues_every_interrupted_run_and_no_other(project):
    assert project.loopd("resume", "--all", "--json").json == []
    project.script(implement=["true", f"echo $LOOPD_SLOT >> $CONTROL/slots; {PARTIAL_WORK}"])
    blocked = project.run(code=3)
    project.crash_while_waiting()
    project.crash_while_waiting()
    project.release()
    runs = project.loopd("resume", "--all", "--json").json
    assert [run["status"] for run in runs] == ["done", "done"]
    assert project.status(blocked["id"])["status"] == "blocked"
    assert (project.control / "slots").read_text().split() == ["0", "1"]


def test_from_ends_a_running_step_and_the_changes_are_journaled(project):
    project.script(
        review=[WAIT_FOR_RELEASE, approve()],
        implement=["echo two > app.txt", "echo three > app.txt"],
    )
    project.crash_while_waiting()
    project.resume("--from", "implement", "--message", "Make it three", "--max-rounds", "7")
    assert "Make it three" in project.prompt("implement", 2)
    assert project.show("app.txt") == "three"
    [data] = [entry["data"] for entry in project.history() if entry["event"] == "run_resumed"]
    assert (data["from_phase"], data["message"], data["changed"]) == (
        "implement",
        "Make it three",
        {"max_rounds": 7},
    )


def test_caps_do_not_reset_in_a_crash(project):
    project.configure(verdict_retries=1)
    project.script(review=["true", WAIT_FOR_RELEASE, approve()])
    project.crash_while_waiting()
    project.release()
    assert project.resume(code=3)["reason"] == "verdict_malformed"


@pytest.mark.parametrize("rebooted", [True, False])
def test_edits_after_a_lost_gate_are_adopted_or_else_reported(project, rebooted):
    project.script(gate=[WAIT_FOR_RELEASE, "true"])
    project.run_until_waiting()
    project.reboot()
    if rebooted:  # as if the step had started before the machine did
        os.utime(next(project.home.glob("runs/*/steps/003/job.json")), (0, 0))
    project.write({"mine.txt": "mine\n"}, Path(project.status()["worktree"]))
    shown = project.loopd("resume", "job").out
    if rebooted:
        assert project.show("mine.txt") == "mine"
    else:
        [kept] = project.home.glob("runs/*/steps/003/aside/mine.txt")
        assert str(kept.parent) in shown


def test_a_coder_whose_workspace_is_deleted_starts_again_from_the_last_import(project):
    project.script(
        implement=[f"echo x > README.md; git commit -qam mine; {WAIT_FOR_RELEASE}", "touch new"]
    )
    project.run_until_waiting()
    project.reboot()
    shutil.rmtree(project.status()["worktree"])
    project.resume()
    assert project.git("diff", "--name-only", "main", "loopd/job") == "new"
