"""What Codex gets in a run's sandbox: its servers, its login, and some of its settings.

The user's hooks, plugins and MCP servers stay outside, as their programs and their tokens do.
"""

import os
from pathlib import Path

import dotenv

from loopd.common.errors import InputError
from loopd.providers import clouds, codex_config
from loopd.providers.codex_config import UserConfig
from loopd.providers.engine import Call
from loopd.providers.jsonlines import Fields, number, table, text
from loopd.providers.logins import CodexLogin
from loopd.providers.sandbox_needs import CredentialCommand, SandboxNeeds, named_files

_SETTINGS = {
    "check_for_update_on_startup": False,
    "analytics.enabled": False,
    "feedback.enabled": False,
    "features.plugins": False,
    "features.apps": False,
    "cli_auth_credentials_store": "file",
}
_STAY_OUTSIDE = (
    "mcp_servers hooks notify plugins marketplaces apps otel projects model_providers sqlite_home "
    "log_dir"
)
_INSTRUCTIONS = "AGENTS.md AGENTS.override.md rules skills agents"
_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
_KEYS = ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN")
_RENEWAL_URL = "CODEX_REFRESH_TOKEN_URL_OVERRIDE"
_TOKEN_FILE = "provider-token"


def needs(config: UserConfig, home: Path) -> SandboxNeeds:
    settings, provider = config.settings, config.provider
    named = (text(settings.get(key)) for key in codex_config.PATH_SETTINGS)
    keys = [provider.get("env_key"), *table(provider.get("env_http_headers")).values()]
    names = [] if config.replaces_server else list(filter(None, map(text, keys)))
    saved = dotenv.dotenv_values(config.home / ".env", interpolate=False) if names else {}
    own = SandboxNeeds(
        variables=[*names, "CODEX_CA_CERTIFICATE"],
        env={"CODEX_HOME": str(home), "CODEX_SQLITE_HOME": None}
        | {name: saved[name] for name in names if name in saved},
        read=[
            *(Path(path) for path in named if path.startswith("/")),
            *named_files(config.env, ["CODEX_CA_CERTIFICATE"]),
            codex_config.SYSTEM_FILE.parent,
        ],
        files={
            **{path.name: _file_for_the_copy(config, path, home) for path in config.own_files},
            **{name: config.home / name for name in _INSTRUCTIONS.split()},
        },
        temporary=["shell_snapshots"],
        credentials=_token_command(config),
    )
    return own | _server(config, home) | _login(config)


def settings_for(call: Call, outside: Fields) -> Fields:
    """Return the settings for the command line, given those that it would have with no sandbox."""
    assert call.home is not None
    settings = outside | _SETTINGS
    if "model_providers" in settings:
        providers = table(settings["model_providers"]).items()
        settings["model_providers"] = {n: _with_token_file(p, call.home) for n, p in providers}
    if call.role == "reviewer" and not call.can_nest:  # loopd's sandbox keeps the code read-only
        settings = {key: value for key, value in settings.items() if "permissions" not in key}
        settings["sandbox_mode"] = "danger-full-access"
    return settings


def _with_token_file(provider: Fields, home: Path) -> Fields:
    """Return a provider's table, in which a command for its token only reads that from a file."""
    if "auth" not in provider:
        return provider
    reading = {"command": "cat", "args": [str(home / _TOKEN_FILE)], "cwd": str(home)}
    return provider | {"auth": table(provider["auth"]) | reading}


def check(config: UserConfig) -> None:
    store = config.settings.get("cli_auth_credentials_store")
    is_out_of_reach = store == "keyring" or (
        store == "auto" and not (config.home / "auth.json").exists()
    )
    if is_out_of_reach and _uses_saved_login(config):
        raise InputError(
            "it needs a login outside the system's keyring, which a sandbox cannot reach. Set "
            f'cli_auth_credentials_store = "file" in {config.home / "config.toml"} and run '
            "`codex login`."
        )


def _file_for_the_copy(config: UserConfig, path: Path, home: Path) -> str:
    import tomlkit  # slow to load, and most runs need none

    saved = codex_config.read(path)
    kept = {key: value for key, value in saved.items() if key not in _STAY_OUTSIDE.split()}
    table(kept.get("shell_environment_policy")).pop("set", None)  # it may have tokens
    provider = table(saved.get("model_providers")).get(config.provider_name)
    if provider and not config.replaces_server:
        kept["model_providers"] = {config.provider_name: _with_token_file(table(provider), home)}
    return tomlkit.dumps(kept)


def _token_command(config: UserConfig) -> dict[str, CredentialCommand]:
    auth = table(config.provider.get("auth"))
    if config.replaces_server or not text(auth.get("command")):
        return {}
    argv = [os.path.expanduser(auth["command"]), *map(str, auth.get("args", ()))]
    seconds = (number(auth.get("refresh_interval_ms")) or 0) / 2000 or CredentialCommand.seconds
    folder = text(auth.get("cwd")) or str(config.home)
    return {_TOKEN_FILE: CredentialCommand(argv, folder, seconds=max(seconds, 1))}


def _server(config: UserConfig, home: Path) -> SandboxNeeds:
    name, env, url = config.provider_name, config.env, config.adapter.base_url or config.url
    if name in _LOCAL_PORTS:
        local = f"localhost:{env.get('CODEX_OSS_PORT', _LOCAL_PORTS[name])}"
        url = url or env.get("CODEX_OSS_BASE_URL") or local
        return SandboxNeeds(servers=[url], variables=["CODEX_OSS_*"])
    if name.startswith("amazon-bedrock"):
        aws = table(config.provider.get("aws"))
        return SandboxNeeds(servers=[url] if url else []) | clouds.bedrock(
            env,
            home,
            profile=text(aws.get("profile")),
            region=text(aws.get("region")),
            has_login=bool(config.adapter.api_key_env),
        )
    # Even with a key, its list of models comes from the second.
    return SandboxNeeds(servers=[url] if url else ["api.openai.com", "chatgpt.com"])


def _login(config: UserConfig) -> SandboxNeeds:
    if not _uses_openai_login(config):
        return SandboxNeeds()
    names = [*_KEYS, _RENEWAL_URL, "OPENAI_ORGANIZATION", "OPENAI_PROJECT"]
    is_key = "CODEX_ACCESS_TOKEN" not in config.env and not _uses_saved_login(config)
    servers = [
        text(config.settings.get("chatgpt_base_url")) or "chatgpt.com",
        config.env.get(_RENEWAL_URL) or "auth.openai.com",
    ]
    login = CodexLogin(str(config.home / "auth.json")) if _uses_saved_login(config) else None
    return SandboxNeeds(servers=[] if is_key else servers, variables=names, login=login)


def _uses_openai_login(config: UserConfig) -> bool:
    if config.provider_name == "openai":
        return True
    return bool(config.provider.get("requires_openai_auth")) and not config.replaces_server


def _uses_saved_login(config: UserConfig) -> bool:
    env = {**config.env, **config.variables(), **config.adapter.env}
    return _uses_openai_login(config) and not any(map(env.get, _KEYS))
