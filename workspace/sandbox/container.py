"""Runs commands in a container of the user's image, through Podman or Docker."""

import csv
import io
import os
import secrets
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.sandbox import (
    Access,
    Commands,
    Network,
    Sandbox,
    SandboxUnavailable,
    Wrapped,
    container_client,
    inside,
    proxied,
    records,
)
from loopd.workspace.sandbox.container_client import ContainerClient, ContainerError
from loopd.workspace.sandbox.outside.container import INPUT_FOLDER, OVERLAY_SUFFIX

# These name the host's programs and locales. The image has its own.
_HOSTS_OWN = ("PATH", "SHELL", "LANG", "LANGUAGE")
# Both clients would pass on the user's own proxy, with any login in its address.
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_ISOLATED = """
    --rm --interactive --pull=never --network=none --cap-drop=ALL --security-opt=no-new-privileges
    --security-opt=label=disable --log-driver=none --no-healthcheck
    --ipc=private --init=false --entrypoint=/bin/sh
    """.split()
_WRITABLE = "rw,exec,mode=1777"
# Docker cannot do without keys that detach. Its own would hold back each Ctrl-P.
_UNUSED = "ctrl-^,ctrl-^"
_TMP = Path("/tmp")
# Podman may first have to copy the image, to give its files other owners.
_TRIAL_SECONDS = 600
_TRIAL_CODE = 42


@dataclass(frozen=True)
class Container(Sandbox):
    image: str = ""
    notes: Path | None = None
    """The folder in which each container has a file, for as long as it may exist."""

    kind = "container"
    stays_in_cgroup = False

    def wrap(
        self, commands: Commands, cwd: Path, env: Mapping[str, str], step: Path | None = None
    ) -> Wrapped:
        try:
            client = container_client.find()
        except ContainerError as error:
            raise SandboxUnavailable(f"the sandbox cannot start: {error}.") from None
        if step:
            client.start_pause_process()
        access = self.with_access(tools=()).access
        name = f"loopd-{secrets.token_hex(8)}"
        note = (self.notes or Path(tempfile.gettempdir())) / name
        options = [*_options(client), f"--name={name}", f"--workdir={cwd}"]
        options += [*_filesystem(client, access, step), self._home(note)]
        if access.network and not client.is_local:  # the relay may have to listen on a low port
            options.append("--sysctl=net.ipv4.ip_unprivileged_port_start=0")
        details = {
            "name": name,
            "image": self.image,
            "script": inside.script(access, commands, marks=step is not None),
            "is_local": client.is_local,
            "has_network": access.network is not None,
            "usage": step and str(records.folder(step) / records.USAGE),
            "note": str(note),
        }
        if access.terminal and step:
            details |= self._for_terminal(client, name, str(details["script"]), step)
        env = {name: value for name, value in env.items() if name != "PATH"}
        return proxied.command(
            "container",
            [client.program, "--log-level=fatal", "run", *options],
            access.network or Network(),
            inside.environment(access, env),
            step,
            **details,
        )

    def inherit(self, env: Mapping[str, str]) -> dict[str, str]:
        portable = {
            name: value
            for name, value in env.items()
            if name not in _HOSTS_OWN and not name.startswith("LC_")
        }
        return super().inherit(portable)

    def problem(self) -> str | None:
        container_client.forget()
        try:
            client = container_client.find()
            client.require_image(self.image)
        except ContainerError as error:
            return str(error)
        # A virtual machine may share only the home folder.
        parent = None if sys.platform == "linux" else Path.home()
        with tempfile.TemporaryDirectory(prefix=".loopd-trial-", dir=parent) as folder:
            return _trial(client, self.image, Path(folder))

    def can_share(self, cache: Path) -> bool:
        try:
            return _has_overlays(container_client.find(), self.image, cache.parent)
        except ContainerError:
            return False

    def _for_terminal(
        self, client: ContainerClient, name: str, script: str, step: Path
    ) -> dict[str, str]:
        """Have `exec` run the script, since the first process needs its input for other things."""
        saved = f"{INPUT_FOLDER}/script"
        waiting = (
            f"{{ export -p; printf %s {shlex.quote(script)}; }} > {saved} && "
            f": > {inside.MARKS}/ready && sleep {2**31 - 1}"
        )
        options = ("--interactive", "--tty", f"--detach-keys={'' if client.is_podman else _UNUSED}")
        [enter] = self._on_terminal([[client.program, "exec", *options, name, "/bin/sh", saved]])
        ready = records.marks_folder(step) / "ready"
        return {"script": waiting, "enter": shlex.join(enter), "ready": str(ready)}

    def _home(self, note: Path) -> str:
        home = self.access.home
        if home is None:
            return f"--tmpfs={inside.HOME}:{_WRITABLE}"
        home.folder.mkdir(parents=True, exist_ok=True)
        if self.notes and home.cache and home.cache.is_dir() and self.can_share(home.cache):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.touch()
            work = files.empty_folder(note.with_suffix(OVERLAY_SUFFIX))
            return _overlay(home.cache, home.folder, work)
        return _bind(home.folder, inside.HOME)


