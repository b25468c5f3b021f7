"""What is the same inside bubblewrap and a container: mounts, variables and the first script."""

import os
import pwd
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from loopd.workspace import files
from loopd.workspace.sandbox import Access, Commands, records

HOME = Path("/run/loopd/home")
MARKS = Path("/run/loopd/marks")
PROXY_PORT = 39128
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_OWN_LOOPBACK = "localhost,127.0.0.1,::1"

_Mode = Literal["hidden", "read", "write", "link"]


class Mount(NamedTuple):
    path: Path
    mode: _Mode
    target: Path | None = None
    """For a link, where it leads."""


def mounts(access: Access, *, system: Sequence[Path] = ()) -> list[Mount]:
    """Return what to mount, outer folders first. Each path is the same inside as on the host.

    This runs for each git command, so it works on strings, which are much quicker than `Path`.
    """
    tools = _real_paths((*system, *access.tools))
    read, write = _real_paths(access.read), _real_paths(access.write)
    links = {path: real for path, real in (tools | read | write).items() if path != real}
    modes: dict[str, _Mode] = dict.fromkeys(tools.values(), "read")
    modes.update(dict.fromkeys(_real_paths(access.hidden).values(), "hidden"))
    # A path that is asked for by name is not hidden.
    modes.update(dict.fromkeys(read.values(), "read"))
    modes.update(dict.fromkeys(write.values(), "write"))
    found: dict[str, Mount] = {}
    for path in sorted({*modes, *links}, key=_outer_first):
        around = next((found[each].mode for each in _parents(path) if each in found), "hidden")
        if path in modes and modes[path] != around:
            found[path] = Mount(Path(path), modes[path])
        elif path not in modes and around == "hidden":
            found[path] = Mount(Path(path), "link", Path(links[path]))
    return list(found.values())


def _real_paths(paths: Iterable[Path]) -> dict[str, str]:
    """Return the real path of each one that exists."""
    return {path: os.path.realpath(path) for path in filter(os.path.exists, map(str, paths))}


def _outer_first(path: str) -> tuple[int, list[str]]:
    parts = path.rstrip("/").split("/")
    return len(parts), parts


def _parents(path: str) -> Iterator[str]:
    """Yield the folders around an absolute path, the nearest first."""
    while path.strip("/"):
        path = path.rpartition("/")[0]
        yield path or "/"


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
    home = {str(Path.home())}
    hidden = set(map(str, access.hidden)) - home
    paths = {
        path
        for path in map(str, (*access.tools, *access.read, *access.write))
        if _is_below(path, home) and os.access(path, os.F_OK) and not _is_below(path, hidden)
    }
    return sorted(Path(path) for path in paths if not _is_below(path, paths))


def _is_below(path: str, folders: set[str]) -> bool:
    return not folders.isdisjoint(_parents(path))


def _link_into_home(name: Path, path: Path, *, replaces: bool = False) -> str:
    """Return the line that makes the link. With `replaces`, what the cache has there gives way."""
    link = HOME / name
    there, folder, target = (shlex.quote(str(each)) for each in (link, link.parent, path))
    make = f"mkdir -p {folder} && ln -sfn {target} {there}"
    if replaces:
        return f"[ {there} -ef {target} ] || {{ rm -rf {there} && {make}; }} 2>/dev/null"
    return f"[ -e {there} ] || {{ {make}; }} 2>/dev/null"
