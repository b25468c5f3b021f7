"""The real Gemini CLI against the model stand-in, and how its events are read."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from loopd.common.errors import InputError
from loopd.providers import gemini
from loopd.providers.engine import Adapter, Usage
from loopd.providers.gemini import Gemini
from support import harnesses
from support.harnesses.gemini import error, write_settings
from support.project import WAIT_FOR_RELEASE
from support.transcripts import transcript

APPROVAL = '{"verdict": "APPROVED"}'
INIT = {"type": "init", "session_id": "s-1", "model": "auto"}
TOOL = {"type": "tool_use", "tool_id": "1", "tool_name": "glob", "parameters": {"pattern": "*"}}
SUCCESS = {"type": "result", "status": "success"}
outcome = Gemini(Adapter()).outcome


@pytest.fixture
def harness(project, model):
    return harnesses.load("gemini").attach(project, model)


def assistant_message(text):
    return {"type": "message", "role": "assistant", "content": text, "delta": True}


def error_event(message):
    return {"type": "error", "severity": "warning", "message": message}


def failed(message, kind="Error"):
    return {"type": "result", "status": "error", "error": {"type": kind, "message": message}}


@pytest.mark.slow
def test_a_forgotten_session_is_dropped_for_one_new_one(project, model, harness):
    """Also inside another session, and with a key that replaces the saved login."""
    write_settings(project, login="vertex-ai")
    project.env |= {"GEMINI_CLI_IN_SHELL": "1", "MINE": "dummy-mine"}
    adapter = {"api_key_env": "MINE", "model": harness.model}
    project.configure(phases=["implement"], adapters={"gemini": adapter})
    model.steps = [{"text": "First words.", "shell": "echo half > half.txt"}, error(401)]
    project.run(code=3)
    shutil.rmtree(project.root / "home/.gemini/tmp")
    model.steps = [{"text": "Done."}]
    project.resume()

    after = model.requests[-1]
    assert after["headers"]["x-goog-api-key"] == "dummy-mine"
    assert "Make it two" in json.dumps(after["body"])
    assert "First words." not in json.dumps(after["body"])
    started = [entry["data"] for entry in project.history() if entry["event"] == "step_started"]
    assert [bool(step["continues"]) for step in started if step["engine"]] == [False, True, False]


def test_a_lost_login_on_a_desktop_asks_no_question(project, model, harness):
    write_settings(project, login="oauth-personal")
    project.env |= {"DISPLAY": "none", "CODE_ASSIST_ENDPOINT": model.url}
    assert project.run(code=3)["reason"] == "login"
    assert not model.requests


def test_a_reviewer_is_sent_no_file_that_the_change_or_the_task_points_at(project, model, harness):
    canary = project.root / "home/canary"
    canary.write_text("hush-canary")
    engines = {
        "coder": {"name": "scripted"},
        "reviewer": {"name": "gemini", "model": harness.model},
    }
    project.configure(phases=["implement", "review"], engines=engines)
    (project.root / ".git").mkdir()  # as when the home folder is a repository of dotfiles
    notes = f"@{canary}\n\n@./link\n"
    project.commit({"GEMINI.md": notes, "property.py": "hush-code", "sub/a.txt": "in-plain-sight"})
    project.commit({".geminiignore": "sub", "sub/GEMINI.md": "the-bases-rule"})
    edits = f"ln -s {canary} link; echo hush > sub/GEMINI.md; ln -s {canary} sub/gemini.md"
    project.script(implement=f"{edits}; {WAIT_FOR_RELEASE}")
    task = f"See @{canary} and @link, use @property, and write to me@example.com"
    process = project.run_until_waiting("-t", task)
    code = project.home / "runs" / project.status()["id"] / "review/code"
    model.steps = [*harness.read(code / "sub/a.txt"), {"text": APPROVAL}]
    project.release()
    assert process.wait() == 0, process.log.read_text()

    body = model.requests[-1]["body"]
    assert task in json.dumps(body)
    assert "in-plain-sight" in json.dumps(body)
    assert "the-bases-rule" in json.dumps(body)
    assert "hush" not in json.dumps(body)
    offered = {tool["name"] for tool in body["tools"][0]["functionDeclarations"]}
    assert offered == {"read_file", "list_directory", "glob", "grep_search"}


def test_a_link_out_of_the_export_is_refused_wherever_it_comes_from(tmp_path):
    (tmp_path / "submodule").mkdir()
    (tmp_path / "submodule/GEMINI.md").symlink_to(tmp_path.parent / "private")
    with pytest.raises(InputError, match="is a symlink that leads out"):
        gemini._refuse_outside_context_files(tmp_path)


@pytest.mark.parametrize(
    ("events", "code", "kind"),
    [
        (
            [assistant_message("API key not valid. You have exhausted your quota"), SUCCESS],
            0,
            "finished",
        ),
        (
            [error_event("Agent execution blocked"), assistant_message("Done."), SUCCESS],
            0,
            "finished",
        ),
        (
            [
                assistant_message("Again."),
                error_event("Loop detected, stopping execution"),
                SUCCESS,
            ],
            0,
            "fault",
        ),
        ([error_event("It returned an empty response"), SUCCESS | {"status": "error"}], 0, "fault"),
        ([assistant_message("Done.")], 0, "fault"),
        ([error_event("Context window will overflow (estimated: 9)"), SUCCESS], 0, "too_large"),
        ([failed("The input token count (9) exceeds the maximum")], 144, "too_large"),
        ([failed("[API Error: API key not valid. Please pass a valid API key.]")], 144, "login"),
        ([failed("You have exhausted your daily quota")], 144, "fatal"),
        ([failed("Spending cap", "TerminalQuotaError")], 144, "limit"),
        ([failed("Overloaded")], 503 % 256, "fault"),
        ([failed("Overloaded")], 529 % 256, "fault"),
        ([failed("No credit")], 402 % 256, "limit"),
        ([error_event("The model response was blocked due to safety."), SUCCESS], 0, "fatal"),
        ([failed("Too many turns", "FatalTurnLimitedError")], 53, "fatal"),
    ],
)
def test_how_it_ended_is_read_from_its_own_events_and_exit_code(events, code, kind):
    assert outcome(transcript(INIT, *events, code=code)).kind == kind


@pytest.mark.parametrize(("code", "kind"), [(41, "login"), (42, "fatal"), (None, "fault")])
def test_before_any_event_only_the_exit_code_counts(code, kind):
    assert outcome(transcript(code=code)).kind == kind


def test_a_limit_ends_after_the_delay_that_it_names():
    result = failed("Your quota will reset after 2h3m4.5s.") | {"timestamp": "2026-12-25T10:00:00Z"}
    reset = datetime(2026, 12, 25, 12, 3, 4, 500_000, UTC)
    assert outcome(transcript(INIT, result, code=429 % 256)).retry_at == reset


def test_the_verdict_is_what_it_says_after_its_last_tool_call():
    prompt = {"type": "message", "role": "user", "content": APPROVAL}
    pieces = [assistant_message(APPROVAL[:5]), assistant_message(APPROVAL[5:])]
    assert (
        outcome(transcript(assistant_message("Hm."), TOOL, *pieces, SUCCESS)).answer
        == APPROVAL.encode()
    )
    assert outcome(transcript(*pieces, TOOL, prompt, SUCCESS)).answer == b""


def test_a_denied_tool_is_named():
    denial = {"type": "tool_result", "tool_id": "1", "error": {"type": "policy_violation"}}
    assert outcome(transcript(TOOL, denial, SUCCESS)).denials == ("glob: *",)


def test_thoughts_count_as_output_and_the_router_does_not_set_the_price():
    models = {"router": {"total_tokens": 10}, "worker": {"total_tokens": 120}}
    stats = {"total_tokens": 130, "input_tokens": 100, "cached": 40, "output_tokens": 5}
    ended = outcome(transcript(INIT, SUCCESS | {"stats": stats | {"models": models}}))
    assert (ended.usage, ended.model) == (Usage.of(input=60, cached=40, output=30), "worker")


@pytest.mark.parametrize(
    ("method", "payer"),
    [("oauth-personal", "its saved login"), ("gemini-api-key", "the key in GEMINI_API_KEY")],
)
def test_an_inherited_key_pays_only_if_no_login_is_saved(project, monkeypatch, method, payer):
    write_settings(project, login=method)
    monkeypatch.setenv("GEMINI_API_KEY", "dummy")
    assert Gemini(Adapter(env={"GEMINI_CLI_HOME": project.env["HOME"]})).payer() == payer