def _options(client: ContainerClient) -> list[str]:
    blank = [f"--env={name}=" for each in _PROXIES for name in (each, each.upper())]
    # The user's containers.conf may have other defaults. A remote client has no --env-host.
    own = ["--pid=private"] if client.is_podman else []
    if client.is_local:
        own.append("--env-host=false")
    return [*_ISOLATED, *own, *client.as_user, *blank]


def _trial(client: ContainerClient, image: str, folder: Path) -> str | None:
    """Return what a container lacks: a program, the user's files, or its exit code."""
    needed = ["git", "head", "wc", *([] if client.is_local else ["perl"])]
    look = 'for each; do command -v "$each" >/dev/null || echo "$each"; done > /tmp/missing'
    report, error = folder / "missing", "it has lost the exit code"
    try:
        _try(client, image, [_bind(folder, _TMP)], f"{look} && exit {_TRIAL_CODE}", *needed)
    except ContainerError as failure:
        error = "" if failure.code == _TRIAL_CODE else str(failure)
    if error and "/bin/sh" not in error:
        return f"{client.name} cannot run a container ({error}). {client.advice}"
    if not (error or (report.exists() and report.stat().st_uid == os.geteuid())):
        return f"{client.name}'s containers cannot write your files as you. Use a local one"
    missing = ", ".join(["/bin/sh"] if error else report.read_text().split())
    return (
        f"the image {image} lacks {missing}. Add that, or name another image" if missing else None
    )


def _try(client: ContainerClient, image: str, options: list[str], script: str, *args: str) -> str:
    words = ("run", *_options(client), *options, "--", image, "-c", script, "sh", *args)
    return client.call(*words, seconds=_TRIAL_SECONDS)


def _filesystem(client: ContainerClient, access: Access, step: Path | None) -> Iterator[str]:
    yield f"--tmpfs={INPUT_FOLDER}:{_WRITABLE}"
    mounts = _without_links(inside.mounts(access))
    if _TMP not in mounts:
        yield _bind(access.tmp, _TMP) if access.tmp else f"--tmpfs={_TMP}:{_WRITABLE}"
    for path, (source, mode) in mounts.items():
        if access.tmp and _TMP in path.parents and mounts.keys().isdisjoint(path.parents):
            _make_mount_point(access.tmp / path.relative_to(_TMP), like=source)
        if mode != "hidden":
            yield _bind(source, path, is_writable=mode == "write")
        elif source.is_dir():
            # Podman would fill it with a copy of what it hides.
            empty = ["notmpcopyup"] if client.is_podman else []
            yield _mount("type=tmpfs", f"target={path}", *empty)
        else:
            yield _bind(Path(os.devnull), path, is_writable=False)
    if step:
        yield _bind(records.marks_folder(step), inside.MARKS)
        if client.keeps_user_id:
            yield _bind(inside.passwd(step), Path("/etc/passwd"), is_writable=False)


def _without_links(mounts: list[inside.Mount]) -> dict[Path, tuple[Path, str]]:
    """Return each path's source and mode. In place of a link, its target is mounted again."""
    real = {path: (path, str(mode)) for path, mode, target in mounts if not target}
    found = dict(real)
    for link, target in ((each.path, each.target) for each in mounts if each.target):
        mode = next((real[each][1] for each in (target, *target.parents) if each in real), "hidden")
        if mode != "hidden":
            found[link] = (target, mode)
            below = (path for path in real if target in path.parents)
            found |= {link / path.relative_to(target): real[path] for path in below}
    return found


def _make_mount_point(path: Path, *, like: Path) -> None:
    """Make it as the user, who could not remove one that the container's root has made."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if like.is_dir():
        path.mkdir(exist_ok=True)
    else:
        path.touch()


def _overlay(lower: Path, upper: Path, work: Path) -> str:
    return f"--volume={lower}:{inside.HOME}:O,upperdir={upper},workdir={work}"


def _bind(source: Path, path: Path, *, is_writable: bool = True) -> str:
    mode = [] if is_writable else ["readonly"]
    return _mount("type=bind", f"source={source}", f"target={path}", *mode)


def _mount(*fields: str) -> str:
    """Both clients read this option as CSV, so a path may have a comma or a colon."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return f"--mount={line.getvalue().removesuffix(csv.excel.lineterminator)}"


@lru_cache(maxsize=8)
def _has_overlays(client: ContainerClient, image: str, folder: Path) -> bool:
    """Return whether overlays work there: that takes a local Podman, and the right filesystem."""
    if not client.is_local:
        return False
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".trial-", dir=folder))
    try:
        lower, upper, work = (files.empty_folder(scratch / name) for name in "luw")
        _try(client, image, [_overlay(lower, upper, work)], f": > {inside.HOME}/written")
        return (upper / "written").exists()
    except ContainerError:
        return False
    finally:
        client.remove_folder(scratch)
