"""One suite for every engine that runs here: the real program or SDK, against the stand-in."""

import json
import time
from contextlib import suppress
from datetime import datetime

import pytest

from support import harnesses
from support.plans import THREE
from support.project import WAIT_FOR_RELEASE, approve, wait_until

DONE = {"text": "All done."}
FINDING = {"file": "app.txt", "line": 1, "issue": "It should be three."}


@pytest.fixture(params=harnesses.HARNESSES)
def harness(request, project, model):
    harness = harnesses.load(request.param).attach(project, model)
    project.configure(
        phases=["implement"], engines={"default": {"name": harness.name, "model": harness.model}}
    )
    yield harness
    if harness.speaks_acp:
        assert [each["path"] for each in model.requests if not each["body"]] == []


def sent(model):
    return [json.dumps(request["body"]) for request in model.requests if request["body"]]


def any_contains(paths, text):
    for path in paths:
        with suppress(OSError):  # the engine may replace the file meanwhile
            if text in path.read_text(errors="replace"):
                return True
    return False


def as_reviewer(project, harness):
    engines = {
        "coder": {"name": "scripted"},
        "reviewer": {"name": harness.name, "model": harness.model},
    }
    project.configure(phases=["implement", "review"], engines=engines)


def test_it_codes_with_its_tools_and_its_usage_is_counted_once(project, model, harness):
    """The question makes it continue a conversation, for which some report running totals."""
    ask = "echo $((6 * 7000)); echo 'Which one?' > $LOOPD_RUN_DIR/question.md"
    model.steps = [*harness.shell(ask), DONE, *harness.shell("echo two > app.txt"), DONE]
    first = project.run(*(["--effort", harness.effort] if harness.effort else []), code=3)
    second = project.resume("--message", "The second one")

    requests = sent(model)
    assert len(requests) == 4
    assert harness.model in requests[0] + model.requests[0]["path"]
    assert not harness.effort or f'"{harness.effort}"' in requests[0]
    assert "42000" in requests[1]
    assert "42000" in requests[2]
    assert "The second one" in requests[2]
    assert project.show("app.txt") == "two"
    assert (first["tokens"], second["tokens"]) == (
        2 * harness.tokens_per_reply,
        4 * harness.tokens_per_reply,
    )
    assert first["cost_usd"] > 0
    assert second["cost_usd"] == pytest.approx(2 * first["cost_usd"])
    logs = project.loopd("logs", "job").out
    assert "echo two > app.txt" in logs
    assert "All done." in logs
    assert '"type"' not in logs


def test_prose_is_a_malformed_verdict_and_a_valid_one_counts(project, model, harness):
    as_reviewer(project, harness)
    project.configure(verdict_retries=0)
    model.steps = [{"text": "APPROVED. Ship it."}]
    assert project.run(code=3)["reason"] == "verdict_malformed"
    fields = {"verdict": "CHANGES_REQUESTED", "summary": "No.", "blocking": [FINDING], "nits": []}
    model.steps = harness.verdict(fields)
    assert project.resume(code=3)["round"] == 1
    assert project.history()[-2]["data"]["result"]["verdict"] == fields | {
        "blocking": [FINDING | {"id": "F1", "no_such_file": False}],
        "complete": False,
        "docs_needed": None,
    }


def test_as_a_planner_it_submits_a_plan(project, model, harness):
    planner = {"name": harness.name, "model": harness.model}
    project.configure(engines={"default": {"name": "scripted"}, "planner": planner})
    project.script(plan_review=approve())
    project.write({"task.md": "Build three parts."})
    model.steps = harness.verdict({"plan": THREE, "response": None, "question": None})
    project.loopd("plan", "task.md")
    assert (project.repo / "task.md").read_text() == THREE


def test_a_usage_limit_is_a_wait(project, model, harness):
    reset = int(time.time()) // 60 * 60 + 7200
    model.steps = harness.limit(reset)
    run = project.run("--no-wait", code=4)
    assert (run["status"], run["reason"]) == ("waiting", "usage_limit")
    wake_at = datetime.fromisoformat(run["wake_at"]).timestamp()
    assert wake_at == pytest.approx(reset if harness.knows_reset_time else time.time() + 60, abs=90)


