"""A Landlock sandbox for a command that has no read-only mode of its own.

python -I sandbox.py RULES_AS_JSON COMMAND...
"""

import json
import os
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /etc /opt /nix/store /proc /sys /run/systemd/resolve"
DEVICES = "/dev/null /dev/zero /dev/random /dev/urandom"
TERMINALS = (Path("/dev/ptmx"), Path("/dev/pts"), Path("/dev/tty"), Path("/dev/shm"))
# Before version 3 (Linux 6.2), Landlock lets a process truncate any file.
OLDEST_ABI = 3


def is_available() -> bool:
    try:
        import landlock

        return bool(landlock.landlock_abi_version() >= OLDEST_ABI)
    except (ImportError, OSError, ValueError):
        return False


def wrap(argv: Sequence[str], *, read: Iterable[Path], write: Iterable[Path]) -> list[str]:
    """Return the command line that runs `argv` in the sandbox."""
    rules = {
        "read": [*SYSTEM.split(), *map(str, read)],
        "write": [*DEVICES.split(), *map(str, write)],
    }
    return [sys.executable, "-I", __file__, json.dumps(rules), *argv]


def installation(argv: Sequence[str], private: Sequence[Path]) -> list[Path]:
    """Return the paths that a command needs to start, except folders that contain `private`."""
    program = shutil.which(argv[0])
    scripts = [Path(word) for word in argv[1:] if word.startswith("/") and os.path.isfile(word)]
    found = [*_program_paths(Path(program))] if program else []
    found += [path for script in scripts for path in (script, *_package_of(script.resolve()))]
    return [
        path for path in found if not any(own.is_relative_to(path.resolve()) for own in private)
    ]


def _program_paths(program: Path, depth: int = 0) -> Iterator[Path]:
    for path in (program, program.resolve()):
        yield path
        yield from _package_of(path)
        prefix = path.parent.parent
        if path.parent.name == "shims":  # pyenv and similar tools keep their versions beside it
            yield prefix
        elif path.parent.name == "bin":
            # Not the whole prefix: ~/.local and ~/.cargo have credentials beside bin and lib.
            yield from (prefix / name for name in ("bin", "lib", "lib64", "libexec", "pyvenv.cfg"))
    interpreter = _interpreter(program) if depth < 2 else None
    if interpreter:
        yield from _program_paths(interpreter, depth + 1)


def _package_of(path: Path) -> list[Path]:
    return [folder for folder in path.parents if folder.name == "node_modules"][-1:]


def _interpreter(program: Path) -> Path | None:
    try:
        with program.open("rb") as file:
            first = os.fsdecode(file.readline(512))
    except OSError:
        return None
    words = first[2:].split() if first.startswith("#!") else []
    names = [word for word in words if not word.startswith("-") and Path(word).name != "env"]
    found = shutil.which(names[0]) if names else None
    return Path(found) if found else None


def _enter(rules: dict[str, list[str]]) -> None:
    from landlock import FSAccess, Ruleset

    ruleset = Ruleset()
    reading = FSAccess.EXECUTE | FSAccess.READ_FILE | FSAccess.READ_DIR
    for paths, rights in ((rules["read"], reading), (rules["write"], FSAccess.all())):
        for path in filter(os.path.exists, paths):
            usable = FSAccess.all() if Path(path).is_dir() else FSAccess.all_file()
            ruleset.allow(path, rules=rights & usable)
    ruleset.apply()


def main(rules: str, *argv: str) -> None:
    """Enter the sandbox, and replace this process with the command.

    Python's own library may be unreadable in the sandbox, and any function that is written in
    Python may import a module, as `os.execvp` does. So all the work comes first, and only plain
    system calls follow `_enter`.
    """
    cannot_start = f"cannot start {argv[0]} in the sandbox: "
    program = shutil.which(argv[0])
    if program is None:
        sys.exit(cannot_start + "it is not installed or not executable")
    prefix = os.fsencode(cannot_start)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    _enter(json.loads(rules))
    try:
        os.execv(program, argv)
    except OSError as error:
        os.write(2, prefix + f"{error.strerror}\n".encode(errors="replace"))
        os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
