"""Guesses from a failed command and its output what the sandbox has kept from it."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from loopd.common.text import listing
from loopd.runner.base.context import Context
from loopd.runner.doctor.check import Check
from loopd.workspace.environment import clean_environment
from loopd.workspace.sandbox import Access, inside, registries
from loopd.workspace.sandbox.bubblewrap import SYSTEM

_PATH = re.compile(r"(?<![\w/.:~-])(?:~|\$HOME|\$\{HOME\})?/[\w.@+/-]*\w")
_NAME = re.compile(r"\b[A-Z][A-Z0-9_]{2,}\b")
_NO_LOGIN = re.compile(
    r"\bE?(40[134]|502)\b|unauthori[sz]ed|authenticat|credentials|User for ", re.I
)
_NO_ROUTE = re.compile(
    r"network is unreachable|name resolution|could not (resolve|translate) host|EAI_AGAIN", re.I
)
_NOT_FOUND = re.compile(r": ([\w.+-]+): (?:command )?not found|env: \W?([\w.+-]+)\W?: No such")
_ALWAYS_THERE = (Path("/dev"), Path("/proc"), inside.HOME.parent)
_MOST = 5


def causes(context: Context, command: str, output: str) -> Iterator[Check]:
    sandbox, text = context.sandbox.common, f"{command}\n{output}"
    own = clean_environment()
    inherited = inside.environment(sandbox.access, sandbox.inherit(own))
    names = [
        name
        for name in dict.fromkeys(_NAME.findall(text))
        if name in own and name not in inherited and not name.startswith(("LOOPD_", "PWD"))
    ]
    if names:
        yield _advice(f"It names {listing(names)}, which the sandbox does not pass in", env=names)
    named = [path for path in _paths(text) if not path.is_relative_to(context.home.root)]
    system = SYSTEM if sandbox.kind == "bubblewrap" else ()
    unseen = [_short(path) for path in named if _is_unseen(path, sandbox.access, system)]
    if unseen:
        yield _advice(f"It names {listing(unseen)}, which is not in the sandbox", read=unseen)
    lacking = (word for words in _NOT_FOUND.findall(output) for word in words if word)
    for name in dict.fromkeys(lacking):
        program = shutil.which(name)
        if sandbox.kind == "container":
            yield Check("sandbox", "warning", f"The image has no {name}", "Use one that has it.")
        elif program and _is_unseen(Path(program), sandbox.access, system):
            detail = f"Your {name} is {_short(Path(program))}, which is not in the sandbox"
            yield Check("sandbox", "warning", detail, "Have `setup` install it in the workspace.")
    if "read-only file system" in output.lower():
        detail = "It writes where the sandbox only lets it read"
        fix = "If it installs a toolchain, install that yourself. Or add the folder to `write`."
        yield Check("sandbox", "warning", detail, fix)
    if _NO_LOGIN.search(output) and "the sandbox has refused" not in output:
        yield from _logins(sandbox.access, inherited)
    if _NO_ROUTE.search(output):
        detail = "It seems to connect without the proxy, which is the only way out of the sandbox"
        fix = "Have it use HTTPS_PROXY, or forward a port of localhost and add that to `ports`."
        yield Check("sandbox", "warning", detail, fix)


def _paths(text: str) -> list[Path]:
    """Return the paths of the host that a text names."""
    in_home = re.compile(rf"^(~|\$HOME|\$\{{HOME\}}|{inside.HOME})/")
    found = (in_home.sub("~/", word) for word in _PATH.findall(text))
    paths = (Path(os.path.normpath(os.path.expanduser(word))) for word in dict.fromkeys(found))
    return [path for path in paths if len(path.parts) > 2 and os.access(path, os.F_OK)]


def _is_unseen(path: Path, access: Access, system: tuple[Path, ...]) -> bool:
    real = Path(os.path.realpath(path))
    mounts = [each for each in inside.mounts(access, system=system) if each.mode != "link"]
    around = [each.mode for each in mounts if real.is_relative_to(each.path)]
    is_own = any(path.is_relative_to(each) for each in (*_ALWAYS_THERE, Path.home() / ".cache"))
    return around[-1:] in ([], ["hidden"]) and not is_own and path != Path.home()


def _logins(access: Access, inherited: dict[str, str]) -> Iterator[Check]:
    files = [_short(path) for path in registries.withheld_files() if path not in access.read]
    names = [
        name for name in registries.withheld_variables() if inherited[name] != os.environ[name]
    ]
    if files or names:
        detail = "It may need your settings or login for a registry. Agents can read what you add"
        yield _advice(detail, read=files, env=names)


def _advice(detail: str, **lists: list[str]) -> Check:
    lines = (
        f"{key} = {json.dumps(values[:_MOST], ensure_ascii=False)}"
        for key, values in lists.items()
        if values
    )
    fix = f"If it needs that, add it under [sandbox]: {' or '.join(lines)}"
    return Check("sandbox", "warning", detail, fix)


def _short(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if Path.home() in path.parents else str(path)
