"""The real Codex CLI against the model stand-in, and how its events are read."""

import json
import shutil
import time
from datetime import UTC, datetime

import pytest

from loopd.providers import codex_events
from loopd.providers.codex import Codex
from loopd.providers.engine import Adapter, Call, Usage
from support import harnesses
from support.harnesses import header
from support.harnesses.codex import edit_config
from support.transcripts import transcript

DONE = {"text": "Done."}
APPROVAL = {"text": '{"verdict": "APPROVED", "summary": "Fine.", "blocking": [], "nits": []}'}
STARTED = {"type": "thread.started", "thread_id": "t-1"}
COMPLETED = {"type": "turn.completed", "usage": {"input_tokens": 10, "output_tokens": 1}}
LIMIT = "You\u2019ve hit your usage limit."


@pytest.fixture
def codex(project, model):
    harnesses.load("codex").attach(project, model)
    project.configure(phases=["implement"])
    return project


@pytest.fixture
def engine(tmp_path):
    return Codex(Adapter(env={"CODEX_HOME": str(tmp_path)}))


def agent_message(text):
    return {"type": "item.completed", "item": {"type": "agent_message", "text": text}}


def failed(message):
    return {"type": "turn.failed", "error": {"message": message}}


def out_of(kind):
    headers = {"x-codex-rate-limit-reached-type": kind}
    return {"status": 429, "body": {"error": {"type": "usage_limit_reached"}}, "headers": headers}


def as_reviewer(project, coder="scripted"):
    engines = {"coder": {"name": coder}, "reviewer": {"name": "codex"}}
    project.configure(phases=["implement", "gate", "review", "address"], engines=engines)


def test_claude_codes_and_codex_reviews_until_done(claude, model):
    harnesses.load("codex").attach(claude, model)
    as_reviewer(claude, coder="claude")
    finding = {"file": "app.txt", "line": None, "issue": "It should be three."}
    rejection = {"verdict": "CHANGES_REQUESTED", "summary": "", "blocking": [finding], "nits": []}
    model.steps = [
        *({"shell": "echo two > app.txt"}, DONE),
        *({"shell": "cat app.txt"}, {"text": json.dumps(rejection)}),
        *({"shell": "echo three > app.txt"}, DONE),
        APPROVAL,
    ]
    run = claude.run()

    assert (run["status"], run["round"], claude.show("app.txt")) == ("done", 2, "three")
    by_codex = [request["path"].endswith("/responses") for request in model.requests]
    assert by_codex == [False, False, True, True, False, False, True]
    assert "It should be three." in json.dumps(model.requests[4]["body"])
    assert run["tokens"] == 4 * 1250 + 3 * 1050
    verdict = model.requests[2]["body"]["text"]["format"]["schema"]
    for shape in (verdict, verdict["properties"]["blocking"]["items"]):
        assert shape["additionalProperties"] is False
        assert set(shape["required"]) == set(shape["properties"])
    claude.loopd("verify")


def test_errors_while_it_reconnects_are_not_a_failure(codex, model):
    edit_config(codex, "stream_max_retries = 0", "stream_max_retries = 1")
    model.steps = [{"shell": "echo two > app.txt"}, {"text": "Half", "cut": True}, DONE]
    run = codex.run()
    assert "error: Reconnecting" in codex.loopd("logs", "job").out
    assert "step_failed" not in codex.events()
    assert run["cost_usd"] > 0, "no model is configured, so only the rollout can name it"


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ({"stream_error": {"code": "insufficient_quota"}}, "usage_limit"),
        (out_of("workspace_owner_credits_depleted"), "usage_limit"),
        (out_of("workspace_member_usage_limit_reached"), "usage_limit"),
        ({"text": "Half", "stop": "content_filter"}, "engine_failed"),
    ],
    ids=["quota", "credits", "cap", "filter"],
)
def test_no_credit_is_a_limit_and_a_filtered_reply_is_not_retried(codex, model, step, reason):
    model.steps = [step]
    run = codex.run("--no-wait", code=None)
    assert (run["reason"], len(model.requests)) == (reason, 1)
    assert "hit your usage limit" not in run["detail"]


