"""Works out the model, the server and the key that Qwen Code has in the user's checkout."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path

from loopd.providers import agent_files, gemini_settings, jsonlines
from loopd.providers.engine import Adapter
from loopd.providers.jsonlines import Fields, merged, table, tables, text

SYSTEM_FILE = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
_SYSTEM_FOLDER = (
    "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"
)
_ENV_FILES = (".qwen/.env", ".env")
_CONNECTION = ("model", "modelProviders", "providerProtocol")
# For each protocol: the first word of its variables, and its default server.
_PROTOCOLS = {
    "openai": ("OPENAI", "api.openai.com dashscope.aliyuncs.com"),
    "openai-responses": ("OPENAI", "api.openai.com"),
    "anthropic": ("ANTHROPIC", "api.anthropic.com"),
    "gemini": ("GEMINI", "generativelanguage.googleapis.com"),
    "vertex-ai": ("GOOGLE", "aiplatform.googleapis.com"),
}
_VARIABLE_REFERENCE = re.compile(r"\$\{?(\w+)")


class QwenSettings:
    def __init__(self, adapter: Adapter, env: Mapping[str, str], checkouts: Sequence[Path]) -> None:
        self.folder = Path(env.get("QWEN_HOME") or "~/.qwen").expanduser()
        self.saved = _load(self.folder / "settings.json")
        checks_trust = table(table(self.saved.get("security")).get("folderTrust")).get("enabled")
        is_trusted = not checks_trust or gemini_settings.trusts(self.folder, checkouts)
        places = checkouts[:1] if is_trusted else []
        projects = [_load(place / ".qwen/settings.json") for place in places]
        system = _load(Path(env.get(SYSTEM_FILE) or f"{_SYSTEM_FOLDER}/settings.json"))
        self.overrides = reduce(merged, [*map(_connection, projects), system, _of_adapter(adapter)])
        """What must outrank the settings of the folder in which it starts."""
        self._all = merged(self.saved, self.overrides)
        files = [place / name for place in places for name in _ENV_FILES]
        files += [self.folder / ".env", Path.home() / ".env"]
        names = re.compile("|".join(map(re.escape, self._variables(_PROTOCOLS))))
        sources = [table(each.get("env")) for each in (self.saved, *projects)]
        sources += [gemini_settings.variables(path, names) for path in reversed(files)]
        found = reduce(merged, [*sources, dict(env)])
        self.env = {name: text(value) for name, value in found.items() if names.fullmatch(name)}
        """The variables that say how to reach a model."""
        if adapter.api_key_env:
            self.env["OPENAI_API_KEY"] = env.get(adapter.api_key_env, "")
        if adapter.base_url:
            self.env["OPENAI_BASE_URL"] = adapter.base_url

    def in_use(self, model: str | None) -> tuple[list[str], dict[str, str]]:
        """Return the servers that it may ask for a model, and the variables that it needs."""
        auth = table(table(self._all.get("security")).get("auth"))
        model = model or text(table(self._all.get("model")).get("name"))
        entries = [each for each in self._entries() if each.get("id") == model] or self._entries()
        by_key = (name for name, (word, _) in _PROTOCOLS.items() if self.env.get(f"{word}_API_KEY"))
        protocol = text(auth.get("selectedType")) or next(by_key, "openai")
        word, default = _PROTOCOLS.get(protocol, _PROTOCOLS["openai"])
        urls = [self.env.get(f"{word}_BASE_URL"), auth.get("baseUrl")]
        urls += (entry.get("baseUrl") for entry in entries)
        names = self._variables({protocol: (word, default)}, entries)
        servers = [self._expand(url) for url in map(text, urls) if url] or default.split()
        return servers, {name: value for name, value in self.env.items() if name in names}

    def has_own_entry(self, model: str | None) -> bool:
        """Return whether its settings give the model a server and a key, which outrank others."""
        model = model or text(table(self._all.get("model")).get("name"))
        return any(entry.get("id") == model for entry in self._entries())

    def _entries(self) -> list[Fields]:
        groups = table(self._all.get("modelProviders")).values()
        return [each for group in groups for each in tables(table(group).get("models", group))]

    def _variables(
        self, protocols: Mapping[str, tuple[str, str]], entries: list[Fields] | None = None
    ) -> list[str]:
        entries = self._entries() if entries is None else entries
        ends = ("API_KEY", "BASE_URL", "MODEL")
        own = [f"{word}_{end}" for word, _ in protocols.values() for end in ends]
        keys = [text(entry.get("envKey")) for entry in entries]
        referred = _VARIABLE_REFERENCE.findall(json.dumps([entries, self._all.get("security")]))
        return ["QWEN_MODEL", *own, *filter(None, keys), *referred]

    def _expand(self, url: str) -> str:
        return re.sub(r"\$\{?(\w+)\}?", lambda match: self.env.get(match[1], ""), url)


def _load(path: Path) -> Fields:
    return jsonlines.parse_with_comments(agent_files.read_own(path))


def _connection(settings: Fields) -> Fields:
    auth = table(table(settings.get("security")).get("auth"))
    # These go into a file, which is no place for a key.
    login = {key: auth[key] for key in ("selectedType", "baseUrl") if key in auth}
    own = {key: settings[key] for key in _CONNECTION if key in settings}
    return own | {"security": {"auth": login}}


def _of_adapter(adapter: Adapter) -> Fields:
    names_server = adapter.base_url or adapter.api_key_env
    return {"security": {"auth": {"selectedType": "openai"}}} if names_server else {}
