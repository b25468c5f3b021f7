"""OpenCode."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from loopd.providers import servers
from loopd.providers.acp.agents import opencode_sandbox
from loopd.providers.acp.agents.opencode_settings import CONTENT, OpenCodeSettings
from loopd.providers.acp.engine import AcpEngine
from loopd.providers.engine import Adapter, Call, Role, SandboxNeeds
from loopd.providers.jsonlines import Fields, merged, table

_REVIEWER = "loopd-reviewer"
# A title costs a request, and loopd's commits do the work of its snapshots.
_FOR_ANY_ROLE = {"agent": {"title": {"disable": True}}, "snapshot": False, "autoupdate": False}


class OpenCode(AcpEngine):
    executable, arguments = "opencode", ("acp",)
    resume_flag = "--session"
    monitor = "loopd.providers.acp.agents.opencode_monitor:OpenCodeMonitor"
    takes_messages = True  # a second prompt reaches the model after the tool, and cancels nothing
    account = ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "XDG_DATA_HOME")

    def minimum_version(self) -> str:
        return "1.19.5"

    def how_to_log_in(self) -> str:
        return "Run `opencode auth login`, or renew its API key"

    def own_files(self) -> list[Path]:
        settings = self._users_settings()
        return [settings.data, settings.state, settings.cache]

    def own_settings(self, checkouts: Sequence[Path]) -> list[Path]:
        settings = self._users_settings(checkouts)
        return [*settings.own_paths, *settings.named_files()]

    def check_server(self, role: Role, checkouts: Sequence[Path]) -> None:
        servers.require_checkout(checkouts)
        if self.adapter.base_url and not self.adapter.api_key_env:
            raise servers.needs_own_key(self.adapter.base_url, "your key or login")

    def sandbox_needs(self, call: Call) -> SandboxNeeds:
        assert call.home is not None
        return opencode_sandbox.needs(self._settings(call), call.home)

    def agent_command(self, call: Call) -> list[str]:
        # Given a model with no provider, its interactive mode would not open the session.
        names_model = call.interactive and "/" in (call.model or "")
        return [*super().agent_command(call), *(["--model={model}"] if names_model else [])]

    def agent_environment(self, call: Call) -> dict[str, str | None]:
        self.check_server(call.role, call.user_checkouts)
        settings, env = self._settings(call), super().agent_environment(call)
        content = merged(settings.overrides, _FOR_ANY_ROLE)
        if call.home:
            opencode_sandbox.link_data_folder(call.home)
            content["share"] = "disabled"
        else:  # it makes them as it starts, which Landlock would refuse
            for folder in (settings.data, settings.state, settings.cache, settings.config):
                with suppress(OSError):
                    folder.mkdir(parents=True, exist_ok=True)
        if call.role == "reviewer":
            content = merged(content, _for_reviewer(call, settings))
            # It would look for settings and plugins in the folders above its own too.
            env |= {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", "OPENCODE_DISABLE_CLAUDE_CODE": "1"}
        return env | {CONTENT: json.dumps(content, ensure_ascii=False)}

    def _settings(self, call: Call) -> OpenCodeSettings:
        return OpenCodeSettings(self.adapter, self.environment(), call.user_checkouts, call.model)

    def _users_settings(self, checkouts: Sequence[Path] = ()) -> OpenCodeSettings:
        return OpenCodeSettings(Adapter(), self.environment(), checkouts, None)


def _for_reviewer(call: Call, settings: OpenCodeSettings) -> Fields:
    """Return settings with which it has only the tools that read. It asks for none by default."""
    folders = [path for each in (call.cwd, call.exchange) for path in (each, each.resolve())]
    permission = {  # the last rule that matches wins
        "*": "deny",
        **dict.fromkeys(("read", "grep", "glob", "list"), "allow"),
        "external_directory": {"*": "deny"} | {f"{folder}/*": "allow" for folder in folders},
    }
    return {
        "default_agent": _REVIEWER,
        "agent": {_REVIEWER: {"mode": "primary", "permission": permission}},
        "mcp": {name: {"enabled": False} for name in table(settings.all.get("mcp"))},
        "lsp": False,
        "formatter": False,
        "share": "disabled",
    }
