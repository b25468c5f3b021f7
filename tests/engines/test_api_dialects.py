"""How each API's requests are built and its replies are parsed."""

import json
import subprocess
import sys

import pytest

from loopd.providers.api.dialects import dialect
from loopd.providers.engine import Budget, Usage
from support.api_agent import DONE, LIST_DIR, append_call, chat_stream, chat_tool_calls, every_api
from support.harnesses.api import KEY


@every_api
def test_each_token_is_counted_once_in_its_own_kind(api):
    uncached = 2000 if api.kind == "anthropic" else 1600
    first = api(LIST_DIR, DONE)
    assert (first.kind, first.answer) == ("finished", b"All done.")
    assert KEY in json.dumps(api.model.requests[0]["headers"])
    assert first.usage == Usage.of(input=uncached, cached=400, output=100)
    second = api(DONE, conversation=first.conversation, billed=first.usage)
    assert second.usage == Usage.of(input=uncached // 2, cached=200, output=50)


@every_api
def test_reasoning_goes_back_as_it_came_also_after_a_resume(api):
    wanted = {
        "anthropic": '{"type": "thinking", "thinking": "Hmm.", "signature": "signed"}',
        "openai": '"summary": [], "encrypted_content": "Hmm."',
        "openai-compatible": '"reasoning_content": "Hmm."',
    }[api.kind]
    first = api({**LIST_DIR, "thinking": "Hmm."}, DONE)
    assert wanted in api.sent[1]
    assert "Hmm." not in "".join(api.lines)
    api(DONE, conversation=first.conversation)
    assert wanted in api.sent[0]


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
def test_the_cache_breakpoints_advance_and_stay_within_the_four_that_are_allowed(api):
    api(LIST_DIR, LIST_DIR, LIST_DIR, LIST_DIR, DONE)
    marked = ["cache_control" in turn["content"][-1] for turn in api.bodies[-1]["messages"]]
    assert marked == [False] * 6 + [True, False, True]
    assert api.sent[-1].count("cache_control") == 3


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
def test_a_high_effort_has_room_to_think_unless_the_adapter_sets_a_limit(api):
    def limit(effort):
        api(DONE, effort=effort)
        return api.bodies[0]["max_tokens"]

    assert min(limit("xhigh"), limit("max")) >= 64_000 > limit(None)
    api.adapter["max_output_tokens"] = 9
    assert limit("max") == 9


@pytest.mark.parametrize("api", ["openai"], indirect=True)
@pytest.mark.parametrize(("effort", "asked"), [(None, False), ("none", False), ("low", True)])
def test_encrypted_reasoning_is_asked_for_only_with_an_effort(api, effort, asked):
    api(DONE, effort=effort)
    assert ("reasoning.encrypted_content" in api.sent[0]) == asked


@every_api
def test_a_servers_pings_are_a_sign_of_life(api, monkeypatch):
    monkeypatch.setattr(dialect, "HEARTBEAT_SECONDS", 0)
    api(DONE)
    without_pings = api.lines.count('{"type": "heartbeat"}')
    assert api(DONE | {"pings": 2}).kind == "finished"
    assert api.lines.count('{"type": "heartbeat"}') == without_pings + 2


def test_arguments_may_be_an_object_or_empty_and_broken_ones_go_back_as_an_error(api):
    empty, broken = {"name": "list_dir", "arguments": ""}, {"name": "run", "arguments": '{"comm'}
    assert api(chat_tool_calls(append_call("object"), empty, broken), DONE).kind == "finished"
    asked, *results = api.bodies[1]["messages"][2:]
    assert [result["content"] for result in results] == [
        "[exit code 0]",
        "log",
        'Error: the arguments are not a valid JSON object: {"comm',
    ]
    echoed = [json.loads(call["function"]["arguments"]) for call in asked["tool_calls"]]
    assert echoed == [append_call("object")["arguments"], {}, {}]
    assert len({result["tool_call_id"] for result in results}) == 3


def test_calls_and_signed_reasoning_are_put_together_from_their_pieces(api):
    def piece(index, arguments, **start):
        function = {"name": "run" if start else None, "arguments": arguments}
        return {"tool_calls": [{"index": index, "function": function, **start}]}

    def thought(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

    step = chat_stream(
        *(thought(text="H"), thought(text="m"), thought(signature="signed")),
        *(piece(0, '{"command":', id="a", extra_content="kept"), piece(1, '{"command":', id="b")),
        *(piece(0, '"echo A"}'), piece(1, '"echo B"}')),
    )
    api(step, DONE)
    asked, *results = api.bodies[1]["messages"][2:]
    assert [(r["tool_call_id"], r["content"][0]) for r in results] == [("a", "A"), ("b", "B")]
    assert asked["tool_calls"][0]["extra_content"] == "kept"
    assert asked.items() >= thought(text="Hm", signature="signed").items()


def test_no_usage_is_unknown_and_null_content_is_no_text(api):
    outcome = api(chat_stream({"content": None}, finish="stop"), budget=Budget(usd=1, tokens=1))
    assert (outcome.kind, outcome.answer, outcome.usage) == ("finished", b"", Usage())


def test_a_server_may_answer_without_a_stream_and_name_its_own_price(api):
    choice = {"message": {"content": "Whole \ud800."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 7, "completion_tokens": 3, "cost": 0.25}
    outcome = api({"status": 200, "body": {"choices": [choice], "usage": usage}})
    assert (outcome.text, outcome.usage.tokens, outcome.usage.cost_usd) == ("Whole ?.", 10, 0.25)


def test_a_verdict_needs_no_schema_mode_and_no_temperature_is_sent(api):
    raw = '```json\n{"verdict": "APPROVED", "verdict": "twice"}\n```'
    assert api({"text": raw}, role="reviewer", schema={"type": "object"}).answer == raw.encode()
    assert set(api.bodies[0]) == {"model", "messages", "tools", "stream", "stream_options"}


@pytest.mark.parametrize(
    ("name", "sdk"), [("messages", "anthropic"), ("responses", "openai"), ("chat", "openai")]
)
def test_only_the_sdk_of_the_dialect_in_use_is_loaded(name, sdk):
    code = (
        "import sys; from loopd.providers.api import agent; "
        "agent.dialects.load(sys.argv[1]); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-I", "-c", code, name], env={}, text=True)
    assert {"anthropic", "openai"} & set(loaded.split()) == {sdk}
