"""Runs loopd's API agent in the test's own process, with the real SDKs against the stand-in."""

import contextlib
import io
import json
import os

import pytest

from loopd.providers import registry
from loopd.providers.api import agent, job
from loopd.providers.engine import Adapter, Call, Transcript, Usage
from support import harnesses
from support.harnesses.api import KEY, environment, tool

DONE = {"text": "All done."}
LIST_DIR = tool("list_dir")
every_api = pytest.mark.parametrize(
    "api", ["anthropic", "openai", "openai-compatible"], indirect=True
)


class Crash(BaseException):
    pass


class InProcessAgent:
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


def chat_stream(*deltas, finish="tool_calls"):
    """Return a step that streams only these Chat Completions deltas."""
    choices = [*({"delta": delta} for delta in deltas), {"finish_reason": finish}]
    return {"events": [{"choices": [choice]} for choice in choices]}


def chat_tool_calls(*functions):
    return chat_stream(
        *({"content": None, "tool_calls": [{"function": function}]} for function in functions)
    )


def append_call(word):
    return {"name": "run", "arguments": {"command": f"echo {word} >> log"}}
