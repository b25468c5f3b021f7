"""Works out the model and the providers that OpenCode has in the user's checkout."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path

from loopd.common.errors import InputError
from loopd.providers import agent_files, jsonlines
from loopd.providers.engine import Adapter
from loopd.providers.jsonlines import Fields, merged, table, text

CONTENT = "OPENCODE_CONFIG_CONTENT"
CONNECTION = ("model", "small_model", "provider", "enabled_providers", "disabled_providers")
FILE_REFERENCE = re.compile(r"\{file:([^}]+)\}")
_NAMES = ("opencode.json", "opencode.jsonc")
_BASE_FOLDERS = {
    "DATA": ".local/share",
    "STATE": ".local/state",
    "CACHE": ".cache",
    "CONFIG": ".config",
}


class OpenCodeSettings:
    def __init__(
        self, adapter: Adapter, env: Mapping[str, str], checkouts: Sequence[Path], model: str | None
    ) -> None:
        self.env = env
        self.data, self.state, self.cache, self.config = (
            Path(env.get(f"XDG_{kind}_HOME") or Path.home() / default, "opencode")
            for kind, default in _BASE_FOLDERS.items()
        )
        named = [Path(env[name]) for name in ["OPENCODE_CONFIG"] if env.get(name)]
        folders = [Path(env[name]) for name in ["OPENCODE_CONFIG_DIR"] if env.get(name)]
        self.own_paths = [self.config, *named, *folders]
        files = [self.config / "config.json", *_files_in([self.config]), *named]
        self._saved = _load([*files, *_files_in(folders)])
        follows = env.get("OPENCODE_DISABLE_PROJECT_CONFIG", "").lower() not in ("1", "true")
        places = [path / name for path in checkouts[:1] if follows for name in (".", ".opencode")]
        project = _load(_files_in(places))
        self.overrides = merged(
            {key: project[key] for key in CONNECTION if key in project},
            jsonlines.parse_with_comments(env.get(CONTENT, "")),
        )
        """What must outrank the settings of the folder in which it starts."""
        self._model = model or text(self.all.get("model"))
        self.overrides = merged(self.overrides, self._of_adapter(adapter))

    @property
    def all(self) -> Fields:
        return merged(self._saved, self.overrides)

    @property
    def provider(self) -> str:
        """The provider of the model, or nothing if OpenCode is left to choose."""
        return self._model.partition("/")[0] if "/" in self._model else ""

    def named_files(self) -> list[Path]:
        """Return the files from which the providers take values, such as a key."""
        named = FILE_REFERENCE.findall(json.dumps(self.all.get("provider"), ensure_ascii=False))
        return [Path(name).expanduser() for name in named]

    def _of_adapter(self, adapter: Adapter) -> Fields:
        if not (adapter.base_url or adapter.api_key_env):
            return {}
        if not self.provider:
            raise InputError(
                "its `base_url` and `api_key_env` apply to the provider of its model. Give its "
                'adapter a `model` such as "anthropic/claude-sonnet-5-5".'
            )
        options = {"apiKey": f"{{env:{adapter.api_key_env}}}", "baseURL": adapter.base_url}
        given = {name: value for name, value in options.items() if value}
        return {"provider": {self.provider: {"options": given}}}


def _files_in(folders: Sequence[Path]) -> list[Path]:
    return [folder / name for folder in folders for name in _NAMES]


def _load(paths: Sequence[Path]) -> Fields:
    return reduce(merged, map(_parse, paths), table(None))


def _parse(path: Path) -> Fields:
    """Return a file's settings, in which each reference to another file holds in any folder."""

    def absolute(match: re.Match[str]) -> str:
        folder = json.dumps(f"{path.parent.absolute()}/")[1:-1]
        return match[0] if match[1][0] in "/~" else f"{{file:{folder}{match[1]}}}"

    return jsonlines.parse_with_comments(FILE_REFERENCE.sub(absolute, agent_files.read_own(path)))
