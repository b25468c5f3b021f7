"""The API agent with the real SDKs against the stand-in, mostly in this process."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from email.utils import format_datetime

import pytest

from loopd.providers import registry
from loopd.providers.api import agent, job
from loopd.providers.api.dialects import dialect
from loopd.providers.api.failures import classify
from loopd.providers.api.tools import Toolbox
from loopd.providers.engine import Adapter, Budget, Call, Transcript, Usage
from support import harnesses
from support.harnesses.api import KEY, environment, error, tool

DONE = {"text": "All done."}
LOOK = tool("list_dir")
TOO_LONG = error(400, code="context_length_exceeded")
every_api = pytest.mark.parametrize(
    "api", ["anthropic", "openai", "openai-compatible"], indirect=True
)


class Crash(BaseException):
    pass


class Api:
    """Calls an engine as the runner does, but without a process."""

    def __init__(self, kind, model, root):
        self.kind, self.harness, self.model, self.root = kind, harnesses.load(kind), model, root
        self.adapter = self.harness.adapter(model.url)
        self.cwd, self.state = root / "code", root / "state"
        self.cwd.mkdir()
        self.state.mkdir()
        # The stand-in is the proxy too, and refuses whatever is meant for another host.
        self.env = {"HTTP_PROXY": model.url, "HTTPS_PROXY": model.url, "NO_PROXY": "127.0.0.1"}
        self.env |= {"PATH": "/usr/bin:/bin", "HOME": str(root), self.harness.key_env: KEY}
        self.env["SSL_CERT_DIR"] = str(root)  # loading the real ones would be most of the time

    @property
    def engine(self):
        name = self.harness.name
        return registry.resolve(name, "coder", {name: Adapter(**self.adapter)})

    def command(self, **fields):
        paths = dict.fromkeys(("exchange", "prompt_file", "result_file"), self.root / "unused")
        fields = {"role": "coder", "model": self.harness.model, "base": "HEAD", **paths, **fields}
        with environment(self.env):
            command = self.engine.command(Call(cwd=self.cwd, state=self.state, **fields))
        env = {**self.env, **command.env}
        return command.argv, {name: value for name, value in env.items() if value is not None}

    def __call__(self, *steps, prompt="The task.", billed=None, **fields):
        self.model.steps, self.model.requests = list(steps), []
        out, code = io.StringIO(), None
        with (
            environment(self.command(**fields)[1]),
            contextlib.redirect_stdout(out),
            contextlib.suppress(Crash),
        ):
            agent.run_job(job.AgentJob.model_validate_json(os.environ.pop(job.VARIABLE)), prompt)
            code = 0
        self.lines = out.getvalue().splitlines()
        return self.engine.outcome(
            Transcript(
                stdout=lambda: self.lines,
                complaint=str,
                exit_code=code,
                state=self.state,
                billed=billed or Usage(),
            )
        )

    @property
    def authorization(self):
        headers = self.model.requests[0]["headers"]
        return {name.lower(): value for name, value in headers.items()}.get("authorization")

    @property
    def bodies(self):
        return [request["body"] for request in self.model.requests]

    @property
    def sent(self):
        return [json.dumps(body) for body in self.bodies]


@pytest.fixture
def api(request, model, tmp_path, monkeypatch):
    monkeypatch.setattr(agent, "FIRST_PAUSE", 0)
    return Api(getattr(request, "param", "openai-compatible"), model, tmp_path)


def chunks(*deltas, finish="tool_calls"):
    """A Chat Completions stream with nothing in it but these."""
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": finish}]
    return {"events": [{"choices": [choice]} for choice in choices]}


def calls(*functions):
    return chunks(*({"content": None, "tool_calls": [{"function": f}]} for f in functions))


def appending(word):
    return {"name": "run", "arguments": {"command": f"echo {word} >> log"}}


@every_api
def test_each_token_is_counted_once_in_its_own_kind(api):
    uncached = 2000 if api.kind == "anthropic" else 1600
    first = api(LOOK, DONE)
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
    first = api({**LOOK, "thinking": "Hmm."}, DONE)
    assert wanted in api.sent[1]
    assert "Hmm." not in "".join(api.lines)
    api(DONE, conversation=first.conversation)
    assert wanted in api.sent[0]


@pytest.mark.parametrize("api", ["anthropic"], indirect=True)
def test_the_cache_marks_move_on_and_stay_within_the_four_that_are_allowed(api):
    api(LOOK, LOOK, LOOK, LOOK, DONE)
    marked = ["cache_control" in turn["content"][-1] for turn in api.bodies[-1]["messages"]]
    assert marked == [False] * 6 + [True, False, True]
    assert api.sent[-1].count("cache_control") == 3


def test_after_a_crash_a_started_tool_is_reported_and_never_run_again(api, monkeypatch):
    use = Toolbox.use

    def crashing(self, call):
        result = use(self, call)
        if "second" in call.arguments:
            raise Crash
        return result

    monkeypatch.setattr(Toolbox, "use", crashing)
    first = api(LOOK, calls(*map(appending, ("first", "second", "third"))))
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
    outcome = api(LOOK)
    assert (outcome.kind, len(api.sent)) == ("fatal", 3)
    assert "max_turns" in outcome.text


@pytest.mark.parametrize(
    ("budget", "turns"), [({"usd": 0.005}, 3), ({"tokens": 2100}, 2), ({"seconds": 1e-6}, 1)]
)
def test_a_budget_stops_it_between_turns_and_is_for_this_call_alone(api, budget, turns):
    earlier = api(LOOK, DONE).conversation
    outcome = api(
        tool("run", command="echo x >> log"), budget=Budget(**budget), conversation=earlier
    )
    assert (outcome.kind, len(api.sent)) == ("budget", turns)
    assert (api.cwd / "log").read_text() == "x\n" * turns


@every_api
def test_it_goes_on_when_the_context_is_full_also_after_a_resume(api):
    (api.cwd / "big").write_text("filler\n" * 1500 + "the-latest-words")
    read = tool("read_file", path="big")
    first = api(read, read, TOO_LONG, LOOK, DONE)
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
def test_errors_are_retried_only_if_they_may_pass(api):
    in_stream = {"text": "x", "stream_error": {"type": "api_error", "message": "scripted"}}
    cases = [
        (error(401), "login", 1),
        (error(404), "fatal", 1),
        (error(429), "limit", 1),
        (error(429, headers={"retry-after": 3600}), "limit", 1),
        (error(429, headers={"retry-after-ms": 1}), "limit", 4),
        (error(503), "fault", 4),
        (error(200), "fault", 4),
        (in_stream, "fault", 4),
    ]
    for step, kind, requests in cases:
        outcome = api(step)
        assert (outcome.kind, len(api.sent), outcome.usage) == (kind, requests, Usage()), step
        assert "scripted" in outcome.text
    assert api(error(500), {**LOOK, "cut": True}, {"events": []}, DONE).kind == "finished"
    assert len(api.sent) == 4 and len(set(api.sent)) == 1


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, {"error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}, "too_large"),
        (400, {"message": "This model's maximum context length is 8 tokens."}, "too_large"),
        (400, {"error": {"code": 400, "type": "exceed_context_size_error"}}, "too_large"),
        (413, "<html>", "too_large"),
        (429, {"error": {"message": "Request too large: limit 8, requested 9"}}, "too_large"),
        (400, {"error": {"message": "You have reached your API usage limits."}}, "limit"),
        (400, {"error": {"message": "401: the rate limit tool is unknown"}}, "fatal"),
        (402, None, "limit"),
        (200, {"error": {"code": 429}}, "limit"),
        (200, {"error": {"type": "rate_limit_error"}}, "limit"),
        (200, {"error": {"code": "invalid_api_key"}}, "login"),
        (200, {"error": "out of memory"}, "fault"),
    ],
)
def test_each_servers_way_of_failing_is_understood(status, body, kind):
    assert classify(body, status).kind == kind


def test_a_reset_time_is_read_in_every_form():
    reset = time.time() + 390
    date = datetime.fromtimestamp(reset, UTC)
    unspent = {"x-ratelimit-remaining-requests": "5", "x-ratelimit-reset-requests": "9h"}
    for headers in (
        {"retry-after": "390"},
        {"retry-after": format_datetime(date, usegmt=True)},
        {"x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "6m30s"},
        {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(reset * 1000))},
        {
            "anthropic-ratelimit-tokens-remaining": "0",
            "anthropic-ratelimit-tokens-reset": date.isoformat(),
        },
    ):
        assert classify({}, 429, headers | unspent).retry_at == pytest.approx(reset, abs=10)
    assert classify({}, 429, {"retry-after": "soon"}).retry_at is None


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


def test_arguments_may_be_an_object_or_empty_and_broken_ones_go_back_as_an_error(api):
    empty, broken = {"name": "list_dir", "arguments": ""}, {"name": "run", "arguments": '{"comm'}
    assert api(calls(appending("object"), empty, broken), DONE).kind == "finished"
    asked, *results = api.bodies[1]["messages"][2:]
    assert [result["content"] for result in results] == [
        "[exit code 0]",
        "log",
        'Error: the arguments are not a valid JSON object: {"comm',
    ]
    echoed = [json.loads(call["function"]["arguments"]) for call in asked["tool_calls"]]
    assert echoed == [appending("object")["arguments"], {}, {}]
    assert len({result["tool_call_id"] for result in results}) == 3


def test_calls_and_signed_reasoning_are_put_together_from_their_pieces(api):
    def piece(index, arguments, **start):
        function = {"name": "run" if start else None, "arguments": arguments}
        return {"tool_calls": [{"index": index, "function": function, **start}]}

    def thought(**fields):
        return {"reasoning_details": [{"type": "reasoning.text", "index": 0, **fields}]}

    step = chunks(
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
    outcome = api(chunks({"content": None}, finish="stop"), budget=Budget(usd=1, tokens=1))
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


def test_a_slow_reply_shows_signs_of_life_that_are_not_displayed(api, monkeypatch):
    monkeypatch.setattr(dialect, "HEARTBEAT_SECONDS", 0.01)
    api(tool("read_file", path="absent"), {**DONE, "stall": 0.2})
    assert '{"type": "heartbeat"}' in api.lines
    shown = [said for line in api.lines for said in api.engine.describe(line)]
    assert shown == ["read_file: absent", "  error: absent does not exist", "All done."]


def test_a_compatible_server_gets_its_own_key_or_none_but_nothing_of_openais(api):
    api.env |= dict.fromkeys(("OPENAI_API_KEY", "OPENAI_ORG_ID"), "dummy-for-openai")
    api.env["OPENAI_CUSTOM_HEADERS"] = "X-Key: dummy-for-openai"
    for authorization in (f"Bearer {KEY}", None):
        assert api(tool("run", command="env"), DONE).kind == "finished"
        assert api.authorization == authorization
        assert "dummy-for-openai" not in json.dumps(api.model.requests)
        api.adapter["api_key_env"] = None


def test_what_is_missing_is_named(api):
    def missing(kind, **keys):
        adapters = {"it": Adapter(kind=kind, **keys)}
        return registry.resolve("it", "coder", adapters).missing("coder")

    with environment({"OPENAI_API_KEY": KEY}):
        assert missing("openai") is None
        assert "ANTHROPIC_API_KEY" in missing("anthropic")
        assert missing("anthropic", env={"ANTHROPIC_API_KEY": KEY}) is None
        assert "OTHER" in missing("openai", api_key_env="OTHER")
        assert "base_url" in missing("openai-compatible")
        assert "http://" in missing("openai-compatible", base_url="127.0.0.1:1")
        assert missing("openai-compatible", base_url=api.model.url) is None
    api(DONE)
    assert subprocess.check_output(api.engine.version(), env={}).startswith(b"openai SDK ")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_as_a_program_it_hides_the_key_keeps_the_marker_and_imports_nothing_of_the_project(api):
    api.env |= {"COPY": f"Bearer {KEY}", "LOOPD_MARK_1": "step", "PYTHONPATH": str(api.cwd)}
    api.adapter["env"] = {"SETTING": "from-the-config", "ANOTHER_COPY": KEY}
    (api.cwd / "openai.py").write_text("raise SystemExit('shadowed')")
    api.model.steps = [tool("run", command="env; tr -s '\\0' '\\n' < /proc/$PPID/environ"), DONE]
    argv, env = api.command()
    subprocess.run(argv, env=env, cwd=api.cwd, input=b"The task.", check=True)
    seen = api.bodies[1]["messages"][-1]["content"]
    assert seen.count("LOOPD_MARK_1=step") == seen.count("SETTING=from-the-config") == 2
    assert KEY not in seen + " ".join(argv)
    assert api.authorization == f"Bearer {KEY}"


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
