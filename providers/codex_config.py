"""Reads the user's Codex settings, and overrides or repeats them on the command line."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path

from loopd.providers.engine import Adapter, Call
from loopd.providers.jsonlines import Fields, table, text

# These select the model, its server and the account. None of them grants trust or a tool.
_MODEL_SETTINGS = (
    "model model_provider model_reasoning_effort model_reasoning_summary model_verbosity "
    "model_context_window model_auto_compact_token_limit model_catalog_json service_tier "
    "openai_base_url chatgpt_base_url cli_auth_credentials_store forced_login_method "
    "forced_chatgpt_workspace_id analytics check_for_update_on_startup"
)
# The defaults multiply to 30 tries. Codex lets only a custom provider change them.
_RETRIES = {"request_max_retries": 2, "stream_max_retries": 2}


class UserConfig:
    def __init__(self, home: Path) -> None:
        try:
            self.settings = tomllib.loads((home / "config.toml").read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            self.settings = {}
        except (OSError, ValueError):
            # Continuing with no settings could send the code to a provider that nobody chose.
            self.settings = {"model_provider": f"unknown, as {home / 'config.toml'} is unreadable"}
        self.provider_name = text(self.settings.get("model_provider"))
        self.provider = table(table(self.settings.get("model_providers")).get(self.provider_name))
        """Empty for a provider that is built in."""
        in_keyring = self.settings.get("cli_auth_credentials_store") == "keyring"
        self.has_login = in_keyring or (home / "auth.json").exists()

    def overrides(self, adapter: Adapter) -> Fields:
        """Return the settings that loopd changes, for a Codex that reads the config file itself."""
        if not self.provider:
            return {"openai_base_url": adapter.base_url} if adapter.base_url else {}
        return {"model_providers": {self.provider_name: self._provider_changes(adapter)}}

    def inherited_trust(self, call: Call) -> Fields:
        """Return the setting that gives a coder's folder the trust level of the user's checkout.

        Codex does that itself only for a linked worktree. Distrust counts too: it hides AGENTS.md.
        """
        levels = {
            os.path.realpath(path): text(table(project).get("trust_level"))
            for path, project in table(self.settings.get("projects")).items()
        }
        for checkout in call.user_checkouts:
            level = levels.get(os.path.realpath(checkout))
            if level:
                # As a table, since Codex would split a dotted key at each dot of the path.
                return {"projects": {os.path.realpath(call.cwd): {"trust_level": level}}}
        return {}

    def standalone_settings(self, adapter: Adapter) -> tuple[Fields, dict[str, str]]:
        """Return the settings for a Codex that ignores the file, and their secrets as variables."""
        settings = {
            key: self.settings[key] for key in _MODEL_SETTINGS.split() if key in self.settings
        }
        if not self.provider:
            return settings | self.overrides(adapter), {}
        provider, secrets = _without_secrets(self.provider | self._provider_changes(adapter))
        return settings | {"model_providers": {self.provider_name: provider}}, secrets

    def _provider_changes(self, adapter: Adapter) -> Fields:
        overrides = {"base_url": adapter.base_url, "env_key": adapter.api_key_env}
        retries = {key: self.provider.get(key, default) for key, default in _RETRIES.items()}
        return retries | {key: value for key, value in overrides.items() if value}


def flags(settings: Mapping[str, object]) -> list[str]:
    argv = []
    for key, value in settings.items():
        argv += ["-c", f"{key}={_toml(value)}"]
    return argv


def _without_secrets(provider: Fields) -> tuple[Fields, dict[str, str]]:
    """Move a provider's secrets into variables, since any user can read a command line."""
    provider, secrets = dict(provider), {}
    token = text(provider.pop("experimental_bearer_token", None))
    if token:
        secrets["LOOPD_CODEX_TOKEN"] = token
        provider.setdefault("env_key", "LOOPD_CODEX_TOKEN")
    for index, (header, value) in enumerate(table(provider.pop("http_headers", None)).items()):
        variable = f"LOOPD_CODEX_HEADER_{index}"
        secrets[variable] = text(value)
        provider["env_http_headers"] = {header: variable} | table(provider.get("env_http_headers"))
    return provider, secrets


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
