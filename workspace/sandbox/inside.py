"""What is the same inside bubblewrap and a container: mounts, variables and the first script."""

import os
import pwd
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from loopd.workspace import files
from loopd.workspace.sandbox import Access, Commands, records

HOME = Path("/run/loopd/home")
MARKS = Path("/run/loopd/marks")
PROXY_PORT = 39128
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_OWN_LOOPBACK = "localhost,127.0.0.1,::1"


class Mount(NamedTuple):
    path: Path
    mode: Literal["hidden", "read", "write", "link"]
    target: Path | None = None
    """For a link, where it leads."""


def mounts(access: Access, *, system: Sequence[Path] = ()) -> list[Mount]:
    """Return what to mount, outer folders first. Each path is the same inside as on the host."""
    modes: dict[Path, Literal["hidden", "read", "write"]] = {}
    links: dict[Path, Path] = {}
    named = (("read", (*system, *access.tools, *access.read)), ("write", access.write))
    for mode, paths in named:
        for path in filter(os.path.exists, paths):
            real = Path(os.path.realpath(path))
            modes[real] = "write" if mode == "write" else "read"
            if real != path:
                links[path] = real
    asked_for = {Path(os.path.realpath(path)) for path in (*access.read, *access.write)}
    for path in filter(os.path.exists, access.hidden):
        real = Path(os.path.realpath(path))
        if real not in asked_for:
            modes[real] = "hidden"
    found: dict[Path, Mount] = {}
    for path in sorted({*modes, *links}, key=lambda path: (len(path.parts), path)):
        around = next((found[each].mode for each in path.parents if each in found), "hidden")
        if path in modes and modes[path] != around:
            found[path] = Mount(path, modes[path])
        elif path not in modes and around == "hidden":
            found[path] = Mount(path, "link", links[path])
    return list(found.values())


def environment(access: Access, env: Mapping[str, str]) -> dict[str, str]:
    own = {"HOME": str(HOME), "TMPDIR": "/tmp"}
    if access.network:
        proxy = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{PROXY_PORT}")
        proxy["NO_PROXY"] = _OWN_LOOPBACK
        own |= proxy | {name.lower(): value for name, value in proxy.items()}
        own["NODE_USE_ENV_PROXY"] = "1"  # or Node's own `fetch` ignores the others
    return {**env, **own}


def script(access: Access, commands: Commands, *, marks: bool) -> str:
    """Return the shell script that is the sandbox's first process, and runs the commands.

    They share one sandbox, so a server that one starts is there for the next. With `marks`, it
    leaves a numbered file as it starts each, from which loopd learns which one has failed.
    """
    lines = [
        _link_into_home(path.relative_to(Path.home()), path, replaces=path not in access.tools)
        for path in _in_users_home(access)
    ]
    lines += (_link_into_home(Path(name), path) for name, path in access.home_links.items())
    for number, command in enumerate(commands):
        if marks:
            lines.append(f": > {MARKS}/{number}")
        # In a subshell, `exec` finds a program even if the shell has a builtin of that name.
        lines.append(f"(exec {shlex.join(command)}) || exit")
    return "\n".join(lines)


def passwd(step: Path) -> Path:
    """Write the list of users, for programs that look up the home folder there, as Java does."""
    uid, gid = os.geteuid(), os.getegid()
    name = next((user.pw_name for user in pwd.getpwall() if user.pw_uid == uid), "user")
    lines = f"{name}:x:{uid}:{gid}::{HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
    return files.write(records.folder(step) / "passwd", lines)


def _in_users_home(access: Access) -> list[Path]:
    """Return the outermost mounted paths in the user's home, which tools look for under `~`."""
    home = Path.home()
    paths = {
        path
        for path in (*access.tools, *access.read, *access.write)
        if home in path.parents
        and path.exists()
        and not _is_below(path, set(access.hidden) - {home})
    }
    return sorted(path for path in paths if not _is_below(path, paths))


def _is_below(path: Path, folders: Iterable[Path]) -> bool:
    return not set(folders).isdisjoint(path.parents)


def _link_into_home(name: Path, path: Path, *, replaces: bool = False) -> str:
    """Return the line that makes the link. With `replaces`, what the cache has there gives way."""
    link = HOME / name
    there, folder, target = (shlex.quote(str(each)) for each in (link, link.parent, path))
    make = f"mkdir -p {folder} && ln -sfn {target} {there}"
    if replaces:
        return f"[ {there} -ef {target} ] || {{ rm -rf {there} && {make}; }} 2>/dev/null"
    return f"[ -e {there} ] || {{ {make}; }} 2>/dev/null"
