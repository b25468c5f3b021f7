"""The engines for model APIs. Each starts loopd's own agent, which alone loads the SDKs."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, get_args, get_type_hints

from loopd.common.redaction import SHORTEST_SECRET
from loopd.providers import jsonlines, programs, servers
from loopd.providers.api import job
from loopd.providers.engine import (
    CODER,
    READ_ONLY,
    Call,
    Command,
    Engine,
    Outcome,
    Role,
    SandboxNeeds,
    Transcript,
    finished,
    unfinished,
)
from loopd.providers.jsonlines import Fields, text
from loopd.providers.report import PrintedReport, usage_in

# A shell's output goes to the model's server, so the shell gets no other provider's key either.
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY")
_HEADERS = {"ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"}
_SDK_MINIMUMS = {"anthropic": "2.0.0", "openai": "3.0.0"}  # as in pyproject.toml
_OUTCOME_KINDS = get_args(get_type_hints(Outcome)["kind"])


class _ApiEngine(Engine):
    executable = sys.executable
    capabilities = {"coder": CODER, "reviewer": READ_ONLY}
    needs_model = True
    reports = "tokens"
    takes_messages = True

    dialect: ClassVar[job.DialectName]
    sdk: ClassVar[str]
    default_server: ClassVar[str] = ""
    default_key_env: ClassVar[str | None] = None
    withheld: ClassVar[tuple[str, ...]] = _KEYS
    """Variables that the agent does not inherit."""

    @property
    def key_env(self) -> str | None:
        return self.adapter.api_key_env or self.default_key_env

    def missing(self, role: Role) -> str | None:
        if self.key_env and not self._key():
            return f"an API key in {self.key_env}. Set that variable"
        if not (self.adapter.base_url or "http://").startswith(("http://", "https://")):
            return "a `base_url` that starts with http:// or https://. Correct it under [adapters]"
        return None

    def version(self) -> list[str]:
        return programs.sdk_version(self.sdk)

    def program(self, role: Role) -> str:
        return sys.executable

    def installation(self) -> list[Path]:
        return programs.own_installation()

    def sandbox_needs(self, call: Call) -> SandboxNeeds:
        """Its key comes with its job. The variables are the SDK's other settings."""
        url = self._own_url() or jsonlines.first_text(map(os.environ.get, self.account))
        names = [
            f"{self.sdk.upper()}_{name}" for name in ("CUSTOM_HEADERS", "ORG_ID", "PROJECT_ID")
        ]
        return SandboxNeeds(servers=[url or self.default_server], variables=[*self.account, *names])

    def minimum_version(self) -> str:
        return _SDK_MINIMUMS[self.sdk]

    def check_server(self, role: Role, checkouts: Sequence[Path]) -> None:
        gateway = self._replaced_gateway()
        if gateway and not self.adapter.api_key_env and self.key_env not in self.adapter.env:
            credential = f"your key for {servers.host_of(gateway)}"
            raise servers.needs_own_key(self._own_url(), credential)

    def payer(self) -> str | None:
        if self.key_env in self.adapter.env:
            return "the key in its config"
        return self.key_env and f"the key in {self.key_env}"

    def how_to_log_in(self) -> str:
        if self.key_env:
            return f"Put a valid API key in {self.key_env}"
        return "Name the variable that holds its API key with `api_key_env` under [adapters]"

    def how_to_answer(self, call: Call) -> str:
        return (
            "Your last message must be that JSON object alone, with no words before or after it. "
            "You cannot write files: if anything above asks you to write one, answer in this way "
            "instead."
        )

    def command(self, call: Call) -> Command:
        self.check_server(call.role, call.user_checkouts)
        key = self._key()
        agent_job = job.AgentJob(
            dialect=self.dialect,
            key=key,
            adapter=self.adapter.model_copy(update={"env": {}}),
            role=call.role,
            cwd=call.cwd,
            exchange=call.exchange,
            state=call.state,
            base=call.base,
            model=call.model or "",
            effort=call.effort,
            conversation=call.conversation,
            budget=call.budget,
            inbox=call.inbox,
        )
        copies = [name for name, value in self.environment().items() if _contains_key(value, key)]
        headers = _HEADERS - self.adapter.env.keys() if self._replaced_gateway() else ()
        hidden = dict.fromkeys([*self.withheld, *copies, *headers])
        return Command(
            # Isolated, so that no file of the project can shadow a module.
            [sys.executable, "-I", "-m", "loopd.providers.api"],
            {**self.adapter.env, **hidden, job.VARIABLE: agent_job.model_dump_json()},
            last_lines=[{"type": "result"}],
            busy_lines=[({"type": "tool", "name": "run"}, {"type": "tool_done"})],
        )

    def outcome(self, transcript: Transcript) -> Outcome:
        report = PrintedReport(transcript.stdout())
        # This is a running total, so the next call counts any usage that a crash has lost.
        total = usage_in(report.last("usage").get("total"))
        return replace(
            _outcome(report.last("result"), transcript),
            usage=total.since(transcript.billed),
            conversation=report.id_of("conversation"),
            heard=tuple(report.heard),
        )

    def describe(self, line: str) -> list[str]:
        event = jsonlines.parse(line)
        message = text(event.get("text"))
        match event.get("type"):
            case None:
                return [line]
            case "said" | "notice":
                return message.splitlines()
            case "heard":
                return ["the user's message is passed on"]
            case "tool":
                return [f"{event.get('name')}: {message}" if message else text(event.get("name"))]
            case "tool_error":
                return [f"  error: {message}"]
        return []

    def _own_url(self) -> str:
        return self.adapter.base_url or jsonlines.first_text(
            map(self.adapter.env.get, self.account)
        )

    def _replaced_gateway(self) -> str | None:
        """Return the environment's gateway, if the adapter names another server.

        The environment's key and headers belong to that gateway.
        """
        gateway = jsonlines.first_text(map(os.environ.get, self.account))
        return gateway if servers.differ(self._own_url(), gateway) else None

    def _key(self) -> str:
        return self.environment().get(self.key_env or "", "").strip()


