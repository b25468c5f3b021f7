"""Properties of the engines' output parsers, for any lines, in any order, cut anywhere."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import get_args, get_type_hints
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopd.providers import registry
from loopd.providers.engine import Adapter, Outcome
from loopd.workspace import output
from support.transcripts import transcript

KINDS = get_args(get_type_hints(Outcome)["kind"])
TOKENS = {"input_tokens": 9, "output_tokens": 2}
# For each engine: the events of a call that says "Done.", and then others that it may print.
STREAMS = {
    "claude": (
        [
            {"type": "system", "subtype": "init", "model": "m"},
            {"type": "assistant", "session_id": "s",
             "message": {"content": [{"type": "tool_use", "name": "B", "input": {"url": "u"}}]}},
            {"type": "result", "subtype": "success", "is_error": False, "result": "Done.",
             "usage": TOKENS, "total_cost_usd": 0.5, "permission_denials": [{"tool_name": "B"}]},
        ],
        [
            {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 9}},
            {"type": "user", "message": {"content": [{"is_error": True, "content": "no"}]}},
            {"type": "result", "is_error": True, "errors": ["no"], "api_error_status": 500},
        ],
    ),
    "codex": (
        [
            {"type": "thread.started", "thread_id": "s"},
            {"type": "item.completed", "item": {"type": "agent_message", "text": "Done."}},
            {"type": "turn.completed", "usage": TOKENS},
        ],
        [
            {"type": "item.completed", "item": {"type": "file_change", "changes": [{"path": "a"}]}},
            {"type": "error", "message": "Reconnecting"},
            {"type": "turn.failed", "error": {"message": "rate limit exceeded, again in 2 days"}},
        ],
    ),
    "gemini": (
        [
            {"type": "init", "session_id": "s"},
            {"type": "message", "role": "assistant", "content": "Done."},
            {"type": "result", "status": "success", "stats": TOKENS | {"models": {"m": TOKENS}}},
        ],
        [
            {"type": "tool_use", "tool_id": "1", "tool_name": "B", "parameters": {"query": "q"}},
            {"type": "tool_result", "error": {"type": "policy_violation", "message": "no"}},
            {"type": "result", "timestamp": "2030-01-01T00:00:00Z",
             "error": {"type": "TerminalQuotaError", "message": "retry in 2h"}},
        ],
    ),
    "agy": (
        [
            {"event": "init", "init": {"model": "m", "conversation_id": "s"}},
            {"event": "step_update", "step_type": "tool", "state": "ACTIVE",
             "tool_info": {"parameters": {"a": "b"}}},
            {"event": "result", "status": "SUCCESS", "response": "Done.", "usage": TOKENS},
        ],
        [{"event": "result", "error": "code 429, retry in 2h", "timestamp": 9,
          "denied_actions": [{"action": "B"}]}],
    ),
    "acp": (
        [
            {"type": "usage", "call": {"tokens": 9}, "session": {"cost_usd": 0.5}},
            {"type": "result", "stop_reason": "end_turn", "answered": True, "text": "Done."},
        ],
        [
            {"type": "result", "exit_code": 1},
            {"type": "result", "time": 9, "error": {"code": 429, "message": "retry in 2h"}},
        ],
    ),
    "anthropic": (
        [
            {"type": "conversation", "id": "s"},
            {"type": "usage", "total": {"tokens": 9, "cost_usd": 0.5}},
            {"type": "result", "kind": "finished", "text": "Done."},
        ],
        [
            {"type": "tool", "name": "B", "text": "b"},
            {"type": "result", "kind": "limit", "text": "no", "retry_at": 9},
        ],
    ),
}  # fmt: skip
ODD = [None, True, -1, 10**400, float("nan"), "", "x", "\ud800", "9999-12-31T23:59:59Z", [[]], {}]
each_engine = pytest.mark.parametrize("kind", STREAMS)


def engine(kind):
    """Return the bare engine, since `OutputParser` would hide a crash."""
    nowhere = {"CODEX_HOME": "/nonexistent"}
    return registry.OutputParser(kind, Adapter(env=nowhere)).engine


def outcome(kind, lines, code=0):
    return engine(kind).outcome(replace(transcript(code=code), stdout=lambda: lines))


def damaged(value):
    """Yield each way to leave out one part of the value, or to replace it with an odd one."""
    yield from ODD
    if isinstance(value, list):
        yield from ([other] for item in value for other in damaged(item))
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: other} for other in damaged(item))


def check(kind, events, code):
    lines = list(map(json.dumps, events))
    found = outcome(kind, lines, code)
    assert found.kind in KINDS and isinstance(found.text, str)
    assert all(value is None or 0 <= value < 1e18 for _, value in found.usage)
    assert found.retry_at is None or found.retry_at.tzinfo
    assert all(isinstance(text, str) for line in lines for text in engine(kind).describe(line))


@each_engine
def test_one_odd_field_breaks_nothing(kind):
    good, others = STREAMS[kind]
    for event in (*good, *others):
        for odd in damaged(event):
            check(kind, [*good[:-1], odd], 0)


@each_engine
def test_any_events_in_any_order_have_an_outcome(kind):
    known = [event for events in STREAMS[kind] for event in events]
    events = st.sampled_from(known) | st.sampled_from(
        [odd for event in known for odd in damaged(event)]
    )

    @settings(max_examples=50)
    @given(st.lists(events, max_size=6), st.sampled_from([0, 1, 41, 173, -9, None]))
    def check_any_events(events, code):
        check(kind, events, code)

    check_any_events()


@each_engine
@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.text(max_size=9) | st.just('{"type": "new"}'))))
def test_noise_between_the_events_changes_nothing(kind, noise):
    lines = list(map(json.dumps, STREAMS[kind][0]))
    clean = outcome(kind, lines)
    for position, line in noise:
        lines.insert(position, line)
    assert outcome(kind, lines) == clean
    assert (clean.kind, clean.text) == ("finished", "Done.")


@each_engine
def test_a_stream_that_is_cut_short_is_never_finished(kind):
    whole = "\n".join(map(json.dumps, STREAMS[kind][0]))
    for end in range(len(whole)):
        assert outcome(kind, whole[:end].split("\n")).kind != "finished"


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([b"a", b"\n", b"\r", b"\xff", "é€".encode()]), max_size=30),
    st.sets(st.integers(0, 60)),
    st.integers(1, 8),
)
def test_lines_are_the_same_however_they_arrive(pieces, pauses, chunk):
    data, found, segment = b"".join(pieces), [], 16
    small = mock.patch.multiple(output, SEGMENT_BYTES=segment, _CHUNK=chunk)
    with tempfile.TemporaryDirectory() as folder, small:
        reader = output.LogReader(Path(folder))
        for position in range(len(data)):
            with Path(folder, f"stdout.{position // segment}.log").open("ab") as file:
                file.write(data[position : position + 1])
            if position in pauses:
                found += reader.lines(final=False)
        found += reader.lines()
    expected = data.decode(errors="replace").removesuffix("\n").split("\n") if data else []
    assert found == expected
