"""The engines for model APIs. Each starts loopd's own agent, which alone loads the SDKs."""

import sys
from dataclasses import replace
from typing import Any, ClassVar, get_args, get_type_hints

from loopd.common.redaction import SHORTEST_SECRET
from loopd.providers import jsonlines
from loopd.providers.api import job
from loopd.providers.engine import (
    CODER,
    READ_ONLY,
    Call,
    Command,
    Engine,
    Outcome,
    Role,
    Transcript,
    Usage,
    unfinished,
)
from loopd.providers.jsonlines import Fields, number, table, text

# What one model's shell prints goes to that model's server, so it gets no other's key either.
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY")
_ENDINGS = get_args(get_type_hints(Outcome)["kind"])


class _Api(Engine):
    executable = sys.executable
    capabilities = {"coder": CODER, "reviewer": READ_ONLY}
    needs_model = True
    reports = "tokens"

    dialect: ClassVar[job.DialectName]
    sdk: ClassVar[str]
    usual_key_env: ClassVar[str | None] = None
    withheld: ClassVar[tuple[str, ...]] = _KEYS
    """Variables that the agent does not inherit."""

    @property
    def key_env(self) -> str | None:
        return self.adapter.api_key_env or self.usual_key_env

    def missing(self, role: Role) -> str | None:
        if self.key_env and not self._key():
            return f"an API key in {self.key_env}. Set that variable"
        if not (self.adapter.base_url or "http://").startswith(("http://", "https://")):
            return "a `base_url` that starts with http:// or https://. Correct it under [adapters]"
        return None

    def version(self) -> list[str]:
        code = f"import importlib.metadata as m; print('{self.sdk} SDK', m.version('{self.sdk}'))"
        return [sys.executable, "-I", "-c", code]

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
        key = self._key()
        wanted = job.AgentJob(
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
        )
        copies = [name for name, value in self.environment().items() if _holds(value, key)]
        hidden = dict.fromkeys([*self.withheld, *copies])
        return Command(
            # Isolated, so that no file of the project can stand in for a module.
            [sys.executable, "-I", "-m", "loopd.providers.api"],
            {**self.adapter.env, **hidden, job.VARIABLE: wanted.model_dump_json()},
            last_lines=[{"type": "result"}],
        )

    def outcome(self, transcript: Transcript) -> Outcome:
        last = {text(e.get("type")): e for e in map(jsonlines.parse, transcript.stdout())}
        # A running total, so what a crash kept from being counted is made up for in the next call.
        total = _usage(table(last.get("usage", {}).get("total")))
        return replace(
            _ending(last.get("result"), transcript),
            usage=total.since(transcript.billed),
            conversation=text(last.get("conversation", {}).get("id")) or None,
        )

    def describe(self, line: str) -> list[str]:
        event = jsonlines.parse(line)
        said = text(event.get("text"))
        match event.get("type"):
            case None:
                return [line]
            case "said" | "notice":
                return said.splitlines()
            case "tool":
                return [f"{event.get('name')}: {said}" if said else text(event.get("name"))]
            case "tool_error":
                return [f"  error: {said}"]
        return []

    def _key(self) -> str:
        return self.environment().get(self.key_env or "", "").strip()


class Anthropic(_Api):
    dialect, sdk, usual_key_env = "messages", "anthropic", "ANTHROPIC_API_KEY"
    account = ("ANTHROPIC_BASE_URL",)
    efforts = ("low", "medium", "high", "xhigh", "max")
    # The newest that genai-prices knows, so that a budget in dollars holds with no config.
    default_model = "claude-sonnet-5-5"


class OpenAI(_Api):
    dialect, sdk, usual_key_env = "responses", "openai", "OPENAI_API_KEY"
    account = ("OPENAI_BASE_URL",)
    efforts = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
    default_model = "gpt-6.2-sol"


class OpenAICompatible(_Api):
    dialect, sdk = "chat", "openai"
    efforts = OpenAI.efforts
    # The SDK would send these to whichever server it talks to.
    withheld = (*_KEYS, "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_CUSTOM_HEADERS")

    def missing(self, role: Role) -> str | None:
        if not self.adapter.base_url:
            return 'a `base_url`, such as "http://127.0.0.1:8080/v1". Give it under [adapters]'
        return super().missing(role)


def _holds(value: str, key: str) -> bool:
    """A local server's key may be a word like "x", which is part of many harmless values."""
    return key in value if len(key) >= SHORTEST_SECRET else bool(key) and value.strip() == key


def _usage(total: Fields) -> Usage:
    return Usage.model_validate({name: number(total.get(name)) for name in Usage.model_fields})


def _ending(result: Fields | None, transcript: Transcript) -> Outcome:
    if result is None:
        return unfinished(transcript)
    said = text(result.get("text"))
    kind: Any = result.get("kind") if result.get("kind") in _ENDINGS else "fatal"
    if kind == "finished":
        return Outcome("finished", said, answer=said.encode(errors="replace"))
    return Outcome(kind, said, retry_at=jsonlines.moment(result.get("retry_at")))
