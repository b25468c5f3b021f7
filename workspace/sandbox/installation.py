"""Finds the files that a program of the host needs in order to start in a sandbox."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path


def of(argv: Sequence[str], private: Sequence[Path]) -> list[Path]:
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
