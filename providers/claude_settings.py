"""Works out the server, the credential and the model that Claude Code has in the user's checkout.

A reviewer ignores the settings files, and a coder can write those of its workspace. Any of them
outranks the environment. So loopd repeats the result with `--settings`, which outranks them all.
"""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from loopd.common.errors import InputError
from loopd.providers import agent_files, arguments, jsonlines, servers
from loopd.providers.engine import Adapter, Role
from loopd.providers.jsonlines import Fields, table, text

PROJECT_FILES = {"project": ".claude/settings.json", "local": ".claude/settings.local.json"}
MANAGED_FILES = (
    Path("/etc/claude-code/managed-settings.json"),
    Path("/Library/Application Support/ClaudeCode/managed-settings.json"),
)
_URL, _KEY, _TOKEN = "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"
_LOGIN = "CLAUDE_CODE_OAUTH_TOKEN"
HELPERS = (
    "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh", "proxyAuthHelper",
)  # fmt: skip
_CHOICES = ("model", "modelOverrides", "effortLevel", "forceLoginMethod", "forceLoginOrgUUID")
_CLOUD = re.compile(r"CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|GATEWAY|ANTHROPIC_\w+)")
_SERVER = re.compile(rf"{_CLOUD.pattern}|ANTHROPIC_\w*(BASE_URL|RESOURCE|SOCKET)")
# The variables that say how to reach a model. A project's others may be for its own programs.
_CONNECTION = re.compile(
    rf"{_CLOUD.pattern}|(ANTHROPIC|AWS|AZURE|GOOGLE|GCLOUD|CLOUDSDK|CLOUD_ML|VERTEX|SSL_CERT)_\w+"
    r"|CLAUDE_CODE_(SKIP|CLIENT|OAUTH|DISABLE|API_KEY)_\w+|(?i:(https?|no)_proxy)"
    r"|NODE_EXTRA_CA_CERTS|API_TIMEOUT_MS"
)


