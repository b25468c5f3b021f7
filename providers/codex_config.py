"""Reads the user's Codex settings, and overrides or repeats them on the command line."""

import json
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopd.common.errors import InputError
from loopd.providers import arguments, jsonlines, servers
from loopd.providers.engine import Adapter, Call, Role
from loopd.providers.jsonlines import Fields, merged, table, text

SYSTEM_FILE = Path("/etc/codex/config.toml")
# These select the model, its server and the account. None of them grants trust or a tool.
_MODEL_SETTINGS = (
    "model model_provider model_reasoning_effort model_reasoning_summary model_verbosity "
    "model_context_window model_auto_compact_token_limit model_catalog_json service_tier "
    "openai_base_url chatgpt_base_url cli_auth_credentials_store forced_login_method "
    "forced_chatgpt_workspace_id analytics check_for_update_on_startup oss_provider"
)
# The defaults multiply to 30 tries. Codex lets only a custom provider change them.
_RETRIES = {"request_max_retries": 2, "stream_max_retries": 2}
_CREDENTIALS = (
    "env_key experimental_bearer_token auth aws gateway_oauth http_headers env_http_headers "
    "requires_openai_auth"
)
_LOCAL_PROVIDERS = ("ollama", "lmstudio")
_OPENAI_HOSTS = ("api.openai.com", "chatgpt.com")
_KEY = "CODEX_API_KEY"
PATH_SETTINGS = (
    "model_catalog_json",
    "model_instructions_file",
    "experimental_compact_prompt_file",
)


