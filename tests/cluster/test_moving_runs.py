"""What a run needs when it moves to another host, and what must not get lost."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from support import plans
from support.night import wait_for_release
from support.project import WAIT_FOR_RELEASE, answer, approve, reject, wait_until
from support.team import (
    LONG_TIMEOUT,
    SHORT_TIMEOUT,
    on_a_remote,
    on_remote,
    queue,
    remote_with_notes,
    wait_for,
    wait_for_step,
)

pytestmark = pytest.mark.team


def test_an_old_plan_file_on_a_host_is_not_taken_for_the_users_edit(project):
    first, second = (plans.ONE_SHOT.replace("Small", word) for word in ("Rejected", "Revised"))
    project.configure(phases=["implement"])
    project.script(
        plan=[answer(first), WAIT_FOR_RELEASE, answer(second)],
        plan_review=[plans.findings("It drops the table."), WAIT_FOR_RELEASE, approve()],
    )
    queue(project, "--repo", on_a_remote(project), "--plan")
    for host in (project.host("a"), project.host("b")):
        host.serve()
        wait_for_step(project)
        host.daemon.send_signal(signal.SIGINT)
        host.daemon.wait()
    project.hosts[0].loopd("serve", "--until-idle")
    [accepted] = (entry["data"] for entry in project.history() if entry["event"] == "plan_accepted")
    assert not accepted["edited"]
    assert "Revised" in accepted["plan"]["text"]


def test_a_fix_by_hand_is_kept_when_its_run_is_queued(project):
    url = remote_with_notes(project)
    project.script(implement=["exit 1", "echo two > app.txt"])
    project.run("--repo", url, code=3)
    [worktree] = project.home.glob("worktrees/*")
    project.write({"by-hand.txt": "a fix\n"}, worktree)
    assert project.resume("--queue")["status"] == "queued"
    project.host("worker").loopd("serve", "--until-idle")
    assert on_remote(project, "show", "loopd/job:by-hand.txt") == "a fix"


def test_a_child_never_starts_without_its_parents_work(project, night):
    night.task("parent")
    night.task("child", after="parent")
    night.batch("--queue", "--repo", on_a_remote(project))
    project.loopd("pause", "child")
    project.host("other").loopd("serve", "--until-idle")
    project.env["GIT_ALLOW_PROTOCOL"] = "none"
    assert "cannot fetch" in project.loopd("resume", "child", code=1).err
    del project.env["GIT_ALLOW_PROTOCOL"]
    assert project.loopd("resume", "child", "--json").json["base"] == night.runs()["parent"]["head"]


def test_an_open_step_is_not_discarded_from_another_host_and_a_cancel_frees_its_branch(project):
    project.script(implement=f"{WAIT_FOR_RELEASE}; echo two > app.txt")
    away = project.host("away", **SHORT_TIMEOUT)
    away.crash_while_waiting()
    project.release()
    wait_until(lambda: project.status()["status"] == "interrupted" and not away.processes())
    refused = project.loopd("resume", "job", "--queue", "--from", "implement", code=2)
    assert "still open on away" in refused.err
    project.loopd("cancel", "job")
    away.loopd("serve", "--until-idle")
    project.git("switch", "-q", "loopd/job")


def test_a_batch_past_its_time_does_not_end_while_a_daemon_restarts_under_its_agent(project, night):
    night.task("job", wait_for_release("job"))
    night.batch("--queue", "--repo", on_a_remote(project), "--until", "23:00")
    first = project.host("first", **LONG_TIMEOUT).serve()
    night.wait_until_in("job")
    night.set_clock("2030-03-04T23:05:00Z")
    first.daemon.terminate()
    first.daemon.wait()
    other = project.host("other")
    queue(other, name="probe")  # once this is done, `other` has polled the queue
    other.serve()
    wait_for(project, "done", "probe")
    assert project.sql("SELECT ended_at FROM batches") == [(None,)]
    night.release("job")
    first.loopd("serve", "--until-idle")
    wait_until(lambda: project.sql("SELECT ended_at FROM batches") != [(None,)])


def test_a_batch_that_no_worker_can_drive_ends_and_says_why(project, night):
    night.notify()
    night.task("job")
    night.batch("--queue", "--repo", on_a_remote(project))
    project.host("worker", GIT_ALLOW_PROTOCOL="none").serve()
    wait_until(lambda: "cannot fetch" in "".join(night.inbox()))
    wait_until(lambda: project.sql("SELECT tries FROM notices") == [(1,)])


def test_a_plan_that_is_edited_moves_with_its_run(project):
    project.configure(max_rounds=1, phases=["implement"])
    project.script(plan=answer(plans.THREE), plan_review=reject(), implement=plans.WRITE_SCOPE)
    run = project.run("--repo", on_a_remote(project), "--plan", code=3)
    Path(run["plan"]).write_text(plans.queue("true # mine"))
    project.resume("--queue")
    project.host("worker").loopd("serve", "--until-idle")
    assert "# mine" in project.prompt("implement")


def test_a_blocked_run_is_fixed_in_any_clone_and_is_traced_and_cleaned_after_its_merge(project):
    project.configure(max_rounds=1, phases=["implement", "review", "address"])
    project.script(review=[reject(), approve()], address="echo $$ >> app.txt")
    url = on_a_remote(project)
    first = project.host("first")
    first.run("--repo", url, code=3)
    [fetch] = re.findall(r"fetch +(git fetch .*)", project.loopd("status", "job").out)
    subprocess.run(fetch, shell=True, cwd=project.repo, env=project.env, check=True)
    project.commit({"fix.txt": "by hand\n"})
    project.git("push", "-q", url, "loopd/job")
    project.resume("--max-rounds", "9")
    assert on_remote(project, "show", "loopd/job:fix.txt") == "by hand"
    first.loopd("clean", "-y")
    first.resume("--message", "More")
    first.loopd("verify")

    project.git("switch", "-q", "main")
    project.git("fetch", "-q", url, "loopd/job")
    project.git("merge", "--squash", "FETCH_HEAD")
    project.git("commit", "-qm", "Squashed")
    assert project.loopd("history", "--commit", "HEAD", "--json").json["match"] == "patch"
    project.git("push", "-q", url, "main")
    assert first.loopd("clean", "--merged", "--json").json


def test_each_worker_has_its_own_tilde_and_its_own_files_to_copy(project):
    project.commit({".gitignore": ".env\n"})
    project.configure(adapters={"scripted": {"command": ["~/agent"]}}, copy=[".env"])
    project.script(gate="test -f .env")
    queue(project, "--repo", on_a_remote(project))
    worker = project.host("worker", HOME=str(project.root / "bob"))
    assert "needs the program" in worker.loopd("serve", "--until-idle").out
    project.write({"bob/agent": f"#!/bin/sh\nexec {project.agent_script}\n"}, project.root)
    (project.root / "bob/agent").chmod(0o755)
    [clone] = set(re.findall(r"not in (\S+)\. Put", worker.loopd("serve", "--until-idle").out))
    Path(clone, ".env").touch()
    worker.loopd("serve", "--until-idle")
    assert project.status()["status"] == "done"


def test_what_only_another_host_can_do_says_so(project, night):
    away = project.host("away")
    queue(away)
    assert project.status()["next"] == "loopd serve  # on away"
    assert project.loopd("cancel", "job", "--json").json["next"].endswith("# on away")
    night.task("task")
    away.loopd("schedule", "add", "nightly", "--cron", "0 23 * * *", "--batch", night.tasks)
    night.tasks.rename(project.root / "only-there")
    night.set_clock("2030-03-04T23:30:00Z")
    project.loopd("serve", "--until-idle")
    assert "nightly was not triggered" in project.loopd("report").out
