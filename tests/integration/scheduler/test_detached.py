"""`run --detach` and `resume --detach`."""

import os
import signal
import subprocess
from contextlib import suppress

from support.project import WAIT_FOR_RELEASE, answer, wait_until

LIMITED = answer('{"retry_at": "2099-01-01T00:00:00Z"}') + "; exit 75"


def stopped(project, run="job"):
    """Wait until no process is left, and return the run."""
    wait_until(lambda: not project.processes())
    return project.status(run)


def test_a_detached_run_survives_its_terminal_and_a_usage_limit_and_notifies(project):
    clock, inbox = project.root / "clock", project.root / "inbox"
    clock.write_text("0")
    project.env["LOOPD_CLOCK"] = str(clock)
    project.configure(notify=[{"command": ["sh", "-c", f'echo "$LOOPD_EVENT" >> {inbox}']}])
    project.script(implement=[f"{WAIT_FOR_RELEASE}; {LIMITED}", "echo two > app.txt"])
    project.with_database()

    arguments = ("run", "-t", "Make it two", "-n", "job", "--detach")
    command = project.spawn(*arguments, stdout=subprocess.PIPE, start_new_session=True)
    printed = command.communicate()[0].decode()  # returns only if nothing else holds the pipe
    for number in (signal.SIGHUP, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(command.pid, number)

    run = project.status()
    assert (command.returncode, run["status"]) == (0, "running")
    assert printed.startswith(f"run {run['id']} job")
    assert "is being driven by" in project.loopd("resume", "job", code=5).err
    project.release()
    wait_until(lambda: project.sql("SELECT state FROM runs") == [("waiting",)])
    clock.write_text(str(100 * 365 * 86400))
    assert stopped(project)["status"] == "done"
    assert inbox.read_text().split()[-1] == "done"


def test_a_detached_resume_reports_bad_input_at_once_and_a_later_error_in_the_run(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; {LIMITED}")
    for command in (["run", "-t", "x"], ["resume", "job"]):
        assert "only one" in project.loopd(*command, "--detach", "--queue", code=2).err
    assert "A dry run" in project.loopd("run", "-t", "x", "--detach", "--dry-run").out
    project.crash_while_waiting()

    refusal = project.loopd("resume", "job", "--detach", "--waive", "F9", code=2).err
    assert "no finding 'F9'" in refusal
    (run,) = project.loopd("resume", "--all", "--detach", "--json").json
    assert run["status"] == "running"

    lock = project.home / "locks" / f"{run['id']}.attendant"
    lock.symlink_to("missing/lock")  # it is taken for the wait
    project.release()
    run = stopped(project)
    assert (run["status"], run["reason"]) == ("blocked", "fault")
    assert lock.name in run["detail"]
    assert lock.name in (project.home / "detached.log").read_text()


def test_a_detached_batch_keeps_daemons_away_and_pauses_on_sigterm(project):
    project.script(implement=WAIT_FOR_RELEASE)
    project.write({"tasks/job.md": "Make it two"}, project.root)
    project.with_database()
    project.loopd("batch", str(project.root / "tasks"), "--repo", ".", "--queue")
    batch = project.status()["batch"]

    (run,) = project.loopd("resume", "--batch", batch, "--detach", "--json").json
    assert run["status"] in ("queued", "running")
    assert "another process" in project.loopd("resume", "--batch", batch, "--detach", code=5).err
    wait_until((project.control / "waiting").exists)
    ((pid,),) = project.sql("SELECT worker FROM runs")
    os.kill(pid, signal.SIGTERM)
    assert stopped(project)["status"] == "paused"