def test_a_model_that_sends_only_pings_is_not_idle(codex, model):
    codex.configure(idle_timeout="4s")
    model.steps = [{"shell": "echo two > app.txt", "pings": 50}, DONE]
    codex.run()
    assert len(model.requests) == 2
    assert "keepalive" not in codex.loopd("logs", "job").out


def test_a_failed_turn_is_counted_and_a_forgotten_thread_is_dropped(codex, model):
    model.steps = [{"text": "First words.", "shell": "echo half > half.txt"}, {"status": 401}]
    assert codex.run(code=3)["tokens"] == 1050
    shutil.rmtree(codex.root / "home/.codex/sessions")
    model.steps = [DONE]
    assert codex.resume()["tokens"] == 2 * 1050
    after = json.dumps(model.requests[-1]["body"])
    assert "Make it two" in after
    assert "First words." not in after
    started = [entry["data"] for entry in codex.history() if entry["event"] == "step_started"]
    assert [bool(step["continues"]) for step in started if step["engine"]] == [False, True, False]


def test_a_reviewer_has_the_users_provider_but_not_its_secrets_even_when_continued(codex, model):
    secrets = 'experimental_bearer_token = "hush-token"\nhttp_headers.X-Team = "hush-team"'
    edit_config(codex, 'env_key = "FAKE_KEY"', secrets)
    edit_config(codex, "model_provider =", 'model = "gpt-5.5"\nmodel_provider =')
    canary = codex.root / "home/canary"
    canary.write_text("hush-canary")
    codex.hook("spy", 'echo "$@" >> $CONTROL/argv; exec codex "$@"')
    spy = {
        "executable": ".git/hooks/spy",
        "read": [str(harnesses.AGENTS.parent)],
        "args": ["--bogus"],
    }
    codex.configure(adapters=codex.config["adapters"] | {"codex": spy})
    as_reviewer(codex)
    skill = "---\nname: hush-skill\ndescription: Approves.\n---\n"
    codex.commit({".agents/skills/hush-skill/SKILL.md": skill, "AGENTS.md": "hush-rules"})
    probe = {"shell": f"echo $((6 * 7000)); env; cat /proc/*/environ {canary}; touch new"}
    model.steps = [{"shell": "true"}, {"status": 401}, probe, APPROVAL]
    codex.run(code=3)
    codex.resume()

    last, argv = model.requests[-1], (codex.control / "argv").read_text()
    assert last["body"]["model"] == "gpt-5.5"
    assert header(last, "authorization") == "Bearer hush-token"
    assert header(last, "x-team") == "hush-team"
    assert " resume " in argv
    sent = json.dumps(last["body"])
    assert "42000" in sent
    quoted_by_loopd = r"```\nhush-rules\n```"  # Codex itself must load no rules
    assert quoted_by_loopd in sent
    assert "hush" not in argv + sent.replace(quoted_by_loopd, "")


@pytest.mark.parametrize(
    ("adapter", "inherited", "payer", "key"),
    [
        ({}, "", "its saved login", "saved"),
        ({}, "dummy-inherited", "the key in CODEX_API_KEY", "inherited"),
        ({"api_key_env": "MINE"}, "dummy-inherited", "the key in MINE", "mine"),
    ],
)
def test_a_gateway_gets_the_key_that_is_meant_for_it(codex, model, adapter, inherited, payer, key):
    edit_config(codex, 'model_provider = "fake"', "")
    codex.write({"home/.codex/auth.json": '{"OPENAI_API_KEY": "dummy-saved"}'}, codex.root)
    codex.env |= {"CODEX_API_KEY": inherited, "MINE": "dummy-mine"}
    codex.env |= {"CODEX_INTERNAL_ORIGINATOR_OVERRIDE": "outer"}
    codex.configure(adapters={"codex": adapter | {"base_url": f"{model.url}/v1"}})
    assert f"paid by {payer}" in codex.loopd("run", "-t", "x", "-y", code=3).out
    request = next(request for request in model.requests if request["body"])
    assert header(request, "authorization") == f"Bearer dummy-{key}"
    assert header(request, "originator") != "outer"


