"""Qwen Code."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loopd.common.errors import InputError
from loopd.providers import agent_files, servers
from loopd.providers.acp.agents.qwen_settings import SYSTEM_FILE, QwenSettings
from loopd.providers.acp.engine import AcpEngine
from loopd.providers.engine import Call, Outcome, Role, SandboxNeeds, Transcript
from loopd.providers.jsonlines import merged

# It would pay for requests whose answers nobody reads, and keep notes on folders that are removed.
_FOR_ANY_ROLE = {
    "general": {"enableAutoUpdate": False},
    "ui": {"enableFollowupSuggestions": False},
    "memory": dict.fromkeys(
        ("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False
    ),
    "tools": {"disabled": ["ask_user_question", "enter_plan_mode", "exit_plan_mode"]},
}
# The change under review must not hide files from its reviewer.
_FOR_REVIEWER = {
    "context": {"fileFiltering": {"respectGitIgnore": False, "respectQwenIgnore": False}}
}
_IN_SANDBOX = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "context": {"includeDirectories": []},
    # Its own sandbox is a container, and the commands are programs of the user's.
    "tools": {"sandbox": False, "discoveryCommand": "", "callCommand": ""},
}
_NOT_FOR_REVIEWER = "run_shell_command,monitor,write_file,edit,notebook_edit,agent,skill,web_fetch"
_PREFERENCES = "general model modelProviders providerProtocol context security tools permissions"
_INSTRUCTIONS = ("QWEN.md", "output-language.md", "rules", "agents", "skills")
# It names a model as in `$runtime|openai|NAME(openai)`.
_MODEL_ID = re.compile(r"^\$runtime\|[\w-]+\||\([\w-]+\)$")


class Qwen(AcpEngine):
    executable, arguments = "qwen", ("--acp", "--approval-mode=default")
    resume_flag = "--resume"
    monitor = "loopd.providers.acp.agents.qwen_monitor:QwenMonitor"
    # A session offers an effort for few models, but its settings take one for any.
    efforts, selects_effort = ("low", "medium", "high", "xhigh", "max"), False
    account = ("QWEN_HOME", "OPENAI_BASE_URL")

    def minimum_version(self) -> str:
        return "0.24.4"

    def how_to_log_in(self) -> str:
        return "Start `qwen` and type /auth, or renew its API key"

    def own_files(self) -> list[Path]:
        return [self._settings(()).folder / "extension-store"]  # it takes a lock there

    def own_settings(self, checkouts: Sequence[Path]) -> list[Path]:
        return [self._settings(()).folder]

    def check_server(self, role: Role, checkouts: Sequence[Path]) -> None:
        servers.require_checkout(checkouts)
        if self.adapter.base_url and not self.adapter.api_key_env:
            raise servers.needs_own_key(self.adapter.base_url, "your key")

    def sandbox_needs(self, call: Call) -> SandboxNeeds:
        settings = self._settings(call.user_checkouts)
        kept = {key: settings.saved[key] for key in _PREFERENCES.split() if key in settings.saved}
        return SandboxNeeds(
            servers=settings.in_use(call.model)[0],
            variables=["QWEN_CODE_NO_RELAUNCH", "QWEN_CODE_MAX_*", "QWEN_STREAM_*"],
            env={"QWEN_HOME": str(call.home), "METADATA_SERVER_DETECTION": "none"},
            files={"settings.json": json.dumps(merged(kept, _IN_SANDBOX))}
            | {name: settings.folder / name for name in _INSTRUCTIONS},
        )

    def agent_command(self, call: Call) -> list[str]:
        flags = ["--include-directories={run_dir}", *(["--model={model}"] if call.model else [])]
        if call.role == "reviewer":  # the safe mode has no hooks, extensions or MCP servers
            flags += ["--include-directories={cwd}", "--safe-mode"]
            flags += [f"--exclude-tools={_NOT_FOR_REVIEWER}"]
        return [*super().agent_command(call), *flags]

    def agent_environment(self, call: Call) -> dict[str, str | None]:
        self.check_server(call.role, call.user_checkouts)
        settings = self._settings(call.user_checkouts)
        if self.adapter.api_key_env and settings.has_own_entry(call.model):
            raise InputError(
                "it ignores `base_url` and `api_key_env` for a model that its settings list under "
                "`modelProviders`. Remove them from its adapter, or choose another model."
            )
        if not call.home:
            with suppress(OSError):  # it makes this as it starts, which Landlock would refuse
                (settings.folder / "extensions").mkdir(parents=True, exist_ok=True)
        content = merged(_FOR_ANY_ROLE, settings.overrides)
        content = merged(content, _FOR_REVIEWER if call.role == "reviewer" else {})
        if call.effort:
            content = merged(content, {"model": {"reasoningEffort": call.effort}})
        file = agent_files.write(call.state / "qwen-settings.json", json.dumps(content).encode())
        return {
            **super().agent_environment(call),
            **settings.in_use(call.model)[1],
            SYSTEM_FILE: str(file),
            "QWEN_RUNTIME_DIR": str(call.home or call.state / "qwen"),
            "QWEN_DISABLE_AUTO_TITLE": "1",
        }

    def outcome(self, transcript: Transcript) -> Outcome:
        outcome = super().outcome(transcript)
        return replace(outcome, model=outcome.model and _MODEL_ID.sub("", outcome.model))

    def _settings(self, checkouts: Sequence[Path]) -> QwenSettings:
        return QwenSettings(self.adapter, self.environment(), checkouts)
