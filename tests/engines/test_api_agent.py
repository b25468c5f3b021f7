"""The API agent's tool loop: crashes, budgets, a full context and truncated replies."""

import pytest

from loopd.providers.api.dialects import dialect
from loopd.providers.api.tools import Toolbox
from loopd.providers.engine import Budget
from support.api_agent import DONE, LIST_DIR, Crash, append_call, chat_tool_calls, every_api
from support.harnesses.api import error, tool

TOO_LONG = error(400, code="context_length_exceeded")


def test_after_a_crash_a_started_tool_is_reported_and_never_run_again(api, monkeypatch):
    use = Toolbox.use

    def crashing(self, call):
        result = use(self, call)
        if "second" in call.arguments:
            raise Crash
        return result

    monkeypatch.setattr(Toolbox, "use", crashing)
    first = api(LIST_DIR, chat_tool_calls(*map(append_call, ("first", "second", "third"))))
    assert (first.kind, first.usage.tokens) == ("fault", 1050)
    (transcript,) = api.state.iterdir()
    with transcript.open("ab") as file:
        file.write(b'{"kind":"result","call":"')

    # As if the crash had also taken the output, so that nothing of the first call was counted.
    second = api(DONE, prompt="Go on.", conversation=first.conversation)
    assert (second.kind, second.usage.tokens) == ("finished", 2100)
    *_, asked, done, started, waiting, prompt = api.bodies[0]["messages"]
    results = [done, started, waiting]
    assert [result["tool_call_id"] for result in results] == [c["id"] for c in asked["tool_calls"]]
    assert [result["content"].split()[0] for result in results] == ["[exit", "Interrupted:", "Not"]
    assert prompt["content"] == "Go on."
    assert api(DONE, conversation=first.conversation).kind == "finished"
    assert (api.cwd / "log").read_text().split() == ["first", "second"]


def test_an_unknown_or_damaged_conversation_is_forgotten(api):
    known = api(DONE).conversation
    (transcript,) = api.state.iterdir()
    transcript.write_bytes(b"damaged\n" + transcript.read_bytes())
    for conversation in ("unknown", known):
        assert api(DONE, conversation=conversation).kind == "forgotten"
        assert not api.sent


def test_the_turn_cap_ends_a_model_that_never_stops(api):
    api.adapter["max_turns"] = 3
    outcome = api(LIST_DIR)
    assert (outcome.kind, len(api.sent)) == ("fatal", 3)
    assert "max_turns" in outcome.text


@pytest.mark.parametrize(
    ("budget", "turns"), [({"usd": 0.005}, 3), ({"tokens": 2100}, 2), ({"seconds": 1e-6}, 1)]
)
def test_a_budget_stops_it_between_turns_and_is_for_this_call_alone(api, budget, turns):
    earlier = api(LIST_DIR, DONE).conversation
    outcome = api(
        tool("run", command="echo x >> log"), budget=Budget(**budget), conversation=earlier
    )
    assert (outcome.kind, len(api.sent)) == ("budget", turns)
    assert (api.cwd / "log").read_text() == "x\n" * turns


@every_api
def test_it_continues_when_the_context_is_full_also_after_a_resume(api):
    (api.cwd / "big").write_text("filler\n" * 1500 + "the-latest-words")
    read = tool("read_file", path="big")
    first = api(read, read, TOO_LONG, LIST_DIR, DONE)
    assert first.kind == "finished"
    full, short = api.sent[2:4]
    assert len(short) < len(full) / 2
    assert "The task." in short and "the-latest-words" in short
    api(DONE, conversation=first.conversation)
    assert len(api.sent[0]) < len(full) / 2


def test_a_prompt_that_does_not_fit_by_itself_is_too_large(api):
    assert (api(TOO_LONG).kind, len(api.sent)) == ("too_large", 1)
    assert api(tool("run", command="seq 9000"), TOO_LONG).kind == "too_large"
    assert api.bodies[-1]["messages"][1:] == [{"role": "user", "content": "The task."}]


@every_api
def test_a_truncated_or_refused_reply_is_paid_for_but_never_acted_on(api):
    too_long, refusal = {
        "anthropic": ("max_tokens", "refusal"),
        "openai": ("max_output_tokens", "content_filter"),
        "openai-compatible": ("length", "content_filter"),
    }[api.kind]
    api.adapter["max_output_tokens"] = 77
    write = tool("write_file", path="half", content="the-half-reply")
    outcome = api({**write, "stop": too_long})
    assert (outcome.kind, outcome.usage.output) == ("fatal", 150)
    assert 'tokens": 77' in api.sent[0]
    assert api({**write, "stop": too_long}, DONE).kind == "finished"
    assert "too long" in api.sent[1] and "the-half-reply" not in api.sent[1]
    assert (api({**write, "stop": refusal}).kind, len(api.sent)) == ("fatal", 1)
    assert not (api.cwd / "half").exists()


def test_a_model_that_repeats_until_it_is_cut_short_is_not_said_to_need_more_tokens(api):
    task, own = (" ".join(f"{word}{n}" for n in range(30)) for word in ("task", "own"))
    for text, cause in ((task, "repeating"), ("I will. " * 30, "repeating"), (own, "Raise")):
        outcome = api({"text": text, "stop": "length"}, prompt=task)
        assert outcome.kind == "fatal" and cause in outcome.text
        assert ("only repeated" in api.sent[1]) == (cause == "repeating")


def test_a_slow_reply_prints_heartbeats_that_are_not_displayed(api, monkeypatch):
    monkeypatch.setattr(dialect, "HEARTBEAT_SECONDS", float("inf"))
    api(DONE)
    assert '{"type": "heartbeat"}' not in api.lines
    monkeypatch.setattr(dialect, "HEARTBEAT_SECONDS", -1)  # every reply counts as slow
    api(tool("read_file", path="absent"), DONE)
    assert '{"type": "heartbeat"}' in api.lines
    shown = [text for line in api.lines for text in api.engine.describe(line)]
    assert shown == ["read_file: absent", "  error: absent does not exist", "All done."]
