"""Runs commands in bubblewrap, with new namespaces and only the folders that they may reach."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from loopd.workspace import files
from loopd.workspace.sandbox import Commands, Sandbox, Wrapped, inside, proxied, records

SYSTEM = tuple(
    map(
        Path,
        "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /sys /nix/store /gnu/store "
        "/run/current-system /home/linuxbrew/.linuxbrew".split(),
    )
)
# Only root can read these, and loopd may be run as root.
_ROOTS_SECRETS = (
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
)
_ISOLATED = "--unshare-all --unshare-user --cap-drop ALL --new-session --as-pid-1".split()
_TRIAL = (*_ISOLATED, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
_TRIAL_SECONDS = 20
_TERMINAL = "/dev/console"
# The first process leads a new session, which gets the first terminal that it opens.
_TAKE_TERMINAL = f"exec <>{_TERMINAL} >&0 2>&0"


@dataclass(frozen=True)
class Bubblewrap(Sandbox):
    kind = "bubblewrap"

    def wrap(
        self, commands: Commands, cwd: Path, env: Mapping[str, str], step: Path | None = None
    ) -> Wrapped:
        access = self.access
        options = [*_ISOLATED, *self._filesystem(step), "--chdir", str(cwd)]
        options += _for_nesting() if access.nesting else ()
        if step is None:  # a supervisor gives the processes time to end, and then kills them all
            options.append("--die-with-parent")
        script = inside.script(access, commands, marks=step is not None)
        if access.terminal:
            options += ("--dev-bind", str(access.terminal), _TERMINAL)
            script = f"{_TAKE_TERMINAL}\n{script}"
        argv = [_program() or "bwrap", *options, "/bin/sh", "-c", script]
        env = inside.environment(access, env)
        if access.network:
            return proxied.command("bubblewrap", argv, access.network, env, step)
        # The shell is the parent to die with, so that git can finish even if loopd is killed.
        return Wrapped([["/bin/sh", "-c", '"$@"; exit', "sh", *argv]], env)

    def problem(self) -> str | None:
        if sys.platform != "linux":
            return 'bubblewrap works only on Linux. Use kind = "container"'
        program = _program()
        if program is None:
            return "bubblewrap is not installed. Install it, as with `sudo apt install bubblewrap`"
        error = _error_of(program, *_TRIAL, "true")
        return f"bubblewrap cannot start ({error}). {_what_to_allow()}" if error else None

    def can_share(self, cache: Path) -> bool:
        return _has_overlays(_program() or "bwrap", cache.parent)

    def can_nest(self) -> bool:
        return _nests(_program() or "bwrap")

    def _filesystem(self, step: Path | None) -> Iterator[str]:
        access = self.access
        yield from ("--proc", "/proc", "--dev", "/dev")
        for tmp in ("/tmp", "/var/tmp"):
            yield from ("--bind", str(access.tmp), tmp) if access.tmp else ("--tmpfs", tmp)
        secrets = map(Path, _ROOTS_SECRETS if os.geteuid() == 0 else ())
        hiding = self.with_access(hidden=(*access.hidden, *secrets)).access
        for path, mode, target in inside.mounts(hiding, system=SYSTEM):
            if mode == "link":
                yield from ("--symlink", str(target), str(path))
            elif mode != "hidden":
                yield from ("--bind" if mode == "write" else "--ro-bind", str(path), str(path))
            elif path.is_dir():
                yield from ("--tmpfs", str(path))
            else:
                yield from ("--ro-bind", os.devnull, str(path))
        yield from self._home()
        if step:
            yield from ("--bind", str(records.marks_folder(step)), str(inside.MARKS))
            yield from ("--ro-bind", str(inside.passwd(step)), os.path.realpath("/etc/passwd"))
        yield from ("--remount-ro", "/")

    def _home(self) -> Iterator[str]:
        home = self.access.home
        if home is None:
            yield from ("--tmpfs", str(inside.HOME))
            return
        home.folder.mkdir(parents=True, exist_ok=True)
        if home.cache and home.cache.is_dir() and self.can_share(home.cache):
            work = files.empty_folder(home.folder.with_name(f"{home.folder.name}-work"))
            yield from ("--overlay-src", str(home.cache), "--overlay", str(home.folder), str(work))
        else:
            yield from ("--bind", str(home.folder))
        yield str(inside.HOME)


@lru_cache(maxsize=8)
def _has_overlays(program: str, folder: Path) -> bool:
    """Return whether overlays work there: that takes bubblewrap 0.11, and the right filesystem."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".trial-", dir=folder))
    try:
        lower, upper, work = (files.empty_folder(scratch / name) for name in "luw")
        overlay = ("--overlay-src", str(lower), "--overlay", str(upper), str(work), str(lower))
        return _error_of(program, *_TRIAL, *overlay, "true") is None
    finally:
        files.remove(scratch)


@lru_cache(maxsize=8)
def _nests(program: str) -> bool:
    inner = (program, *_ISOLATED, "--ro-bind", "/", "/", "true")
    return _error_of(program, *_TRIAL, *_for_nesting(), *inner) is None


def _for_nesting() -> tuple[str, ...]:
    """Without capabilities, root cannot make a user namespace. Under another number it can."""
    return ("--uid", "65534") if os.geteuid() == 0 else ()


def _program() -> str | None:
    return shutil.which("bwrap")


def _error_of(*argv: str) -> str | None:
    try:
        done = subprocess.run(
            argv, input="", capture_output=True, text=True, timeout=_TRIAL_SECONDS, check=False
        )
    except (OSError, subprocess.SubprocessError) as error:
        return str(error)
    return (done.stderr.strip() or f"exit code {done.returncode}") if done.returncode else None


def _what_to_allow() -> str:
    def setting(name: str) -> bytes:
        return (files.read_left_by_agent(Path("/proc/sys", name), 20) or b"").strip()

    if setting("kernel/apparmor_restrict_unprivileged_userns") == b"1":
        return (
            "AppArmor restricts user namespaces here. Give bwrap a profile that allows `userns`, "
            "as the manual's guide to the sandbox shows"
        )
    for name, value in (
        ("kernel/unprivileged_userns_clone", 1),
        ("user/max_user_namespaces", 15000),
    ):
        if setting(name) == b"0":
            return f"Allow user namespaces: sudo sysctl {name.replace('/', '.')}={value}"
    return "It needs user namespaces. Inside a container, those take that container's permission"
