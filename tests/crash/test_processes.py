"""Crashes, owners, stopping and timeouts, with real processes and signals."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from loopd.workspace.supervisor import SEGMENT_BYTES
from support.project import LOOPD, WAIT_FOR_RELEASE, approve, reject, wait_until

PARTIAL = f"echo half > half.txt; {WAIT_FOR_RELEASE}; echo two > app.txt"
# In a new session, with no environment, deaf to SIGTERM, and orphaned at once.
DAEMON = (
    '(env -i setsid sh -c \'trap "" TERM; echo $$ > "$0"; exec sleep 300\' $CONTROL/daemon &); '
    "while [ ! -s $CONTROL/daemon ]; do sleep 0.01; done"
)
UNDISTURBED = ["implement", "gate", "review"]


def daemon_lives(project):
    return psutil.pid_exists(int((project.control / "daemon").read_text()))


@pytest.mark.parametrize("phase", ["implement", "gate"])
def test_resume_attaches_to_a_living_step(project, phase):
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
    project.script(implement=PARTIAL)
    project.crash_while_waiting()
    project.release()
    wait_until(lambda: not project.processes())
    assert project.status()["step_alive"] is False
    project.resume()
    assert project.calls() == UNDISTURBED


def test_after_a_reboot_the_next_coder_is_told_of_the_partial_work(project):
    lock = 'touch "$(git rev-parse --git-dir)/index.lock"'
    project.script(implement=[f"{lock}; {PARTIAL}", "echo two > app.txt"])
    project.run_until_waiting()
    project.reboot()
    project.resume()
    assert "was cut short" in project.prompt("implement", 2)
    assert project.show("half.txt") == "half"


def test_an_agent_whose_supervisor_was_killed_is_ended_before_the_next(project):
    project.script(
        implement=[
            f"echo $PPID > $CONTROL/supervisor; {PARTIAL}; touch orphan",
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
        assert project.git("worktree", "list").count("\n") == 0
    project.git("fetch", "-q", ".", "main")
    project.git("fsck", "--no-dangling")


def test_a_second_resume_exits_5_and_names_the_owner(project):
    project.script(implement=PARTIAL)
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
    project.script(implement=["true", f"echo $LOOPD_SLOT >> $CONTROL/slots; {PARTIAL}"])
    blocked = project.run(code=3)
    project.crash_while_waiting()
    project.crash_while_waiting()
    project.release()
    runs = project.loopd("resume", "--all", "--json").json
    assert [run["status"] for run in runs] == ["done", "done"]
    assert project.status(blocked["id"])["status"] == "blocked"
    assert (project.control / "slots").read_text().split() == ["0", "1"]


def test_from_ends_a_living_step_and_the_changes_are_journaled(project):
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


def test_pause_lets_the_step_finish(project):
    project.script(implement=PARTIAL)
    process = project.run_until_waiting()
    assert project.loopd("pause", "job", "--json").json["status"] == "running"
    project.release()
    assert process.wait() == 4
    assert (project.status()["status"], project.calls()) == ("paused", ["implement"])
    project.resume()
    assert project.calls() == UNDISTURBED


@pytest.mark.parametrize("owner", ["alive", "dead"])
@pytest.mark.parametrize(
    ("command", "status"), [("pause --now", "paused"), ("cancel", "cancelled")]
)
def test_stopping_ends_the_whole_tree_and_keeps_the_work(project, owner, command, status):
    project.script(implement=[f"{DAEMON}; {PARTIAL}", "echo two > app.txt"])
    process = project.run_until_waiting()
    if owner == "dead":
        process.kill()
        process.wait()
    run = project.loopd(*command.split(), "job", "--json").json
    assert run["status"] == status
    assert not daemon_lives(project)
    assert process.wait() == (4 if owner == "alive" else -9)
    assert "+half" in project.loopd("diff", "job").out
    project.git("switch", "-q", "loopd/job")
    project.git("switch", "-q", "main")
    after = project.loopd(*run["next"].split()[1:], "--json").json
    assert project.show("half.txt", after["branch"]) == "half"
    assert project.sql("SELECT * FROM requests") == []


def test_a_resting_run_can_be_cancelled_and_stays_so(project):
    project.script(review=reject())
    project.run("--max-rounds", "1", code=3)
    assert project.loopd("pause", "job", "--json").json["status"] == "blocked"
    project.loopd("cancel", "job")
    assert project.resume("--max-rounds", "5", code=4)["status"] == "cancelled"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_pauses_cleanly(project, number):
    project.script(implement=[PARTIAL, "echo two > app.txt"])
    process = project.run_until_waiting()
    process.send_signal(number)
    assert process.wait() == 4
    assert not project.processes()
    assert "loopd resume" in process.log.read_text()
    project.resume()
    assert project.show("half.txt") == "half"


def test_a_signal_pauses_a_run_that_sleeps_through_a_limit(project):
    project.script(implement="exit 75")
    process = project.fork("run", "-t", "x", "-n", "job", "-y")
    wait_until(lambda: "waiting until" in process.log.read_text())
    process.terminate()
    assert process.wait() == 4
    assert project.status()["status"] == "paused"


def test_a_closed_terminal_loses_nothing(project):
    project.script(implement=PARTIAL)
    terminal, device = pty.openpty()
    attach = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", attach, LOOPD, "run", "-t", "x", "-n", "job", "-y"]
    process = subprocess.Popen(command, stdin=device, cwd=project.repo, env=project.env)
    os.close(device)
    wait_until((project.control / "waiting").exists)
    os.close(terminal)
    assert process.wait() == -signal.SIGHUP
    project.release()
    project.resume()
    assert project.calls() == UNDISTURBED


def test_a_closed_pipe_does_not_end_the_run(project):
    process = project.spawn("run", "-t", "x", "-n", "job", "-y", stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait() == 0


def test_a_background_process_is_gone_before_the_next_step(project):
    project.script(
        implement=f"{DAEMON}; echo two > app.txt", gate="! kill -0 $(cat $CONTROL/daemon)"
    )
    project.run()
    assert project.calls() == UNDISTURBED


@pytest.mark.parametrize(
    ("key", "noise"),
    [("timeout", "while :; do echo busy; sleep 0.1; done"), ("idle_timeout", "sleep 300")],
)
def test_timeouts_hold_while_no_loopd_lives(project, key, noise):
    project.configure(**{key: "2s"}, retries=0)
    project.script(implement=f"{DAEMON}; touch $CONTROL/waiting; {noise}")
    project.crash_while_waiting()
    wait_until(lambda: not project.processes())
    assert not daemon_lives(project)
    assert f"`{key}`" in project.resume(code=3)["detail"]
    assert project.calls() == ["implement"]


@pytest.mark.parametrize(("silences", "status"), [(1, "done"), (2, "blocked")])
def test_a_silent_agent_is_retried_a_bounded_number_of_times(project, silences, status):
    project.configure(idle_timeout="1s", retries=1, phases=["implement"])
    project.script(implement=["sleep 300"] * silences + ["echo two > app.txt"])
    assert project.run(code=None)["status"] == status
    assert project.calls() == ["implement", "implement"]


def test_a_gate_that_hangs_is_red(project):
    project.configure(timeout="2s", max_gate_fixes=0)
    project.script(gate="grep one app.txt || sleep 300")
    assert "timed out" in project.run(code=3)["detail"]


def test_a_two_megabyte_prompt_arrives_whole(project):
    task = "".join(f"line {number} é\n" for number in range(160_000)) + "the end"
    assert len(task) > 2_000_000
    project.loopd("run", "-f", "-", "-n", "job", "-y", stdin=task.encode())
    assert task in project.prompt("implement")


@pytest.mark.parametrize(
    "flood",
    ["tr '\\0' x < /dev/zero", pytest.param("cat /dev/urandom", marks=pytest.mark.slow)],
    ids=["one line", "binary"],
)
def test_a_flood_of_output_keeps_memory_and_disk_bounded(project, flood):
    project.script(
        implement=f"echo first; {flood} | head -c 400000000; echo; echo last; echo two > app.txt"
    )
    # A child starts with its parent's peak, so a small parent has to measure it.
    measure = (
        "import os, subprocess, sys; child = subprocess.Popen(sys.argv[1:], stdout=2); "
        "_, status, usage = os.wait4(child.pid, 0); print(status, usage.ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, LOOPD, "run", "-t", "x", "-n", "job", "-y"]
    done = subprocess.run(command, cwd=project.repo, env=project.env, capture_output=True)
    status, peak = map(int, done.stdout.split())
    assert status == 0
    assert peak * (1 if sys.platform == "darwin" else 1024) < 200_000_000
    logs = list(Path(project.home).glob("runs/*/steps/002/*.log"))
    assert sum(log.stat().st_size for log in logs) <= 3 * SEGMENT_BYTES
    shown = project.loopd("logs", "job").out
    assert "\nfirst\n" in shown
    assert "bytes left out" in shown
    assert "\nlast\n" in shown
    assert "\x1b" not in shown
    for command in ("status", "history", "verify", "logs"):
        assert project.loopd(command, "job", "--json").json


@pytest.mark.parametrize("command", ["pause --now", "cancel"])
def test_stopping_does_not_wait_for_a_slow_hook_and_keeps_the_finished_work(project, command):
    project.hook("pre-commit", WAIT_FOR_RELEASE)
    process = project.run_until_waiting()
    project.loopd(*command.split(), "job")
    assert process.wait() == 4
    assert "+two" in project.loopd("diff", "job").out
    if command != "cancel":
        project.release()
        project.resume()
        assert project.calls() == UNDISTURBED


def test_cancel_ends_the_agent_of_a_suspended_owner(project):
    project.script(implement=f"{DAEMON}; {PARTIAL}")
    owner = project.run_until_waiting()
    owner.send_signal(signal.SIGSTOP)
    cancel = project.spawn("cancel", "job")
    wait_until(lambda: not daemon_lives(project))
    owner.send_signal(signal.SIGCONT)
    assert (owner.wait(), cancel.wait()) == (4, 0)
    assert (project.status()["status"], project.calls()) == ("cancelled", ["implement"])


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


def test_a_coders_commit_stays_the_coders_when_its_worktree_is_deleted(project):
    project.configure(protect=["README.md"])
    project.script(
        implement=[f"echo x > README.md; git commit -qam mine; {WAIT_FOR_RELEASE}", "true"]
    )
    project.run_until_waiting()
    project.reboot()
    shutil.rmtree(project.status()["worktree"])
    assert project.resume(code=3)["reason"] == "protected_path"
