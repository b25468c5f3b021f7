"""Carries the user's settings for package registries into a sandbox, without their logins.

The sandbox's home folder gets copies of the files, with only well-known keys. Variables would
override a project's own settings, and tools such as tox would not pass them on.
"""

import configparser
import os
import re
import tempfile
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

VARIABLES = """
    PIP_INDEX_URL PIP_EXTRA_INDEX_URL PIP_TRUSTED_HOST PIP_DISABLE_PIP_VERSION_CHECK
    UV_INDEX UV_DEFAULT_INDEX UV_INDEX_URL UV_EXTRA_INDEX_URL UV_INDEX_STRATEGY UV_INSECURE_HOST
    UV_NATIVE_TLS UV_SYSTEM_CERTS UV_EXCLUDE_NEWER UV_PYTHON_INSTALL_MIRROR
    NPM_CONFIG_REGISTRY npm_config_registry pnpm_config_registry COREPACK_NPM_REGISTRY
    YARN_REGISTRY YARN_NPM_REGISTRY_SERVER BUN_CONFIG_REGISTRY
    GOPROXY GOPRIVATE GONOPROXY GOSUMDB GONOSUMDB GOINSECURE RUSTUP_DIST_SERVER
    """.split()
_NPM_KEYS = r"(@[\w.-]+:)?registry|strict-ssl|cafile|ignore-scripts|legacy-peer-deps"
_PIP_KEYS = r"(extra[-_])?index[-_]url|trusted[-_]host|cert"
_UV_KEYS = (
    r"index|(extra-)?index-url|index-strategy|native-tls|system-certs|allow-insecure-host"
    r"|exclude-newer|python-preference|python-install-mirror|pip"
    r"|name|url|default|explicit|format"
)
_CARGO_KEYS = ("replace-with", "registry", "index")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]*@|\?[^\s,|\"']*")
_LOGIN_IN_FILE = re.compile(r"://[^/\s]*@|/t/|_auth|token|password|env_vars", re.IGNORECASE)
_CERTIFICATE = re.compile(r"^(?:cafile|cert) *= *(/.*)$", re.MULTILINE)
# No copy is made of these. A user who needs one lists it.
_NOT_COPIED = """
    .netrc .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties
    .yarnrc.yml .bunfig.toml .bundle/config .condarc .config/pypoetry
    """.split()


class Copies(NamedTuple):
    paths: list[Path]
    """What the sandbox has to read."""
    links: dict[str, Path]
    """Where each file belongs in the home folder."""


class _SettingsFile(NamedTuple):
    original: Path
    name: str
    """Its usual place in a home folder."""
    public_part: Callable[[str], str]


def variables() -> dict[str, str]:
    """Return those that name a registry. Left out, a public one would take its place unnoticed."""
    return {name: _public(os.environ[name]) for name in VARIABLES if name in os.environ}


def copy_settings(folder: Path, listed: Sequence[Path]) -> Copies:
    """Write the copies into a folder. A file that the user has `listed` is used as it is."""
    paths, links = [], {}
    for original, name, public_part in _settings_files():
        if any(original.is_relative_to(path) for path in listed):
            links[name] = original
            continue
        text = ""
        with suppress(ValueError, TypeError, configparser.Error):  # its own tool will say so
            text = _public(public_part(_text(original)))
        if text.strip():
            links[name] = _written(folder / name, text)
            paths += [links[name], *filter(os.path.isfile, map(Path, _CERTIFICATE.findall(text)))]
    return Copies(paths, links)


def withheld_files() -> list[Path]:
    """Return the user's files with settings or logins for a registry that a sandbox lacks."""
    originals = (each.original for each in _settings_files())
    others = (Path.home() / name for name in _NOT_COPIED)
    return [*filter(may_have_login, originals), *filter(os.path.exists, others)]


def may_have_login(settings: Path) -> bool:
    return os.path.isfile(settings) and bool(_LOGIN_IN_FILE.search(_text(settings)))


def withheld_variables() -> list[str]:
    """Return those that a sandbox gets without their login."""
    return [name for name, value in variables().items() if value != os.environ[name]]


def _settings_files() -> Iterator[_SettingsFile]:
    home = Path.home()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    for name, variable, public_part in (
        (".npmrc", "NPM_CONFIG_USERCONFIG", _lines(_NPM_KEYS)),
        (".pip/pip.conf", "", _of_pip),
        (".cargo/config.toml", "", _of_cargo),
        (".config/pip/pip.conf", "PIP_CONFIG_FILE", _of_pip),
        (".config/uv/uv.toml", "UV_CONFIG_FILE", _of_uv),
        (".config/go/env", "GOENV", _lines("|".join(VARIABLES))),
        (".config/mise/config.toml", "MISE_GLOBAL_CONFIG_FILE", _of_mise),
    ):
        in_config = name.removeprefix(".config/")
        usual = home / name if in_config == name else config / in_config
        original = Path(os.environ.get(variable) or usual).absolute()
        if os.path.isfile(original):
            yield _SettingsFile(original, name, public_part)


def _written(path: Path, text: str) -> Path:
    """Give the file this text. Other runs may read or write it at the same time."""
    if _text(path) != text:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(text.encode())
        Path(draft.name).replace(path)
    return path


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def _public(text: str) -> str:
    return _LOGIN_IN_URL.sub("", text)


def _lines(keys: str) -> Callable[[str], str]:
    """Return a function that keeps the `key=value` lines with one of these keys."""
    pattern = re.compile(rf"\s*({keys})\s*=")
    return lambda text: "".join(f"{line}\n" for line in text.splitlines() if pattern.match(line))


def _of_pip(text: str) -> str:
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    lines = []
    for section in parser.sections():
        kept = [pair for pair in parser.items(section) if re.fullmatch(_PIP_KEYS, pair[0])]
        lines += [f"[{section}]"] if kept else []
        lines += [f"{key} = {' '.join(value.split())}" for key, value in kept]
    return "".join(f"{line}\n" for line in lines)


def _of_uv(text: str) -> str:
    def kept(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: kept(each) for key, each in value.items() if re.fullmatch(_UV_KEYS, key)}
        return list(map(kept, value)) if isinstance(value, list) else value

    return _toml(kept(tomllib.loads(text)))


def _of_cargo(text: str) -> str:
    settings = tomllib.loads(text)
    tables: dict[str, Any] = {
        table: {
            name: {key: value for key, value in dict(entry).items() if key in _CARGO_KEYS}
            for name, entry in dict(settings[table]).items()
        }
        for table in ("source", "registries")
        if table in settings
    }
    return _toml(tables)


def _of_mise(text: str) -> str:
    """Keep the versions that its shims choose. The rest of the file may set secret variables."""

    def version(entry: Any) -> Any:
        if isinstance(entry, list):
            return list(map(version, entry))
        return entry.get("version", "latest") if isinstance(entry, dict) else entry

    tools = dict(tomllib.loads(text).get("tools", {}))
    return _toml({"tools": {name: version(entry) for name, entry in tools.items()}})


def _toml(values: dict[str, Any]) -> str:
    import tomlkit  # slow to load, and most runs need none

    return tomlkit.dumps(values)