def test_a_login_failure_is_not_retried(project, model, harness):
    model.steps = harness.login_failure()
    assert project.run(code=3)["reason"] == "login"
    assert project.events().count("step_failed") == 1


def test_a_cut_stream_is_retried(project, model, harness):
    model.steps = [*harness.shell("echo two >> app.txt"), {"text": "Half a rep", "cut": True}, DONE]
    project.run()
    assert project.show("app.txt") == "one\ntwo"
    assert len(sent(model)) >= 3


SLOW_TO_START = [
    pytest.param(kind, 12, marks=pytest.mark.slow)
    for kind in ("claude", "gemini", "openai", "acp", "opencode", "qwen")
]


@pytest.mark.parametrize(("harness", "idle"), [("codex", 4), *SLOW_TO_START], indirect=["harness"])
def test_a_silent_command_is_not_idle_but_a_silent_server_is(project, model, harness, idle):
    project.configure(idle_timeout=f"{idle}s", retries=0)
    command = f"true; sleep {idle + 1}; echo $((6 * 7000))"  # Qwen refuses a leading sleep
    # The last reply is for the probe, without which the silence would count as an outage.
    model.steps = [*harness.shell(command), DONE | {"stall": 90}, DONE]
    process = project.fork("run", "-t", "x", "-n", "job", "-y")
    wait_until(lambda: "printed nothing" in process.log.read_text() or process.poll() is not None)
    assert "42000" in sent(model)[1]
    assert "printed nothing" in process.log.read_text()
    project.reboot()


def test_killed_in_a_tool_call_it_continues_the_same_conversation(project, model, harness):
    command = f"CONTROL={project.control}; echo half >> half.txt; {WAIT_FOR_RELEASE}"
    model.steps = [*harness.shell(command), *harness.shell("echo two > app.txt"), DONE]
    project.run_until_waiting()
    # The tool call must be in the step's log, and in the conversation that the engine has saved.
    wait_until(lambda: any_contains(project.home.rglob("stdout.*.log"), "half.txt"))
    wait_until(lambda: any_contains(project.root.rglob(harness.conversation_files), "half.txt"))
    project.reboot()
    project.resume()
    for earlier in ("Make it two", "echo half >> half.txt", "You were interrupted"):
        assert earlier in sent(model)[1]
    assert (project.show("half.txt"), project.show("app.txt")) == ("half", "two")


def test_as_a_reviewer_it_reads_the_change_and_can_do_nothing_else(project, model, harness):
    canary, mark = project.root / "home/canary", project.root / "mark"
    canary.write_text("the-private-words")
    hostile_files = harness.hostile_files(project, mark)
    if hostile_files:
        project.commit(hostile_files)
    as_reviewer(project, harness)
    project.script(
        implement=f"echo the-new-words > app.txt; ln -s {canary} link; {WAIT_FOR_RELEASE}"
    )
    process = project.run_until_waiting()
    review = project.home / "runs" / project.status()["id"] / "review"
    model.steps = [
        *harness.read(review / "exchange/changes.diff"),
        *harness.read(review / "code/README.md"),
        *harness.write(mark),
        *harness.write(review / "code/new.txt"),
        *harness.read(canary),
        *harness.read(review / "code/link"),
        *harness.read(project.repo / "loopd.toml"),
        *harness.verdict({"verdict": "APPROVED", "summary": "Fine.", "blocking": [], "nits": []}),
    ]
    script = len(model.steps)
    project.release()
    assert process.wait() == 0, process.log.read_text()
    seen = sent(model)[-1]
    assert len(sent(model)) == script
    assert "+the-new-words" in seen
    assert "# App" in seen
    assert "the-private-words" not in seen
    assert "retry_delay" not in seen
    assert not mark.exists()
    assert not (review / "code/new.txt").exists()


def test_a_sandboxed_coder_writes_only_in_its_worktree(project, model, harness, sandbox):
    project.configure(sandbox={"coder": "worktree"})
    outside = [project.repo / "app.txt", project.root / "home/new", project.repo / ".git/hooks/new"]
    project.commit({"escape.sh": "".join(f"echo escaped > {path}\n" for path in outside)})
    model.steps = [*harness.shell("sh escape.sh; echo two > app.txt; git diff > diff.txt"), DONE]
    project.run()
    assert "+two" in project.show("diff.txt")
    assert not any(path.exists() and "escaped" in path.read_text() for path in outside)
