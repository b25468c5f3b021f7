"""What OpenCode gets in a run's sandbox: its provider's server and login, and some of its settings.

The user's plugins and MCP servers stay outside, as their programs and their tokens do.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from loopd.providers import agent_files, clouds, jsonlines
from loopd.providers.acp.agents.opencode_settings import CONNECTION, OpenCodeSettings
from loopd.providers.jsonlines import Fields, number, table, text
from loopd.providers.logins import SavedLogin
from loopd.providers.sandbox_needs import SandboxNeeds

_DATA, _CONFIG, _CACHE = ".local/share/opencode", ".config/opencode", ".cache/opencode"
_PREFERENCES = (*CONNECTION, "agent", "default_agent", "permission", "tools", "compaction")
_INSTRUCTIONS = ("AGENTS.md", "agent", "agents", "command", "commands", "skill", "skills")
_SWITCHED_OFF = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")
# Without these it would install the package for plugins at each start.
NOTHING_TO_INSTALL = {
    "node_modules/.keep": "",
    "package-lock.json": '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}',
}
# Its catalogue of models has the servers of other providers, but none where an SDK knows that.
_PROVIDERS = {
    "opencode": ("opencode.ai", "OPENCODE_API_KEY"),
    "anthropic": ("api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai": ("api.openai.com", "OPENAI_API_KEY"),
    "google": ("generativelanguage.googleapis.com", "GOOGLE_GENERATIVE_AI_API_KEY"),
    "openrouter": ("openrouter.ai", "OPENROUTER_API_KEY"),
    "xai": ("api.x.ai", "XAI_API_KEY"),
    "mistral": ("api.mistral.ai", "MISTRAL_API_KEY"),
    "groq": ("api.groq.com", "GROQ_API_KEY"),
    "cerebras": ("api.cerebras.ai", "CEREBRAS_API_KEY"),
}
_LOGIN_SERVERS = {"openai": ("chatgpt.com", "auth.openai.com")}
_VARIABLE_REFERENCE = re.compile(r"\{env:(\w+)\}")
# A provider may take the token of a forge, which an agent gets only if its adapter names that.
_FORGE_TOKENS = ("GITHUB_TOKEN", "GITLAB_TOKEN")


@dataclass(frozen=True)
class OpenCodeLogin(SavedLogin):
    """One provider's entry in the file that has all of them."""

    provider: str = ""
    tokens = ("refresh", "access")

    @property
    def section(self) -> str:  # type: ignore[override]
        return self.provider

    def expiry(self, saved: Fields) -> float:
        return (number(table(saved.get(self.provider)).get("expires")) or 0) / 1000

    def with_dates(self, saved: Fields, renewed: Fields) -> Fields:
        expires = renewed[self.provider]["expires"]
        return saved | {self.provider: saved[self.provider] | {"expires": expires}}

    def account(self, saved: Fields) -> object:
        return table(saved.get(self.provider)).get("accountId")

    def for_copy(self, saved: Fields) -> Fields:
        return {self.provider: saved.get(self.provider)}


def needs(settings: OpenCodeSettings, home: Path) -> SandboxNeeds:
    logins = jsonlines.parse(agent_files.read_own(settings.data / "auth.json"))
    providers = _in_use(settings, logins)
    kept = {key: value for key, value in settings.all.items() if key in _PREFERENCES}
    kept["provider"] = {
        name: table(each) for name, each in table(kept.get("provider")).items() if name in providers
    }
    files: dict[str, Path | str] = {name: settings.config / name for name in _INSTRUCTIONS}
    files |= {"opencode.json": json.dumps(kept), **NOTHING_TO_INSTALL}
    found = SandboxNeeds(
        variables=[
            "OPENCODE_DISABLE_*",
            "OPENCODE_EXPERIMENTAL_*",
            *_VARIABLE_REFERENCE.findall(json.dumps(kept["provider"])),
        ],
        env={f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF},
        read=settings.named_files(),
        files={f"{_CONFIG}/{name}": source for name, source in files.items()}
        | {f"{_CACHE}/{name}": settings.cache / name for name in ("models.json", "bin/rg")},
        links=[_DATA, _CONFIG, _CACHE],
    )
    catalogue = jsonlines.parse(agent_files.read_own(settings.cache / "models.json"))
    for name in providers:
        own = table(catalogue.get(name)) | table(kept["provider"].get(name))
        found |= _provider(settings, name, own, home)
    return found | _login(settings, {name: logins[name] for name in providers if name in logins})


def link_data_folder(home: Path) -> None:
    """Make the top of the engine's home its folder of data, since a login's copy is kept there."""
    link = home / _DATA
    for folder in (link.parent.parent, link.parent):
        if folder.is_symlink() or not folder.is_dir():
            agent_files.remove(folder)
            folder.mkdir(0o700, parents=True)
    agent_files.remove(link)
    link.symlink_to(home)


def _in_use(settings: OpenCodeSettings, logins: Fields) -> list[str]:
    """Return the providers that it may ask. Without a model, those are all that the user has."""
    if settings.provider:
        others = (table(each).get("model") for each in table(settings.all.get("agent")).values())
        models = map(text, (settings.all.get("small_model"), *others))
        return [settings.provider, *(model.partition("/")[0] for model in models if model)]
    with_key = (name for name, (_, key) in _PROVIDERS.items() if settings.env.get(key))
    return [*table(settings.all.get("provider")), *logins, *with_key] or ["opencode"]


def _provider(settings: OpenCodeSettings, name: str, own: Fields, home: Path) -> SandboxNeeds:
    env, options = settings.env, table(own.get("options"))
    if name == "amazon-bedrock":
        profile, region = text(options.get("profile")), text(options.get("region"))
        return clouds.bedrock(env, home, profile=profile, region=region)
    if name.startswith("google-vertex"):
        region = text(options.get("location")) or env.get("GOOGLE_VERTEX_LOCATION", "global")
        return clouds.vertex(env, home, region) | SandboxNeeds(variables=["GOOGLE_VERTEX_*"])
    server, key = _PROVIDERS.get(name, ("", ""))
    url = jsonlines.first_text([options.get("baseURL"), own.get("api"), server])
    listed = own["env"] if isinstance(own.get("env"), list) else [key]
    return SandboxNeeds(
        servers=[_VARIABLE_REFERENCE.sub(lambda match: env.get(match[1], ""), url)],
        variables=[each for each in map(text, listed) if each and each not in _FORGE_TOKENS],
    )


def _login(settings: OpenCodeSettings, logins: Fields) -> SandboxNeeds:
    """Return the needs for the first login that expires, or else for a copy of all the keys."""
    for name, entry in logins.items():
        if table(entry).get("expires"):
            login = OpenCodeLogin(str(settings.data / "auth.json"), provider=name)
            return SandboxNeeds(servers=_LOGIN_SERVERS.get(name, ()), login=login)
    return SandboxNeeds(files={"auth.json": json.dumps(logins)})
