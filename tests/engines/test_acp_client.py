"""The client for the Agent Client Protocol, in this process, with a scripted agent."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from loopd.common.errors import InputError
from loopd.providers import inbox, registry
from loopd.providers.acp import client, job, process, usage
from loopd.providers.engine import Adapter, Budget, Call, Outcome, Usage
from support import acp_script
from support.acp_script import APPROVAL, cost, permission, tokens, tool, update
from support.transcripts import transcript

DONE = ["say", "Done."]
ENGINE = registry.resolve("mine", "coder", {"mine": Adapter(kind="acp", command=["agent"])})


@dataclass
class Exchange:
    outcome: Outcome
    lines: list[dict]
    received: list[dict]
    """The messages that the agent got."""
    stderr: str

    def sent(self, method):
        return [each["params"] for each in self.received if each.get("method") == method]

    @property
    def answers(self):
        return [
            each.get("result") or each["error"] for each in self.received if "method" not in each
        ]

    @property
    def shown(self):
        return [text for line in self.lines for text in ENGINE.describe(json.dumps(line))]


@pytest.fixture
def call(tmp_path, capfd):
    def call(*turn, script=(), role="coder", billed=None, argv=None, adapter=(), **fields):
        argv = argv or acp_script.command(
            tmp_path, {"session/prompt": [turn or [DONE]], **dict(script)}, sys.executable
        )
        adapters = {"mine": Adapter(kind="acp", command=argv, **dict(adapter))}
        engine = registry.resolve("mine", role, adapters)
        paths = {name: tmp_path / name for name in ("exchange", "state", "prompt_file")}
        paths |= {"cwd": tmp_path / "review/code", "result_file": tmp_path / "result"}
        request = Call(role=role, base="", **paths, **fields)
        command = engine.command(request)
        agent = command.argv[len(engine.client().command(request).argv) :]
        client_job = job.ClientJob.model_validate_json(command.env[job.VARIABLE])
        code = asyncio.run(client.run(client_job, agent, "The task"))
        out, err = capfd.readouterr()
        assert "Traceback" not in err
        lines = list(map(json.loads, out.splitlines()))
        received = [json.loads(line[4:]) for line in err.splitlines() if line.startswith("got {")]
        printed = transcript(*lines, code=code, stderr=err[-500:], billed=billed or Usage())
        return Exchange(engine.outcome(printed), lines, received, err)

    return call


def test_a_turn_is_shown_as_it_happens_and_is_busy_only_while_a_tool_runs(call):
    failure = [{"type": "content", "content": {"type": "text", "text": "No such file\nat all"}}]
    done = call(
        ["say", "A secret is nev"],
        ["say", "er split.\nNow a too"],
        ["say", "l."],
        tool("1", kind="read", title="read"),
        update("tool_call_update", toolCallId="1", status="in_progress", rawInput={"path": "a"}),
        update("tool_call_update", toolCallId="1", status="failed", content=failure),
        tool("2", kind="execute", title="make", rawInput={"command": "make &"}),
        update("notice", severity="info", title="Compacting"),
        DONE,
        update("notice", severity="info", title="Saved"),
    )
    assert done.shown == [
        "A secret is never split.", "Now a tool.", "read: a", "  error: No such file",
        "execute: make &", "Compacting", "Saved", "Done.",
    ]  # fmt: skip
    order = [line.get("text", line["type"]) for line in done.lines]
    assert [each for each in order if each in ("busy", "not_busy", "Compacting", "Saved")] == [
        "busy", "not_busy", "busy", "Compacting", "not_busy", "Saved",
    ]  # fmt: skip
    assert done.outcome == Outcome("finished", "Done.", b"Done.", conversation="s1")
    assert done.sent("session/prompt")[0]["prompt"] == [{"type": "text", "text": "The task"}]


def test_a_coder_may_do_anything_but_saves_no_permission(call):
    done = call(permission("1", kind="execute"), permission("2", kind="switch_mode"), DONE)
    assert {answer["outcome"]["optionId"] for answer in done.answers} == {"the allow_once"}


def test_a_reviewer_only_reads_and_goes_on_after_a_refusal_has_ended_its_turn(call, tmp_path):
    asking = [
        tool("1", kind="read"),
        permission("1", kind="other"),
        permission("2", kind="search"),
        permission("3", kind="edit", title="Write a"),
        permission("4", title="Unknown"),
    ]
    offers = {"agentCapabilities": {"sessionCapabilities": {"additionalDirectories": {}}}}
    script = {"session/prompt": [asking, [["say", APPROVAL]]], "initialize": [[["result", offers]]]}
    done = call(script=script, role="reviewer", adapter={"args": ["--for-the-coder"]})
    chosen = [answer["outcome"]["optionId"] for answer in done.answers]
    assert chosen == ["the allow_once"] * 2 + ["the reject_once"] * 2
    assert done.outcome.answer == APPROVAL.encode()
    assert done.outcome.denials == ("edit: Write a", "other: Unknown")
    (session,) = done.sent("session/new")
    assert not list(Path(session["cwd"]).iterdir())
    assert session["additionalDirectories"] == [
        str(tmp_path / "review"),
        str(tmp_path / "exchange"),
    ]

    stubborn = call(permission("1", kind="edit"), role="reviewer")
    assert (len(stubborn.sent("session/prompt")), stubborn.outcome.answer) == (6, b"")


def test_garbage_huge_lines_and_unknown_methods_do_no_harm(call, monkeypatch):
    monkeypatch.setattr(process, "MAX_LINE_BYTES", 1 << 20)
    done = call(
        ["run", r"printf 'Loading...\n\377\n[1]\n{\042id\042: 2, \042level\042: 30}\n'"],
        ["run", "head -c 3000000 /dev/zero; echo"],
        ["send", {"id": 2, "error": "no object"}],
        ["send", {"method": "session/update", "params": [1]}],
        ["send", {"method": "_vendor/news"}],
        update("new_kind"),
        tool(["odd"], kind=1, status={}, rawInput="x", content=2),
        ["ask", {"method": "fs/write_text_file", "params": {"path": "/a", "content": ""}}],
        ["ask", {"method": "terminal/create", "params": {"command": "true"}}],
        ["say", "x" * 200_000],
    )
    assert (done.outcome.kind, done.outcome.text) == ("finished", "x" * 200_000)
    assert [answer["code"] for answer in done.answers] == [-32601, -32601]
    assert "Loading..." in done.stderr
    assert "left out a line of more than 1 MiB" in done.shown


def test_an_agent_that_does_not_work_is_named_with_the_cause(call, monkeypatch, tmp_path):
    def outcome(*turn, **options):
        found = call(*turn, **options).outcome
        return f"{found.kind}: {found.text}"

    usage_error = outcome(argv=["sh", "-c", "echo Unknown option; exit 2"])
    assert usage_error.startswith("fatal: it exited with code 2 before it had opened a session")
    assert "`--acp`" in usage_error and "Unknown option" in usage_error
    assert outcome(argv=["cat"]).startswith("fatal: Method not found. Check that its command")
    assert outcome(argv=["/nonexistent"]).startswith("fatal: /nonexistent does not start")
    newer = {"initialize": [[["result", {"protocolVersion": 2}]]]}
    assert outcome(script=newer).startswith("fatal: it speaks version 2")

    child = tmp_path / "child"  # it keeps the agent's output open
    crash = outcome(DONE, ["run", f"sleep 600 & echo $! > {child}"], ["exit", 0])
    psutil.Process(int(child.read_text())).kill()
    assert crash.startswith("fault: it exited with code 0 in the middle of its turn")

    monkeypatch.setattr(client, "START_SECONDS", 0)
    assert outcome(argv=["sh", "-c", "cat > /dev/null"]).startswith("fatal: it has not answered")


def test_a_session_is_loaded_and_nothing_in_its_replay_counts(call):
    replay = [["say", "Old.\n"], update("token_usage", usage=tokens(70, 7)), cost(0.5)]
    turn = [update("token_usage", usage=tokens(10, 1)), cost(0.75), DONE]
    billed = Usage.of(input=70, output=7).replace(cost_usd=0.5)
    done = call(*turn, script={"session/load": [replay]}, conversation="s1", billed=billed)
    assert done.outcome.usage == Usage.of(input=10, output=1).replace(cost_usd=0.25)
    assert (done.shown, done.sent("session/new")) == (["Done."], [])

    resuming = {"agentCapabilities": {"sessionCapabilities": {"resume": {}}}}
    done = call(script={"initialize": [[["result", resuming]]]}, conversation="s1")
    assert done.sent("session/resume")[0]["sessionId"] == done.outcome.conversation == "s1"

    unknown = {"session/load": [[["error", {"code": -32603, "message": "Internal error"}]]]}
    assert call(script=unknown, conversation="s1").outcome.kind == "forgotten"
    unable = {"initialize": [[["result", {"agentCapabilities": {}}]]]}
    assert call(script=unable).outcome.conversation is None
    assert call(script=unable, conversation="s1").outcome.kind == "forgotten"


def test_usage_is_counted_once_however_it_is_reported(call):
    chunk = update("agent_message_chunk", _meta={"usage": tokens(10, 1)})
    reply = ["result", {"usage": tokens(10, 1)}]
    assert call(DONE, reply, cost(0)).outcome.usage == Usage.of(input=10, output=1)
    assert call(chunk, chunk, DONE, reply).outcome.usage == Usage.of(input=20, output=2)
    both = call(chunk, update("token_usage", usage=tokens(10, 1)), DONE)
    assert both.outcome.usage == Usage.of(input=10, output=1)
    asked_for = both.sent("initialize")[0]["clientCapabilities"]["session"]
    assert asked_for == {"notices": {}, "tokenUsage": {}}
    total = update("usage_update", cumulativeUsage=tokens(30, 3))
    done = call(chunk, total, cost(5, "credits"), DONE, billed=Usage.of(input=20, output=2))
    assert done.outcome.usage == Usage.of(input=10, output=1)


@pytest.mark.parametrize(
    ("input", "output", "total"), [(100, 20, 120), (70, 20, 120), (100, 15, 120), (70, 15, 120)]
)
def test_cached_tokens_and_thoughts_are_counted_once(input, output, total):
    parts = {"cachedReadTokens": 20, "cachedWriteTokens": 10, "thoughtTokens": 5}
    found = usage.tokens_in(tokens(input, output) | parts | {"totalTokens": total})
    assert found == Usage.of(input=70, cached=20, cache_write=10, output=20)


def test_the_budget_cancels_a_turn_at_its_next_tool(call):
    cancelled = [["wait_for", "session/cancel"], ["result", {"stopReason": "cancelled"}]]
    spending = update("token_usage", usage=tokens(1_000_000, 0))
    rates = {"rates": {"input": 2, "output": 2}}
    done = call(spending, tool("1"), *cancelled, budget=Budget(usd=1), adapter=rates)
    assert (done.outcome.kind, done.outcome.conversation) == ("budget", "s1")
    finishing = call(spending, DONE, budget=Budget(tokens=1))
    assert (finishing.outcome.kind, finishing.shown) == ("finished", ["Done."])
    assert call(cost(0.5), DONE, budget=Budget(usd=1)).shown == ["Done."]
    assert "reported no tokens" in call(budget=Budget(usd=1)).shown[-1]
    assert "reported no tokens" in call(cost(0.5), DONE, budget=Budget(tokens=1)).shown[-1]
    loaded = call(cost(9), cost(9.5), tool("1"), DONE, budget=Budget(usd=1), conversation="s1")
    assert loaded.outcome.kind == "finished"


def test_sigterm_cancels_the_turn_and_keeps_its_usage(call):
    reply = ["result", {"stopReason": "end_turn", "usage": tokens(10, 1)}]
    done = call(DONE, ["run", f"kill {os.getpid()}"], ["wait_for", "session/cancel"], reply)
    assert (done.outcome.kind, done.outcome.usage.tokens) == ("fault", 11)


def test_a_message_is_a_second_prompt_and_is_heard_once_that_is_answered(call, tmp_path):
    inbox.path_of(tmp_path, 3).write_text("Use the helper")
    reply = {"stopReason": "end_turn", "usage": tokens(10, 1)}
    waiting = [tool("1"), ["wait_for", "session/prompt"], DONE]
    done = call(*waiting, ["send", {"id": 3, "result": reply}], ["result", reply], inbox=tmp_path)
    assert done.sent("session/prompt")[1]["prompt"][0]["text"] == "Use the helper"
    assert (done.outcome.kind, done.outcome.heard, done.outcome.usage.tokens) == (
        "finished",
        (3,),
        11,
    )
    assert call(*waiting, ["exit", 1], inbox=tmp_path).outcome.heard == ()
    takers = [
        name for name in ("opencode", "qwen") if registry.resolve(name, "coder", {}).takes_messages
    ]
    assert (takers, ENGINE.takes_messages) == (["opencode"], False)


def test_the_model_and_the_effort_are_selected_in_the_session(call, tmp_path):
    def offering(session, **script):
        return {"session/new": [[["result", session]]], **script}

    group = {"group": "acme", "options": [{"value": "acme/small"}, {"value": "acme/large"}]}
    models = {"id": "m", "category": "model", "currentValue": "acme/small", "options": [group]}
    efforts = {"id": "e", "category": "thought_level", "options": [{"value": "high"}]}
    setting, options = "session/set_config_option", {"configOptions": [models]}
    script = offering(options, **{setting: [[["result", {"configOptions": [models, efforts]}]]]})
    done = call(script=script, model="large", effort="high")
    assert [(each["configId"], each["value"]) for each in done.sent(setting)] == [
        ("m", "acme/large"), ("e", "high"),
    ]  # fmt: skip
    assert done.outcome.model == "acme/large"

    refusing = {setting: [[["error", {"code": -32602, "message": "Invalid params"}]]]}
    wrong = call(script=offering(options, **refusing), model="huge").outcome
    assert wrong.kind == "fatal" and wrong.text.endswith("Choose from: acme/small, acme/large.")

    older = {"models": {"availableModels": [{"modelId": "l", "name": "Large"}]}}
    assert (
        call(script=offering(older), model="Large").sent("session/set_model")[0]["modelId"] == "l"
    )
    assert "pass it with {model}" in call(model="large").outcome.text
    assert "pass it with {effort}" in call(effort="high").outcome.text
    argv = ["sh", "-c", 'echo "$0" >&2; exec "$@"', "{model} at {effort}"]
    argv += acp_script.command(tmp_path, {"session/prompt": [[DONE]]}, sys.executable)
    placed = call(argv=argv, model="large", effort="high")
    assert placed.outcome.kind == "finished" and "large at high" in placed.stderr


def classified(stage="prompt", **result):
    return ENGINE.outcome(transcript({"type": "result", "stage": stage, "time": 60, **result}))


@pytest.mark.parametrize(
    ("reason", "answered", "kind"),
    [
        ("end_turn", True, "finished"),
        ("end_turn", False, "fault"),
        ("cancelled", True, "fault"),
        ("something_new", True, "fault"),
        ("refusal", True, "fatal"),
        ("max_tokens", True, "fatal"),
        ("max_turn_requests", True, "fatal"),
    ],
)
def test_only_a_whole_turn_has_an_answer(reason, answered, kind):
    found = classified(stop_reason=reason, answered=answered, text="HTTP 429: rate limit")
    assert (found.kind, found.answer is not None) == (kind, kind == "finished")


@pytest.mark.parametrize(
    ("stage", "code", "details", "kind"),
    [
        ("session", -32000, "", "login"),
        ("load", -32000, "", "login"),
        ("prompt", 401, "", "login"),
        ("prompt", -32603, "401 Incorrect key", "login"),
        ("prompt", -32603, "Invalid API key provided", "login"),
        ("prompt", -32003, "", "limit"),
        ("prompt", 429, "", "limit"),
        ("prompt", -32603, "Rate limit reached for this API key", "limit"),
        ("prompt", -32603, "Your credit balance is too low (HTTP 400)", "limit"),
        ("prompt", -32004, "", "fault"),
        ("prompt", -32603, "[API Error: 503 The quota service is down]", "fault"),
        ("prompt", -32603, "connect ECONNREFUSED 127.0.0.1:401", "fault"),
        ("prompt", -32603, "It broke after 429 tokens", "fault"),
        ("session", -32603, "fetch failed", "fault"),
        ("session", -32603, "Its settings are not JSON", "fatal"),
        ("prompt", -32603, "The model `x` does not exist", "fatal"),
        ("prompt", -32602, "", "fatal"),
        ("prompt", -32603, "400 prompt is too long", "too_large"),
        ("load", -32002, "", "forgotten"),
    ],
)
def test_errors_are_told_apart(stage, code, details, kind):
    found = classified(stage, error={"code": code, "message": "Oh", "data": {"details": details}})
    assert found.kind == kind and details in found.text


def test_a_limit_has_its_reset_time():
    found = classified(error={"code": 429, "message": "Please retry in 1h30m."})
    assert found.retry_at == datetime(1970, 1, 1, 1, 31, tzinfo=UTC)


def test_what_is_missing_is_named_with_the_fix(monkeypatch):
    with pytest.raises(InputError, match="needs the `command` that starts the agent"):
        registry.resolve("mine", "coder", {"mine": Adapter(kind="acp")})
    assert "the program 'agent'" in ENGINE.missing("coder")
    monkeypatch.setitem(sys.modules, "acp", None)
    assert "the `acp` extra" in ENGINE.missing("coder")


def test_a_command_or_a_plugin_with_a_built_in_name_is_still_used(monkeypatch):
    assert registry.kind_of("qwen", {"qwen": Adapter(command=["qwen", "-y"])}) == registry.CUSTOM
    monkeypatch.setattr(registry, "_plugins", lambda: {"qwen": "loopd.providers.agy:Agy"})
    assert registry.resolve("qwen", "coder", {}).executable == "agy"
