"""Works out the server and the login that Gemini has in the user's checkout.

Gemini looks for a `.env` file from its working directory, which differs for each role. The
environment outranks that file, so loopd puts the result there.
"""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import dotenv

from loopd.common.errors import InputError
from loopd.providers import agent_files, jsonlines, servers
from loopd.providers.engine import Adapter, Role

API_KEY_AUTH = "gemini-api-key"
_URL, _KEY = "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"
_ENV_FILES = (".gemini/.env", ".env")
_SERVER = re.compile(r"GOOGLE_(GEMINI|VERTEX)_BASE_URL|GOOGLE_GENAI_USE_\w+|CODE_ASSIST_ENDPOINT")
_CONNECTION = re.compile(
    rf"{_SERVER.pattern}|GEMINI_(API_KEY\w*|MODEL|CLI_CUSTOM_HEADERS)|GOOGLE_GENAI_API_VERSION"
    r"|GOOGLE_(API_KEY|APPLICATION_CREDENTIALS|CLOUD_(PROJECT\w*|LOCATION|ACCESS_TOKEN))"
)


class GeminiSettings:
    def __init__(
        self, adapter: Adapter, inherited: Mapping[str, str], role: Role, checkouts: Sequence[Path]
    ) -> None:
        self.adapter, self.checkouts = adapter, checkouts
        self.folder = own_folder({**inherited, **adapter.env})
        trusted = checkouts[:1] if trusts(self.folder, checkouts) else []
        # A coder starts with --skip-trust, with which Gemini reads any project's `.env`.
        places = [*(checkouts[:1] if role == "coder" else trusted), self.folder.parent]
        files = (variables(place / name) for place in places for name in _ENV_FILES)
        from_file = servers.with_absolute_paths(next(filter(None, files), {}), checkouts)
        self._ambient = from_file | dict(inherited)
        self.changes: dict[str, str | None] = {name: self._ambient[name] for name in from_file}
        """The changes to the environment."""
        saved = _auth_method(self.folder)
        self.method = jsonlines.first_text([*(_auth_method(p / ".gemini") for p in trusted), saved])
        if adapter.base_url:
            self.changes[_URL] = adapter.base_url
        if servers.differ(adapter.env.get(_URL, adapter.base_url), self._ambient.get(_URL)):
            self.changes["GEMINI_CLI_CUSTOM_HEADERS"] = ""
        if adapter.api_key_env:
            self.changes[_KEY] = {**inherited, **adapter.env}.get(adapter.api_key_env)
        if self._has_own_key():
            self.method = API_KEY_AUTH
        if self.method != saved:
            self.changes["GEMINI_CLI_AUTH_OVERRIDE"] = self.method
        self.replaces_login = saved not in ("", self.method)
        self.changes |= adapter.env
        self.env = {name: value for name, value in (self._ambient | self.changes).items() if value}

    @property
    def server(self) -> dict[str, str]:
        return {name: value for name, value in self.env.items() if _SERVER.fullmatch(name)}

    def check_credential(self) -> None:
        """Raise InputError if the adapter's `base_url` would not get a key of its own."""
        url, other = self.adapter.base_url, self._ambient.get(_URL, "")
        if not url or self._has_own_key():
            return
        if servers.differ(url, other):
            raise servers.needs_own_key(url, f"your key for {servers.host_of(other)}")
        if self.method not in ("", API_KEY_AUTH, "gateway"):
            raise InputError(
                f"it ignores `base_url` while it logs in with {self.method!r}. Name the variable "
                "that holds that server's key with `api_key_env` under [adapters]."
            )

    def for_cli(self, cwd: Path, *, follows_links: bool = True) -> dict[str, str | None]:
        """Return the changes to the environment. An empty value hides that of a `.env` file."""
        places = [cwd, *cwd.parents, self.folder.parent]
        paths = [place / name for place in places for name in _ENV_FILES]
        readable = (path for path in paths if follows_links or agent_files.is_inside(path, cwd))
        found = {name for path in readable for name in variables(path)}
        hidden: dict[str, str | None] = dict.fromkeys(found - self.env.keys(), "")
        return hidden | self.changes

    def _has_own_key(self) -> bool:
        return bool(self.adapter.api_key_env) or _KEY in self.adapter.env


def trusts(own: Path, checkouts: Sequence[Path]) -> bool:
    """Return whether the rules in its own folder trust the user's checkout. The nearest wins."""
    levels = {}
    for path, level in jsonlines.parse(agent_files.read_own(own / "trustedFolders.json")).items():
        levels[Path(path).parent if level == "TRUST_PARENT" else Path(path)] = level
    folders = (folder for path in checkouts for folder in (path, *path.parents))
    nearest = next((levels[folder] for folder in folders if folder in levels), None)
    return nearest in ("TRUST_FOLDER", "TRUST_PARENT")


def own_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")


def variables(path: Path, names: re.Pattern[str] = _CONNECTION) -> dict[str, str]:
    """Return the variables of a `.env` file that say how to reach a model."""
    # Other lines are left out first, since the parser would log each one that it cannot read.
    lines = "\n".join(filter(names.search, agent_files.read_own(path).splitlines()))
    found = dotenv.dotenv_values(stream=io.StringIO(lines), interpolate=False)
    return {name: value for name, value in found.items() if value and names.fullmatch(name)}


def _auth_method(folder: Path) -> str:
    # The file may have comments, so it is not JSON.
    pattern = r'(?m)^(?![ \t]*//).*?"selectedType"\s*:\s*"([^"]+)"'
    return jsonlines.first_text(re.findall(pattern, agent_files.read_own(folder / "settings.json")))
