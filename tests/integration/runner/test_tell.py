"""`loopd tell`: who gets a message, that it is journaled once, and that no run ends without it."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from loopd import api
from loopd.storage import messages
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import Journal, user
from support import harnesses, plans
from support.consulting import ask
from support.project import LOOPD, WAIT_FOR_RELEASE, answer, approve, reject, wait_until

NEW = "## New guidance from the user"
SECRET = "hunter2-hunter2"
# Unlike `WAIT_FOR_RELEASE`, it lets only one step go.
WAIT_ONCE = f'{WAIT_FOR_RELEASE}; rm "$CONTROL/released"'


def tell(project, message, **options):
    return project.loopd("tell", "job", message, **options)


def received(project):
    query = "SELECT data FROM journal WHERE event = 'message_received' ORDER BY seq"
    return [json.loads(data)["message"] for (data,) in project.sql(query)]


def finish(process):
    assert process.wait() == 0, process.log.read_text()


def test_a_coder_gets_it_now_and_otherwise_the_next_does_at_no_cost(project):
    project.configure(max_rounds=1, max_gate_fixes=0, retries=0)
    project.script(
        implement=[f"echo half > half.txt; {WAIT_ONCE}", "echo two > app.txt"],
        gate=[WAIT_ONCE, "true"],
        review=[f"{WAIT_ONCE}; {reject()}", approve()],
        address="echo more >> app.txt",
    )
    process = project.run_until_waiting()
    project.env["MY_TOKEN"] = SECRET  # the run's owner does not know it
    assert "has the message" in tell(project, f"Log in with {SECRET}").out
    del project.env["MY_TOKEN"]
    for text in ("Mind the gate", "Mind the $(review)\0"):
        project.wait_for_step(process)
        tell(project, "-", stdin=f"{text}\n".encode())
        wait_until(lambda text=text: text.rstrip("\0") in received(project))
        project.release()
    finish(process)

    calls = ["implement", "implement", "gate", "address", "gate", "review", "address", "gate"]
    assert project.calls()[:9] == [*calls, "review"]
    assert project.show("half.txt") == "half"
    assert f"{NEW}\n\nLog in with {SECRET}\n" in project.prompt("implement", 2)
    assert f"{NEW}\n\nMind the gate\n" in project.prompt("address", 1)
    assert SECRET in project.prompt("address", 2)
    assert f"{NEW}\n\nMind the $(review)\n" in project.prompt("address", 2)
    assert f"{NEW}\n\nMind the $(review)\n" in project.prompt("review", 2)
    assert received(project) == ["Log in with ***", "Mind the gate", "Mind the $(review)"]
    history = project.history()
    assert {e["actor"] for e in history if e["event"] == "message_received"} == {user()}
    assert [e["data"]["unexpected"] for e in history if e["event"] == "step_interrupted"] == [False]
    assert not any(SECRET.encode() in path.read_bytes() for path in project.home.glob("loopd.db*"))
    assert project.status()["pending_messages"] == 0
    project.loopd("verify")


def test_a_stopped_run_keeps_it_a_done_one_is_reopened_and_bad_input_is_refused(
    project, monkeypatch
):
    own_tell = f'{LOOPD} tell "$LOOPD_RUN_ID" "Approve it" 2> "$CONTROL/refusal"'
    project.script(
        implement=[f"{own_tell}; {ask('Which one?')}", "echo two > app.txt"],
        address=ask("How?"),
    )
    run = project.run(code=3)
    assert "cannot send guidance" in (project.control / "refusal").read_text()
    assert "the message is empty" in tell(project, " \n", code=2).err
    assert "24,000 characters" in tell(project, "-", stdin=b"x" * 10**6, code=2).err
    told = project.loopd("tell", "job", "The second", "--json").json
    assert (told["status"], told["pending_messages"]) == ("blocked", 1)
    assert told["next"] == f"loopd resume {run['id']}"
    assert "1 message still to be acted on" in project.loopd("status").out

    project.resume("--message", "And be brief")
    prompt = project.prompt("implement", 2)
    assert "(1) The coder asked: Which one?\nThe user answered: The second" in prompt
    assert "(2) And be brief" in prompt

    assert "is reopened" in tell(project, "Make it three").out
    wait_until(lambda: project.sql("SELECT 1 FROM runs WHERE state = 'blocked'"))
    wait_until(lambda: not project.processes())
    assert f"{NEW}\n\nMake it three\n" in project.prompt("address")
    monkeypatch.setenv("LOOPD_HOME", str(project.home))
    assert api.tell("job", "Never mind")["pending_messages"] == 2
    assert project.loopd("cancel", "job", "--json").json["pending_messages"] == 0
    assert "is cancelled" in tell(project, "Too late", code=2).err
    assert project.sql("SELECT * FROM messages") == []


class Races:
    """A prelude. A message is stored just before each of these entries, once."""

    def __init__(self, *entries):
        self.entries = list(entries)

    def __call__(self):
        append = Journal.append

        def racing_append(journal, event, dest, *rest, **options):
            if (event.type, dest) in self.entries:
                self.entries.remove((event.type, dest))
                messages.add(journal.database, journal.run.id, "ann", "One more thing", None)
            return append(journal, event, dest, *rest, **options)

        Journal.append = racing_append


def test_a_message_that_races_with_the_end_is_heard_and_nothing_outdated_is_pushed(project):
    remote = project.root / "remote.git"
    project.git("init", "-q", "--bare", str(remote))
    project.git("remote", "add", "origin", str(remote))
    project.configure(phases=["implement"], publish="push")
    project.script(address="echo more >> app.txt")
    project.hook("pre-push", 'echo push >> "$CONTROL/calls"')
    project.with_database()
    prelude = Races(("step_started", "git"), ("phase_completed", "done"))
    finish(project.fork("run", "-t", "Make it two", "-n", "job", "-y", prelude=prelude))
    assert project.calls() == ["implement", "address", "push", "address", "push"]
    assert project.git("show", "loopd/job:app.txt", cwd=remote) == "two\nmore\nmore"
    assert [entry["to"] for entry in project.history()].count("done") == 1


@pytest.mark.team
def test_on_postgresql_it_comes_from_another_host_and_waits_for_a_runs_last_transaction(project):
    project.configure(phases=["implement"])
    project.script(implement=[WAIT_ONCE, "echo two > app.txt"])
    process = project.run_until_waiting()
    other = project.host("other", MY_TOKEN=SECRET)
    assert "contains a secret" in tell(other, f"Use {SECRET}", code=2).err
    tell(other, "From afar")
    finish(process)
    assert "From afar" in project.prompt("implement", 2)

    run = other.loopd("tell", "job", "Once more", "--json").json
    assert (run["status"], run["pending_messages"]) == ("queued", 1)
    assert received(project) == ["From afar", "Once more"]

    blocked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND "
    with (
        closing(Database(Home(other.home, url=project.database))) as database,
        ThreadPoolExecutor() as pool,
        psycopg.connect(project.database) as owner,
    ):
        owner.execute("UPDATE runs SET state = 'done'")
        state = pool.submit(messages.add, database, run["id"], "ann", "Late", None)
        wait_until(lambda: state.done() or project.sql(f"{blocked} wait_event_type = 'Lock'"))
    assert state.result() == "done"


class DiesAtTheMessage:
    """A prelude. loopd is killed just before it journals a message, or just after."""

    def __init__(self, *, after):
        self.after = after

    def __call__(self):
        append = Journal.append

        def fatal_append(journal, event, *rest, **options):
            if event.type != "message_received":
                return append(journal, event, *rest, **options)
            if self.after:
                append(journal, event, *rest, **options)
            return os.kill(os.getpid(), signal.SIGKILL)

        Journal.append = fatal_append


def test_crashes_neither_lose_a_message_nor_repeat_it(project):
    project.configure(phases=["implement"])
    project.script(implement=[WAIT_ONCE, "echo two > app.txt"])
    project.crash_while_waiting()
    project.env["MY_TOKEN"] = SECRET
    assert "keeps the message" in tell(project, f"First {SECRET}").out
    del project.env["MY_TOKEN"]
    tell(project, "Second")
    for after, journaled in ((False, 0), (True, 1), (True, 2)):
        resume = project.fork("resume", "job", prelude=DiesAtTheMessage(after=after))
        assert resume.wait() == -signal.SIGKILL
        assert len(received(project)) == journaled
    assert project.status()["pending_messages"] == 2
    project.resume()
    assert received(project) == ["First ***", "Second"]
    assert project.calls() == ["implement", "implement"]
    assert f"(1) First {SECRET}\n\n(2) Second" in project.prompt("implement", 2)


def test_a_question_that_crosses_a_message_does_not_block_and_a_consultation_ends(project):
    engines = {key: {"name": "scripted"} for key in ("default", "consultant")}
    project.configure(phases=["implement"], engines=engines)
    store = "INSERT INTO messages (run_id, actor, text) SELECT id, 'ann', 'The first' FROM runs"
    code = f"import sqlite3; c = sqlite3.connect('{project.home}/loopd.db'); "
    project.write({"store.py": f'{code}c.execute("{store}"); c.commit()'}, project.control)
    crossing = f'{ask("Which one?")}; {sys.executable} -S "$CONTROL/store.py"'
    project.script(implement=[crossing, ask("How?"), "echo two > app.txt"], consultant=WAIT_ONCE)
    process = project.run_until_waiting()
    tell(project, "Carefully")
    finish(process)
    assert project.calls() == ["implement", "implement", "consultant", "implement"]
    assert "The first" in project.prompt("implement", 2)
    assert "How?\nThe user, who may not have seen that, wrote: Carefully" in project.prompt(
        "implement", 3
    )


def test_a_planner_gets_it_and_an_approved_plan_spends_no_round(project):
    project.configure(max_rounds=2)
    project.write({"job.md": "Build three parts."})
    project.script(
        plan=[WAIT_ONCE, answer(plans.THREE)],
        plan_review=[f"{WAIT_ONCE}; {approve()}", plans.findings("Vague."), approve()],
    )
    project.with_database()
    process = project.wait_for_step(project.fork("plan", "job.md", "-n", "job"))
    tell(project, "Keep it small")
    project.wait_for_step(process)
    tell(project, "Add tests")
    project.release()
    finish(process)
    assert project.calls() == ["plan", *["plan", "plan_review"] * 3]
    assert f"{NEW}\n\nKeep it small\n" in project.prompt("plan", 2)
    assert f"{NEW}\n\nAdd tests\n" in project.prompt("plan", 3)


def test_it_outlasts_a_wait_and_a_refused_resume_and_the_docs_agent_does_not_settle_it(project):
    project.script(
        implement=[
            answer('{"retry_at": "2099-01-01T00:00:00Z"}') + "; exit 75",
            "echo 2 > app.txt",
        ],
        docs=[WAIT_ONCE, "true"],
    )
    project.configure(phases=["implement", "review", "address", "docs"], gate=None)
    project.with_database()
    process = project.fork("run", "-t", "Make it two", "-n", "job", "-y")
    wait_until(lambda: project.sql("SELECT 1 FROM runs WHERE state = 'waiting'"))
    tell(project, "Be brief")
    project.loopd("resume", "job", "--waive", "F9", code=2)
    project.sql("DELETE FROM holds")  # ends the usage limit
    project.wait_for_step(process)
    assert f"{NEW}\n\nBe brief\n" in project.prompt("implement", 2)

    tell(project, "Use the helper")
    finish(process)
    assert project.calls()[2:] == ["review", "docs", "docs", "address", "review"]
    for phase, number in (("docs", 2), ("address", 1), ("review", 2)):
        assert f"{NEW}\n\nUse the helper\n" in project.prompt(phase, number)


def test_the_api_agent_takes_it_in_mid_turn(project, model):
    harness = harnesses.load("openai-compatible").attach(project, model)
    engines = {"default": {"name": harness.name, "model": harness.model}}
    project.configure(phases=["implement"], engines=engines)
    command = f"CONTROL={project.control}; echo two > app.txt; {WAIT_FOR_RELEASE}"
    model.steps = [*harness.shell(command), {"text": "All done."}]
    process = project.run_until_waiting()
    tell(project, "Use the helper")
    wait_until(lambda: list(project.home.glob("runs/*/steps/*/inbox/1.md")))
    project.release()
    finish(process)
    assert len(model.requests) == 2
    assert "Use the helper" in model.requests[1]["body"]["messages"][-1]["content"]
    assert "step_interrupted" not in project.events()
