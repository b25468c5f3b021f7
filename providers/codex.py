"""OpenAI's Codex CLI, as `codex exec` with its stream of JSON events."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from loopd.providers import (
    agent_files,
    arguments,
    codex_config,
    codex_events,
    codex_sandbox,
    jsonlines,
)
from loopd.providers.codex_config import UserConfig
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
    answer_in_last_message,
)
from loopd.providers.jsonlines import Fields

_UNATTENDED = "--dangerously-bypass-approvals-and-sandbox"
# `-s read-only` is not enough: it reads the whole disk, and in a trusted project it starts the
# repository's MCP servers and obeys its rules. The trust is in the user's config, so ignore it.
_READ_ONLY = "--ignore-user-config --ignore-rules --skip-git-repo-check"
# These act outside the sandbox, which confines only commands and patches.
_UNSANDBOXED_FEATURES = (
    "apps browser_use computer_use hooks image_generation plugins shell_snapshot "
    "skill_mcp_dependency_install view_image"
)
_REVIEWER_SETTINGS = {
    "approval_policy": "never",
    "default_permissions": "loopd-reviewer",
    "web_search": "disabled",
    "allow_login_shell": False,
    "shell_environment_policy.inherit": "core",  # no keys
    # The change under review must not instruct its reviewer through AGENTS.md or a skill.
    "project_doc_max_bytes": 0,
    "skills.include_instructions": False,
    **{f"features.{name}": False for name in _UNSANDBOXED_FEATURES.split()},
}
# Codex sets these in its shells. A nested CLI would act as part of that session.
_PARENT_SESSION_VARIABLES = (
    "CODEX_THREAD_ID CODEX_SESSION_ID CODEX_TOOL_CALL_ID CODEX_CI CODEX_VERSION CODEX_SANDBOX "
    "CODEX_SANDBOX_NETWORK_DISABLED CODEX_PERMISSION_PROFILE CODEX_INTERNAL_ORIGINATOR_OVERRIDE"
)
_LAST_LINES = ({"type": "turn.completed"}, {"type": "turn.failed"})
# Codex prints no event while the model thinks, but this module can log each of the server's pings.
_PING_LOGGER = "codex_api::sse::responses"
_BUSY_LINES = [
    ({"type": "item.started", "item": item}, {"type": "item.completed", "item": item})
    for item in ({"type": "command_execution"}, {"type": "mcp_tool_call"})
]


class Codex(Engine):
    executable = "codex"
    capabilities = {"coder": CODER, "reviewer": READ_ONLY}
    efforts = ("low", "medium", "high", "xhigh", "max", "ultra", "persistent")
    reports = "tokens"
    has_interactive_mode = True
    account = ("CODEX_HOME",)

    def how_to_log_in(self) -> str:
        return "Run `codex login`, or renew its API key"

    def own_files(self) -> list[Path]:
        return [Path(self.environment().get("CODEX_HOME") or Path.home() / ".codex")]

    def sandbox_needs(self, call: Call) -> SandboxNeeds:
        assert call.home is not None
        return replace(codex_sandbox.needs(self._config(), call.home), nesting=call.role != "coder")

    def check_sandbox(self, role: Role, checkouts: Sequence[Path]) -> None:
        codex_sandbox.check(self._config())

    def minimum_version(self) -> str:
        # Older ones drop the effort for a model that they do not know.
        return "0.145.0"

    def check_server(self, role: Role, checkouts: Sequence[Path]) -> None:
        self._config().check_server(role)

    def payer(self) -> str | None:
        config = self._config()
        key = self.adapter.api_key_env or config.provider.get("env_key")
        if key:
            return f"the key in {key}"
        if config.provider_name != "openai" and not config.provider.get("requires_openai_auth"):
            return f"its model provider {config.provider_name}"
        if "CODEX_API_KEY" in self.adapter.env:
            return "the key in its config"
        if self.environment().get("CODEX_API_KEY") and not config.prefers_login:
            return "the key in CODEX_API_KEY"
        return "its saved login"

    def how_to_answer(self, call: Call) -> str:
        return answer_in_last_message(call)

    def command(self, call: Call) -> Command:
        config = self._config()
        config.check_server(call.role)
        argv = [self.program(call.role), *([] if call.interactive else ["exec", "--json"])]
        # Otherwise it waits for a lost network for ever. loopd has its own retries.
        settings: Fields = {"features.unbounded_connection_retries": False}
        env, cwd = self._environment(call, config), None
        if call.role == "reviewer":
            argv += [*_READ_ONLY.split(), f"--cd={call.cwd}", *self._model_flags(call, config)]
            # A provider's command for a token runs where Codex starts, outside its sandbox.
            cwd = next(filter(Path.is_dir, call.user_checkouts), call.state)
            user_settings, secrets = config.standalone_settings()
            settings |= user_settings | _REVIEWER_SETTINGS
            settings["permissions.loopd-reviewer.filesystem"] = self._readable_paths(call)
            env |= secrets
        else:
            argv += [_UNATTENDED, *self.adapter.args]
            settings |= config.overrides() | config.inherited_trust(call)
        if call.home:
            settings, cwd = codex_sandbox.settings_for(call, settings), cwd and call.state
        chosen = {"model": call.model, "model_reasoning_effort": call.effort}
        argv += codex_config.flags(
            settings | {key: value for key, value in chosen.items() if value}
        )
        if call.schema:
            strict = json.dumps(_strict_schema(dict(call.schema)))
            schema = agent_files.write(call.state / "schema.json", strict.encode())
            argv += ["--output-schema", str(schema)]
        if call.conversation:
            argv += ["resume", call.conversation]
        if call.interactive:  # with any `-c`, it does not hand its work to the user's daemon
            return Command(argv, env)
        return Command([*argv, "-"], env, cwd, _LAST_LINES, _BUSY_LINES)

    def outcome(self, transcript: Transcript) -> Outcome:
        complaint = transcript.complaint
        transcript = replace(
            transcript, complaint=lambda: "\n".join(_without_pings(complaint().splitlines()))
        )
        stream = codex_events.CodexStream()
        for line in transcript.stdout():
            stream.add_event(jsonlines.parse(line))
        home = transcript.home or self.own_files()[0]
        rollout = codex_events.Rollout.find(home, stream.thread, confined=bool(transcript.home))
        return replace(
            codex_events.classify(stream, transcript, rollout.written),
            usage=codex_events.usage(stream.totals or rollout.totals).since(transcript.billed),
            model=rollout.model,
            # Until the model has answered once, the thread may not contain the prompt.
            conversation=stream.thread if stream.answered else None,
        )

    def describe(self, line: str) -> list[str]:
        event = jsonlines.parse(line)
        return codex_events.describe(event) if "type" in event else _without_pings([line])

    def _config(self) -> UserConfig:
        return UserConfig(self.own_files()[0], self.adapter, self.environment())

    def _environment(self, call: Call, config: UserConfig) -> dict[str, str | None]:
        env: dict[str, str | None] = dict.fromkeys(_PARENT_SESSION_VARIABLES.split())
        env |= config.variables() | self.adapter.env
        # A coder's shells inherit the variable, and it would replace a Rust project's own default.
        log_filter = self.environment().get("RUST_LOG")
        if log_filter or call.role == "reviewer" or not (call.cwd / "Cargo.toml").exists():
            env["RUST_LOG"] = f"{log_filter or 'error'},{_PING_LOGGER}=debug"
        return env

    def _model_flags(self, call: Call, config: UserConfig) -> list[str]:
        """Return those of a coder's flags that select the model, for a reviewer."""
        args = self.adapter.args
        flags = ["--oss", f"--local-provider={config.provider_name}"] if "--oss" in args else []
        model = call.model or arguments.last_value(args, "--model", "-m")
        return [*flags, f"--model={model}"] if model else flags

    def _readable_paths(self, call: Call) -> dict[str, str]:
        """Return the paths that a reviewer may read.

        They include Codex's own program, through which its sandbox starts each command.
        """
        name = self.program(call.role)
        program = Path(shutil.which(name, path=self.adapter.env.get("PATH")) or name).resolve()
        packages = [folder for folder in program.parents if folder.name == "node_modules"]
        helpers = [program.parent.parent / folder for folder in ("codex-path", "codex-resources")]
        own = packages[-1:] or [path for path in (program, *helpers) if path.exists()]
        paths = [call.cwd, call.exchange, *own, *map(Path, self.adapter.read)]
        return dict.fromkeys([":minimal", *(str(path.resolve()) for path in paths)], "read")


def _without_pings(lines: list[str]) -> list[str]:
    return [line for line in lines if f" DEBUG {_PING_LOGGER}: " not in line]


def _strict_schema(schema: Any) -> Any:
    """Return the schema with every key required and no others allowed, as OpenAI demands."""
    if isinstance(schema, list):
        return [_strict_schema(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    strict = {key: _strict_schema(part) for key, part in schema.items()}
    if schema.get("type") == "object":
        strict |= {"required": list(schema.get("properties", ())), "additionalProperties": False}
    return strict