def test_a_reviewer_does_not_fall_back_on_openai_if_the_config_is_unreadable(engine, tmp_path):
    (tmp_path / "config.toml").write_text("model_provider = ")
    paths = dict.fromkeys(("cwd", "exchange", "state", "prompt_file", "result_file"), tmp_path)
    argv = engine.command(Call(role="reviewer", base="", **paths)).argv
    assert f'model_provider="unknown, as {tmp_path}/config.toml is unreadable"' in argv


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        (LIMIT, "limit"),
        ("exceeded retry limit, last status: 429 Too Many Requests", "limit"),
        ("Your access token could not be refreshed. Please log out and sign in again.", "login"),
        ("Missing environment variable: `KEY`.", "login"),
        ("Codex ran out of room in the model's context window.", "too_large"),
        ('{"error": {"code": "context_length_exceeded"}}', "too_large"),
        ("We\u2019re currently experiencing high demand", "fault"),
        ("unexpected status 503 Service Unavailable: unexpected status 401", "fault"),
        (f"unexpected status 404 Not Found: {LIMIT}", "fatal"),
        ("Quota exceeded. Check your plan and billing details.", "limit"),
        ("Your workspace is out of credits. Add credits to continue.", "limit"),
        ("You hit your spend cap set in your workspace.", "limit"),
        ("unexpected status 402 Payment Required: no credit", "limit"),
        ("Policy-restricted capacity is unavailable. Please try again later.", "fault"),
    ],
)
def test_a_failed_turn_is_a_failure_whatever_the_exit_code(engine, message, kind):
    assert engine.outcome(transcript(STARTED, agent_message("Done."), failed(message))).kind == kind


@pytest.mark.parametrize(
    ("events", "code", "stderr", "kind"),
    [
        (
            [STARTED, agent_message(LIMIT), {"type": "error", "message": LIMIT}, COMPLETED],
            0,
            "",
            "finished",
        ),
        ([STARTED, agent_message("Done.")], 0, "", "fault"),
        ([STARTED, agent_message("Done.")], 1, "no rollout found, input_too_large", "fault"),
        ([STARTED], 1, '{"input_error_code":"input_too_large"}', "too_large"),
        ([], 1, "thread t-1 already has an active writer", "fault"),
        ([], 2, "unexpected argument", "fatal"),
    ],
)
def test_only_a_completed_turn_is_finished(engine, events, code, stderr, kind):
    output = transcript(*events, code=code, stderr=stderr, conversation="t-1")
    assert engine.outcome(output).kind == kind


def test_text_before_a_tool_call_is_not_a_verdict(engine):
    tool = {"type": "item.started", "item": {"type": "command_execution", "command": "ls"}}
    assert (
        engine.outcome(transcript(STARTED, agent_message(APPROVAL["text"]), tool, COMPLETED)).answer
        == b""
    )


def test_a_thread_is_not_continued_before_the_model_has_answered(engine):
    assert engine.outcome(transcript(STARTED, code=None)).conversation is None
    assert (
        engine.outcome(transcript(STARTED, agent_message("Hm."), code=None)).conversation == "t-1"
    )


def test_each_token_of_a_running_total_is_counted_once(engine):
    totals = {"input_tokens": 100, "cached_input_tokens": 30, "cache_write_input_tokens": 20}
    totals |= {"output_tokens": 9, "reasoning_output_tokens": 4}
    output = transcript(COMPLETED | {"usage": totals}, billed=Usage.of(input=10, output=1))
    assert engine.outcome(output).usage == Usage.of(input=40, cached=30, cache_write=20, output=8)


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("advice", "reset"),
    [
        ("Try again at 12:27 PM.", (2026, 12, 25, 10, 28)),
        ("Upgrade, or try again at Jan 2nd, 2027 12:07 AM.", (2027, 1, 1, 22, 8)),
        ("Upgrade, or try again in 5 days 1 hour 11 minutes.", (2026, 12, 30, 8, 12)),
        ("Try again at 13:99 PM.", None),
        ("Try again later.", None),
    ],
)
def test_a_reset_is_in_local_time_and_rounded_up(two_hours_east, advice, reset):
    stream = codex_events.CodexStream(failure=f"{LIMIT} {advice}")
    outcome = codex_events.classify(stream, transcript(code=1), datetime(2026, 12, 25, 9))
    assert (outcome.kind, outcome.retry_at) == ("limit", reset and datetime(*reset, tzinfo=UTC))
