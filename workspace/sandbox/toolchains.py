"""Finds the user's toolchains outside the system's folders, and the variables that they need."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from loopd.workspace.sandbox import inside, registries

VARIABLES = tuple(
    """
    PATH LANG LANGUAGE LC_* TZ TERM COLORTERM NO_COLOR USER LOGNAME SHELL CI
    GIT_CEILING_DIRECTORIES GIT_CONFIG_NOSYSTEM UV_LINK_MODE
    """.split()
)
"""What every command inherits."""
_CERTIFICATES = """
    SSL_CERT_FILE SSL_CERT_DIR NIX_SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE
    CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO
    """.split()
_CHOICES = """
    PYENV_VERSION RBENV_VERSION NODENV_VERSION ASDF_*_VERSION MISE_*_VERSION RUSTUP_TOOLCHAIN
    UV_PYTHON UV_PYTHON_PREFERENCE GOTOOLCHAIN CONDA_PREFIX CONDA_DEFAULT_ENV
    LD_LIBRARY_PATH PKG_CONFIG_PATH LOCALE_ARCHIVE
    """.split()
# The variable that names a folder of installed programs, and where that is without it.
_ROOTS = {
    "PYENV_ROOT": "~/.pyenv",
    "RBENV_ROOT": "~/.rbenv",
    "NODENV_ROOT": "~/.nodenv",
    "NVM_DIR": "~/.nvm",
    "FNM_DIR": "{data}/fnm",
    "VOLTA_HOME": "~/.volta",
    "RUSTUP_HOME": "~/.rustup",
    "ASDF_DATA_DIR": "~/.asdf",
    "ASDF_DIR": "",
    "MISE_DATA_DIR": "{data}/mise",
    "SDKMAN_CANDIDATES_DIR": "~/.sdkman/candidates",
    "UV_PYTHON_INSTALL_DIR": "{data}/uv/python",
    "GOROOT": "",
    "JAVA_HOME": "",
}
# An installation that has one of these has nothing else in its folder: conda, Go, a JDK, Maven.
_SIGNS_OF_OWN_FOLDER = ("conda-meta", "pkg/tool", "lib/jvm.cfg", "bin/m2.conf")
# Of any other, only these parts: ~/.local and ~/.cargo have credentials beside them.
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_SETTINGS_IN_A_TOOLCHAIN = """
    credentials credentials.toml .npmrc etc/npmrc versions/node/*/etc/npmrc pip.conf
    .condarc condarc conda-meta/state envs/*/conda-meta/state pkgs/urls pkgs/urls.txt
    """.split()
# The system's own programs, and under WSL those of Windows, which would run outside.
_NOT_SEARCHED = re.compile(r"(/usr)?/s?bin|/mnt/[a-z]/.*")
_MOST_LINKS = 10


class Toolchains(NamedTuple):
    paths: tuple[Path, ...] = ()
    logins: tuple[Path, ...] = ()
    """Files among those paths that may hold a credential."""
    variables: tuple[str, ...] = ()
    """The names or patterns of those to inherit."""
    env: tuple[tuple[str, str], ...] = ()


def find(private: Sequence[Path]) -> Toolchains:
    """Return what is on PATH, with what it needs to run. It opens none of the private folders."""
    is_open = _openness(private)
    roots = {name: path for name, path in _roots() if is_open(path)}
    found = {*roots.values(), Path.home() / ".tool-versions"}
    for folder in map(Path, dict.fromkeys(os.get_exec_path())):
        is_searched = folder.is_absolute() and not _NOT_SEARCHED.fullmatch(str(folder))
        if is_searched and is_open(folder):
            found |= {folder, *_installation(_real(folder)), *_linked_from(folder)}
    paths = _outermost(filter(is_open, found))
    return Toolchains(
        paths,
        tuple(file for path in paths for file in _logins(path)),
        tuple(_CHOICES),
        tuple((name, str(path)) for name, path in roots.items()),
    )


def certificates(private: Sequence[Path]) -> dict[str, str]:
    """Return the variables that name the authorities which the user trusts."""
    named = {name: Path(os.environ.get(name, "")) for name in _CERTIFICATES}
    is_open = _openness(private)
    return {name: str(path) for name, path in named.items() if is_open(path)}


def own_variables(checkout: Path) -> dict[str, str]:
    """Return what makes tools keep their caches in the sandbox's home folder, and use its proxy."""
    # Left to itself, pnpm puts its store on the workspace's own mount, and so into the workspace.
    store = str(inside.HOME / ".pnpm/store")
    env = {"PNPM_HOME": str(inside.HOME / ".pnpm"), "pnpm_config_store_dir": store}
    may_use_pnpm = shutil.which("pnpm") and not os.access(checkout / "package-lock.json", os.F_OK)
    if may_use_pnpm or os.access(checkout / "pnpm-lock.yaml", os.F_OK):
        env["npm_config_store_dir"] = store  # for pnpm before 11. npm warns of it
    env["MISE_TRUSTED_CONFIG_PATHS"] = "/"  # each workspace is a folder that mise has not seen
    # These ignore the usual variables.
    host, port = "127.0.0.1", inside.PROXY_PORT
    env |= dict.fromkeys(("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), f"http://{host}:{port}")
    java = [f"-D{each}.proxyHost={host} -D{each}.proxyPort={port}" for each in ("http", "https")]
    java.append("-Daether.connector.http.useSystemProperties=true")
    return env | dict.fromkeys(("MAVEN_OPTS", "GRADLE_OPTS"), " ".join(java))


def _roots() -> Iterator[tuple[str, Path]]:
    data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    for name, default in _ROOTS.items():
        yield name, Path(os.path.expanduser(os.environ.get(name) or default.format(data=data)))


def _openness(private: Sequence[Path]) -> Callable[[Path], bool]:
    """Return a test of whether a path exists, and shows nothing private."""
    home = _real(Path.home())
    folders = list(map(_real, private))
    shared = [_real(home / name) for name in (".local/share", ".config", ".cache", ".ssh")]
    too_wide = {each for folder in (*folders, *shared) for each in (folder, *folder.parents)}
    closed = {folder for folder in folders if not home.is_relative_to(folder)}

    def is_open(path: Path) -> bool:
        if not (path.is_absolute() and os.access(path, os.F_OK)):
            return False
        real = _real(path)
        return real not in too_wide and closed.isdisjoint(real.parents)

    return is_open


def _installation(folder: Path) -> Iterator[Path]:
    """Yield what the programs in a folder need beside them."""
    prefix = folder.parent
    packages = [each for each in (folder, *folder.parents) if each.name == "node_modules"]
    if packages:
        yield packages[-1]
    elif folder.name == "shims" and os.access(prefix / "versions", os.F_OK):
        yield prefix  # pyenv and its relatives
    elif folder.name in ("bin", "sbin", "condabin") and prefix != Path("/"):
        is_own = any(os.access(prefix / sign, os.F_OK) for sign in _SIGNS_OF_OWN_FOLDER)
        yield from [prefix] if is_own else (prefix / name for name in _PARTS)
        yield from _base_python(prefix)


def _base_python(venv: Path) -> Iterator[Path]:
    """Yield the Python that a virtual environment was made from, as those of pipx and uv are."""
    with suppress(OSError):
        settings = os.fsdecode((venv / "pyvenv.cfg").read_bytes())
        for folder in re.findall(r"^home *= *(/.*)$", settings, re.MULTILINE):
            yield Path(folder)
        python = venv / "bin/python"
        yield from _hops(python)
        if _real(python).parent != _real(python.parent):
            yield from _installation(_real(python).parent)


def _linked_from(folder: Path) -> Iterator[Path]:
    """Yield the programs that the links in a folder lead to, with their installations."""
    links, own = [], _real(folder)
    with suppress(OSError), os.scandir(own) as entries:
        links = [Path(entry) for entry in entries if entry.is_symlink()]
    folders = set()
    for link in links:
        hops = [hop for hop in _hops(link) if hop.parent != own]
        if hops and os.path.isfile(link) and os.access(link, os.X_OK):
            yield from hops
            folders.add(_real(link).parent)
    for each in folders:
        yield from _installation(each)


def _hops(link: Path) -> Iterator[Path]:
    """Yield each path on the way from a link to its file."""
    with suppress(OSError):
        for _ in range(_MOST_LINKS):
            target = link.readlink()
            link = Path(os.path.normpath(_real(link.parent) / target))
            yield link


def _outermost(paths: Iterable[Path]) -> tuple[Path, ...]:
    """Leave out each path that another one already shows."""
    kept: dict[Path, Path] = {}
    for path in sorted(paths):
        real = _real(path)
        if not any(real.is_relative_to(kept[each]) for each in path.parents if each in kept):
            kept[path] = real
    return tuple(kept)


def _logins(path: Path) -> Iterator[Path]:
    with suppress(OSError):
        for pattern in _SETTINGS_IN_A_TOOLCHAIN:
            found = path.glob(pattern) if "*" in pattern else [path / pattern]
            yield from filter(registries.may_have_login, found)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
