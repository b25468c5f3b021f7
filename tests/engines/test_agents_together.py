"""One real agent drives loopd, another works for it, and a person steps in."""

import json
import os
import signal
import subprocess

from support import harnesses
from support.fake_model import FakeModel
from support.project import LOOPD, WAIT_FOR_RELEASE, wait_until

MESSAGE = "Add a third line too"


def claude(project, *args):
    done = subprocess.run(
        [project.root / "bin/claude", *args],
        cwd=project.repo,
        env=project.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def events(project, *args):
    return [json.loads(line) for line in project.loopd("events", *args).out.splitlines()]


def test_claude_starts_a_run_that_opencode_codes_through_a_crash_and_a_message(project, model):
    chat = FakeModel(
        [
            {"tool": "mcp__loopd__start_run", "input": {"task": "Make it two", "name": "job"}},
            {"text": "It is started."},
        ]
    )
    harnesses.load("claude").set_up(project, project.closing.enter_context(chat))
    opencode = harnesses.load("opencode").attach(project, model)
    project.configure(engines={"coder": {"name": "opencode"}, "reviewer": {"name": "scripted"}})
    first_task = f"echo two >> app.txt; CONTROL={project.control}; {WAIT_FOR_RELEASE}"

    def reply():
        """Do what the conversation asks and has not had, whenever the message may arrive."""
        *earlier, conversation = [
            json.dumps(each["body"]) for each in model.requests if each["body"]
        ]
        if not earlier:
            return opencode.shell(first_task)[0]
        if MESSAGE in conversation and "echo three" not in conversation:
            return opencode.shell("echo three >> app.txt")[0]
        return {"text": "Done."}

    model.next_step = reply
    (project.root / "bin/loopd").symlink_to(LOOPD)
    project.with_database()

    claude(project, "mcp", "add", "--scope", "user", "loopd", "--", "loopd", "mcp")
    claude(project, "-p", "Have loopd make it two", "--allowedTools", "mcp__loopd")
    assert project.status()["id"] in json.dumps(chat.requests[-1]["body"]["messages"])
    wait_until((project.control / "waiting").exists)  # Claude Code and its server have ended

    ((owner,),) = project.sql("SELECT worker FROM runs")
    os.kill(owner, signal.SIGKILL)
    wait_until(lambda: project.status()["status"] == "interrupted")
    before = events(project)
    resumed = project.fork("resume", "job")
    wait_until(lambda: "attached to the implement step" in resumed.log.read_text())
    project.loopd("tell", "job", MESSAGE)
    wait_until(lambda: "message is passed on" in resumed.log.read_text())
    project.release()
    assert resumed.wait() == 0

    run = project.status()
    assert (run["status"], project.show("app.txt")) == ("done", "one\ntwo\nthree")
    stream = before + events(project, "--after", before[-1]["cursor"])
    assert [entry["hash"] for entry in stream] == [entry["hash"] for entry in project.history()]
    names = [entry["event"] for entry in stream]
    assert [names.count(name) for name in ("run_resumed", "message_received")] == [1, 1]
    assert (stream[0]["event"], stream[-1]["to"]) == ("run_created", "done")