class ClaudeSettings:
    def __init__(
        self, adapter: Adapter, inherited: Mapping[str, str], role: Role, checkouts: Sequence[Path]
    ) -> None:
        self.adapter, self.role, self.checkouts = adapter, role, checkouts
        self.folder, account_file = own_files({**inherited, **adapter.env})
        self.account = read_json(account_file)
        self.from_args = self._read_args()
        self.from_files: dict[str, str] = {}
        self.keys: Fields = {}
        """The helper commands, and the choice of the model."""
        for layer in self._layers():
            self.from_files |= servers.with_absolute_paths(_variables(layer), checkouts)
            self.keys |= {key: layer[key] for key in (*HELPERS, *_CHOICES) if key in layer}
        self._ambient = {**inherited, **self.from_files}
        self.changes = self._changes()
        """What the adapter changes in the environment. None removes a variable."""
        self.env = {name: value for name, value in (self._ambient | self.changes).items() if value}
        if self._has_own_credential() or self._has_other_server():
            self.keys |= dict.fromkeys(self.keys.keys() & {"apiKeyHelper"}, "")
        if self._prefers_login():
            self.changes[_KEY] = None
            del self.env[_KEY]

    @property
    def trusted(self) -> bool:
        """Whether the user has accepted Claude Code's trust dialog in their checkout."""
        projects = table(self.account.get("projects"))
        return any(
            table(projects.get(str(path))).get("hasTrustDialogAccepted") for path in self.checkouts
        )

    @property
    def server(self) -> dict[str, str]:
        return {name: value for name, value in self.env.items() if _SERVER.fullmatch(name)}

    @property
    def url(self) -> str | None:
        return _managed_url() or self.env.get(_URL)

    @property
    def cloud(self) -> str | None:
        """The variable that selects a cloud provider."""
        return next((n for n in self.env if _CLOUD.fullmatch(n) and _is_on(self.env[n])), None)

    @property
    def has_credential(self) -> bool:
        """Whether it has a key or a token, which it uses instead of a saved login."""
        return bool(self.env.keys() & {_KEY, _TOKEN, _LOGIN}) or self._has_helper()

    def payer(self) -> str:
        if self.cloud:
            return f"the cloud account that {self.cloud} selects"
        if self.adapter.api_key_env:
            return f"the key in {self.adapter.api_key_env}"
        for name in (_TOKEN, _KEY):
            if name in self.env and name in self.adapter.env:
                return "the key in its config"
            if name in self.env:
                return f"the key in {'its settings' if name in self.from_files else name}"
        return "the key from its apiKeyHelper" if self._has_helper() else "its saved login"

    def check_credential(self) -> None:
        """Raise InputError if the adapter's `base_url` would not get a credential of its own."""
        url, managed = self.adapter.base_url, _managed_url()
        if servers.differ(url, managed):
            raise InputError(
                f"its managed settings send every request to {servers.host_of(managed)}. Remove "
                "its `base_url` under [adapters]."
            )
        has_key = _KEY in self.env or _TOKEN in self.env or self._has_helper()
        # A URL in a variable is Claude Code's own way to send a login through a proxy.
        is_new = self._has_other_server() or (url and url != self._ambient.get(_URL))
        if has_key or not (is_new and self._at_gateway()):
            return
        if self._has_login():
            raise servers.needs_own_key(self.env.get(_URL, ""), "your Claude login")
        if self._has_other_server() and not self._has_own_credential():
            gateway = servers.host_of(self._ambient[_URL])
            if self._ambient.get(_KEY) or self._ambient.get(_TOKEN):
                raise servers.needs_own_key(self.env[_URL], f"your key for {gateway}")

    def for_cli(self, cwd: Path, *, follows_links: bool = True) -> Fields:
        """Return the settings for `--settings`, or none if the CLI needs none."""
        names, keys, base = set(self.from_files), dict(self.keys), {}
        if self.role == "coder":
            names, base = set(filter(_CONNECTION.fullmatch, names)), self.from_args
            paths = [cwd / name for name in PROJECT_FILES.values()]
            readable = (path for path in paths if follows_links or agent_files.is_inside(path, cwd))
            for layer in map(read_json, readable):
                names |= {n for n in _variables(layer) if n.startswith("ANTHROPIC_") or n == _LOGIN}
                names |= set(filter(_CLOUD.fullmatch, _variables(layer)))
                keys = dict.fromkeys(layer.keys() & HELPERS, "") | keys
        # A helper would start among the coder's files, and could run one of them.
        folder = shlex.quote(str(self.checkouts[0] if self.checkouts else self.folder))
        for key in HELPERS:
            if text(keys.get(key)):
                keys[key] = f"cd {folder} || exit; {keys[key]}"
        env = _variables(base) | {name: self.env.get(name, "") for name in sorted(names)}
        return base | keys | ({"env": env} if env else {})

    def _layers(self) -> list[Fields]:
        """Return the settings that apply, from the lowest rank to the highest."""
        files = {"user": read_json(self.folder / "settings.json")}
        if self.checkouts and (self.role == "coder" or self.trusted):
            for source, name in PROJECT_FILES.items():
                layer = read_json(self.checkouts[0] / name)
                env = {
                    n: value for n, value in _variables(layer).items() if _CONNECTION.fullmatch(n)
                }
                files[source] = layer | {"env": env}
        sources = arguments.last_value(self.adapter.args, "--setting-sources")
        chosen = [layer for name, layer in files.items() if sources is None or name in sources]
        return [{"env": self.account.get("env")}, *chosen, self.from_args]

    def _read_args(self) -> Fields:
        value = arguments.last_value(self.adapter.args, "--settings") or "{}"
        if value.lstrip().startswith("{"):
            source = value.encode()
        else:
            path = Path(*self.checkouts[:1], os.path.expanduser(value))
            if not self.checkouts and not path.is_absolute():
                return {}
            source = _read(path)
        try:
            return table(json.loads(source))
        except ValueError:
            raise InputError(
                "the `--settings` in its `args` is neither JSON nor a readable file of JSON. "
                "Correct it under [adapters]. A relative path starts at your checkout."
            ) from None

    def _changes(self) -> dict[str, str | None]:
        adapter = self.adapter
        dropped: list[str] = []
        if self._has_own_credential() or self._has_other_server():
            dropped += [_KEY, _TOKEN]
        if self._has_other_server():
            dropped.append("ANTHROPIC_CUSTOM_HEADERS")
        if adapter.base_url or adapter.env.get(_URL):  # a cloud provider would ignore the URL
            dropped += filter(_CLOUD.fullmatch, self._ambient)
        changes: dict[str, str | None] = dict.fromkeys(dropped)
        if adapter.base_url:
            changes[_URL] = adapter.base_url
        if adapter.api_key_env:
            changes[_KEY] = {**os.environ, **adapter.env}.get(adapter.api_key_env)
        return changes | adapter.env

    def _has_own_credential(self) -> bool:
        return bool(self.adapter.api_key_env or self.adapter.env.keys() & {_KEY, _TOKEN, _LOGIN})

    def _has_other_server(self) -> bool:
        """Return whether the adapter replaces a gateway, to which the user's credentials belong."""
        url = self.adapter.env.get(_URL, self.adapter.base_url)
        return servers.differ(url, self._ambient.get(_URL))

    def _prefers_login(self) -> bool:
        """Return whether to drop an inherited key, which would silently mean metered billing.

        A gateway keeps the key unless it has another credential, or it would get the login.
        """
        chosen = _KEY in self.from_files or self._has_own_credential()
        if _KEY not in self.env or chosen or not self._has_login():
            return False
        return not self._at_gateway() or _TOKEN in self.env or self._has_helper()

    def _at_gateway(self) -> bool:
        return servers.differ(self.url, "api.anthropic.com")

    def _has_helper(self) -> bool:
        return bool(self.keys.get("apiKeyHelper"))

    def _has_login(self) -> bool:
        # On macOS the token is in the keychain, and only the account is in a file.
        saved = read_json(self.folder / ".credentials.json").get("claudeAiOauth")
        return bool(saved or self.account.get("oauthAccount") or _LOGIN in self.env)


def own_files(env: Mapping[str, str]) -> list[Path]:
    """Return Claude Code's folder, and the file with its account."""
    folder = env.get("CLAUDE_CONFIG_DIR")
    return [Path(folder or Path.home() / ".claude"), Path(folder or Path.home(), ".claude.json")]


def read_json(path: Path) -> Fields:
    """Return a file's fields, or none if it is not a readable, regular file of JSON."""
    return jsonlines.parse(_read(path))


def _read(path: Path) -> bytes:
    return path.read_bytes() if os.access(path, os.R_OK) and path.is_file() else b""


def _variables(settings: Fields) -> dict[str, str]:
    env = table(settings.get("env"))
    return {name: v if isinstance(v, str) else json.dumps(v) for name, v in env.items()}


def _managed_url() -> str:
    return jsonlines.first_text(_variables(read_json(path)).get(_URL) for path in MANAGED_FILES)


def _is_on(value: str) -> bool:
    return value.lower() in ("1", "true", "yes", "on")
