"""Carries the user's settings for package registries into a sandbox, without their logins.

A sandbox gets copies of the files that have only well-known keys. As files, they still give way to
a project's own settings, which variables would not.
"""

import configparser
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from loopd.workspace import files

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
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s]*@|\?[^\s,|\"']*")
_LOGIN_IN_FILE = re.compile(r"://[^/\s]*@|/t/|_auth|token|password|env_vars", re.IGNORECASE)
_CERTIFICATE = re.compile(r"^(?:cafile|cert) *= *(/.*)$", re.MULTILINE)
# No copy is made of these. A user who needs one lists it.
_NOT_COPIED = """
    .netrc .cargo/config.toml .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties
    .yarnrc.yml .bunfig.toml .bundle/config .condarc .config/pypoetry
    """.split()


class Copies(NamedTuple):
    paths: list[Path]
    """What the sandbox has to read."""
    env: dict[str, str]


class _SettingsFile(NamedTuple):
    original: Path
    name: str
    """That of the copy."""
    variable: str
    """It tells the tool where the copy is."""
    public_part: Callable[[str], str]


def variables() -> dict[str, str]:
    """Return those that name a registry. Left out, a public one would take its place unnoticed."""
    return {name: _public(os.environ[name]) for name in VARIABLES if name in os.environ}


def copy_settings(folder: Path, listed: Sequence[Path]) -> Copies:
    """Write the copies into a folder. A file that the user has `listed` is used as it is."""
    paths, env = [], {}
    for original, name, variable, public_part in _settings_files():
        if any(original.is_relative_to(path) for path in listed):
            path = original
        else:
            text = ""
            with suppress(ValueError, TypeError, configparser.Error):  # its own tool will say so
                text = _public(public_part(_text(original)))
            if not text.strip():
                continue
            path = files.write(folder / name, text)
            paths += [path, *filter(os.path.isfile, map(Path, _CERTIFICATE.findall(text)))]
        # uv's own variable for a file would turn off the project's settings.
        is_folder = variable == "XDG_CONFIG_DIRS"
        env[variable] = f"{path.parents[1]}:/etc/xdg" if is_folder else str(path)
    return Copies(paths, env)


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
    pip = [config / "pip/pip.conf", home / ".pip/pip.conf"]
    for name, variable, places, public_part in (
        ("npmrc", "NPM_CONFIG_USERCONFIG", [home / ".npmrc"], _lines(_NPM_KEYS)),
        ("pip.conf", "PIP_CONFIG_FILE", pip, _of_pip),
        ("uv/uv.toml", "XDG_CONFIG_DIRS", [config / "uv/uv.toml"], _of_uv),
        ("go.env", "GOENV", [config / "go/env"], _lines("|".join(VARIABLES))),
        ("mise.toml", "MISE_GLOBAL_CONFIG_FILE", [config / "mise/config.toml"], _of_mise),
    ):
        named = Path(os.environ.get(variable, ""))
        original = next(filter(os.path.isfile, (named, *places)), None)
        if original:
            yield _SettingsFile(original.absolute(), name, variable, public_part)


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