class UserConfig:
    """The settings that a coder gets from Codex's files, its profile and the adapter's `args`.

    Codex itself keeps a project's settings from naming a server.
    """

    def __init__(self, home: Path, adapter: Adapter, env: Mapping[str, str]) -> None:
        self.home, self.adapter, self.env = home, adapter, env
        args = adapter.args
        files = [SYSTEM_FILE, *([] if "--ignore-user-config" in args else [home / "config.toml"])]
        profile = arguments.last_value(args, "--profile", "-p")
        if profile:
            files.append(home / f"{profile}.config.toml")
        self.own_files = files[1:]
        self.settings: Fields = {}
        for path in files:
            self.settings = merged(self.settings, read(path))
        self._from_args = _config_arguments(args)
        # Older versions keep their profiles in config.toml.
        profile = profile or text((self.settings | self._from_args).get("profile"))
        self.settings |= table(table(self.settings.get("profiles")).get(profile))
        self.settings = merged(self.settings, self._from_args)
        self.provider_name = text(self.settings.get("model_provider")) or "openai"
        if "--oss" in args:
            local = arguments.last_value(args, "--local-provider")
            self.provider_name = local or text(self.settings.get("oss_provider")) or "ollama"
        self.provider = table(table(self.settings.get("model_providers")).get(self.provider_name))
        self.is_custom = "name" in self.provider
        """A provider that is built in may have a table too, but Codex accepts few keys there."""
        self.url = text(self.provider.get("base_url"))
        if self.provider_name == "openai":
            self.url = text(self.settings.get("openai_base_url"))
        self.replaces_server = servers.differ(adapter.base_url, self.url)

    @property
    def prefers_login(self) -> bool:
        """Whether to drop an inherited key, which would silently mean metered billing.

        A gateway keeps the key, or it would get the login.
        """
        url = self.adapter.base_url or self.url
        at_openai = not url or servers.host_of(url) in _OPENAI_HOSTS
        return self._has_login() and at_openai and self.provider.get("env_key") != _KEY

    def check_server(self, role: Role) -> None:
        """Raise InputError if a credential or a reviewer would go to another server."""
        args, url = self.adapter.args, self.adapter.base_url
        remote = "--cloud" in args or arguments.option_values(args, "--remote")
        if remote and role == "reviewer":
            raise InputError(
                "its `args` move it to another machine, where loopd cannot keep it from writing. "
                "Give the reviewer an adapter without --remote or --cloud."
            )
        if not url or self.adapter.api_key_env:
            return
        built_in = self.provider_name == "openai"
        has_credential = built_in or self.provider.keys() & set(_CREDENTIALS.split())
        if self.replaces_server and has_credential and not (built_in and _KEY in self.adapter.env):
            raise servers.needs_own_key(url, f"your credential for {servers.host_of(self.url)}")
        uses_login = built_in or self.provider.get("requires_openai_auth")
        is_new = url != self.url and servers.host_of(url) not in _OPENAI_HOSTS
        if uses_login and is_new and not self.env.get(_KEY) and self._has_subscription():
            raise servers.needs_own_key(url, "your ChatGPT login")

    def variables(self) -> dict[str, str | None]:
        """Return the changes to the environment that select the key and the server."""
        adapter = self.adapter
        env: dict[str, str | None] = {}
        if adapter.api_key_env:
            on_bedrock = self.provider_name.startswith("amazon-bedrock")
            name = "AWS_BEARER_TOKEN_BEDROCK" if on_bedrock else _KEY
            env[name] = self.env.get(adapter.api_key_env)
        elif self.prefers_login:
            env[_KEY] = None
        if adapter.base_url and self.provider_name in _LOCAL_PROVIDERS:
            env["CODEX_OSS_BASE_URL"] = adapter.base_url
        return env

    def overrides(self) -> Fields:
        """Return the settings that loopd changes, for a Codex that reads the config file itself."""
        # A later `-c` replaces the whole table of an earlier one.
        given = table(table(self._from_args.get("model_providers")).get(self.provider_name))
        return self._provider_settings(given)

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

    def standalone_settings(self) -> tuple[Fields, dict[str, str]]:
        """Return the settings for a Codex that ignores the file, and their secrets as variables."""
        settings = {
            key: self.settings[key] for key in _MODEL_SETTINGS.split() if key in self.settings
        }
        provider, secrets = (
            _without_secrets(self.provider) if self.is_custom else (self.provider, {})
        )
        return settings | self._provider_settings(provider), secrets

    def _provider_settings(self, provider: Fields) -> Fields:
        """Return the settings that give Codex this table for its provider, as the adapter wants."""
        name, url = self.provider_name, self.adapter.base_url
        if name == "openai":
            return {"openai_base_url": url} if url else {}
        if name in _LOCAL_PROVIDERS:
            return {}
        changes: Fields = {"base_url": url} if url else {}
        if self.is_custom:
            changes |= {key: self.provider.get(key, default) for key, default in _RETRIES.items()}
        if self.is_custom and self.adapter.api_key_env:
            changes["env_key"] = self.adapter.api_key_env
        if self.is_custom and self.replaces_server:
            # A new provider, since no override can remove the old one's headers and credentials.
            new = {"name": "loopd", **changes}
            return {"model_provider": "loopd", "model_providers": {"loopd": new}}
        return {"model_providers": {name: provider | changes}} if provider or changes else {}

    def _has_login(self) -> bool:
        return self._in_keyring() or (self.home / "auth.json").exists()

    def _has_subscription(self) -> bool:
        path = self.home / "auth.json"
        saved = jsonlines.parse(path.read_bytes()) if os.access(path, os.R_OK) else {}
        return bool(saved.get("tokens")) or self._in_keyring()

    def _in_keyring(self) -> bool:
        return self.settings.get("cli_auth_credentials_store") == "keyring"


def read(path: Path) -> Fields:
    """Return a file's settings, with its relative paths resolved as Codex resolves them."""
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError):
        # Continuing with no settings could send the code to a provider that nobody chose.
        return {"model_provider": f"unknown, as {path} is unreadable"}
    providers = table(settings.get("model_providers")).values()
    helpers = [(table(table(provider).get("auth")), "cwd") for provider in providers]
    for fields, key in (*((settings, key) for key in PATH_SETTINGS), *helpers):
        if text(fields.get(key)):
            fields[key] = str(path.parent / os.path.expanduser(fields[key]))
    return settings


def _config_arguments(args: Sequence[str]) -> Fields:
    """Return the settings that are given as `-c KEY=VALUE`."""
    settings: Fields = {}
    for argument in arguments.option_values(args, "--config", "-c"):
        key, _, source = argument.partition("=")
        try:
            value = tomllib.loads(f"value = {source}")["value"]
        except ValueError:
            value = source.strip().strip("\"'")
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        settings = merged(settings, value)
    return settings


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