class Anthropic(_ApiEngine):
    dialect, sdk, default_key_env = "messages", "anthropic", "ANTHROPIC_API_KEY"
    account, default_server = ("ANTHROPIC_BASE_URL",), "api.anthropic.com"
    efforts = ("low", "medium", "high", "xhigh", "max")
    # The newest that genai-prices knows, so that a budget in dollars works with no config.
    default_model = "claude-sonnet-5-5"


class OpenAI(_ApiEngine):
    dialect, sdk, default_key_env = "responses", "openai", "OPENAI_API_KEY"
    account, default_server = ("OPENAI_BASE_URL",), "api.openai.com"
    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    default_model = "gpt-6.2-sol"


class OpenAICompatible(_ApiEngine):
    dialect, sdk = "chat", "openai"
    efforts = OpenAI.efforts
    # The SDK would send these to whichever server it talks to.
    withheld = (*_KEYS, "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS")

    def missing(self, role: Role) -> str | None:
        if not self.adapter.base_url:
            return 'a `base_url`, such as "http://127.0.0.1:8080/v1". Give it under [adapters]'
        return super().missing(role)


def _contains_key(value: str, key: str) -> bool:
    """Return whether a variable's value contains the key.

    A local server's key may be a word like "x", which is part of many harmless values.
    """
    if len(key) >= SHORTEST_SECRET:
        return key in value
    return bool(key) and value.strip() == key


def _outcome(result: Fields, transcript: Transcript) -> Outcome:
    if not result:
        return unfinished(transcript)
    message = text(result.get("text"))
    kind: Any = result.get("kind") if result.get("kind") in _OUTCOME_KINDS else "fatal"
    if kind == "finished":
        return finished(message)
    return Outcome(kind, message, retry_at=jsonlines.moment(result.get("retry_at")))
