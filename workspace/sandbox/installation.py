"""Finds the files that a program of the host needs in order to start in a sandbox."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_SYSTEM = re.compile(r"(/usr(/local)?)?/(s?bin(/[^/]+)?|lib\w*(/python[^/]*(/.*)?)?)")
_MOST_LINKS = 20
# Not the whole prefix: ~/.local and ~/.cargo have credentials beside bin and lib.
# Conda's Node does not start without the settings of its OpenSSL.
_IN_PREFIX = "bin lib lib64 libexec pyvenv.cfg ssl/openssl.cnf ssl/cacert.pem"


def of(argv: Sequence[str], private: Sequence[Path], search_path: str | None = None) -> list[Path]:
    """Return the paths that a command needs to start, except folders that contain `private`."""
    program = shutil.which(argv[0], path=search_path)
    found = [*_program_paths(Path(program))] if program else []
    found += _scripts(argv[1:])
    return [
        path for path in found if not any(own.is_relative_to(path.resolve()) for own in private)
    ]


def scripts(words: Iterable[str]) -> list[Path]:
    """Return the files that a command's arguments name, for a container."""
    return outside_the_system(_scripts(words))


def outside_the_system(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that can be mounted in a container without hiding its image's programs."""
    return [
        path
        for path in dict.fromkeys(paths)
        if not any(_SYSTEM.fullmatch(str(each)) for each in (path, path.resolve()))
    ]


def _scripts(words: Iterable[str]) -> list[Path]:
    files = [Path(word) for word in words if word.startswith("/") and os.path.isfile(word)]
    return [path for file in files for path in (file, *_package_of(file.resolve()))]


def _links(path: Path) -> Iterator[Path]:
    """Yield each name that a program has on the way to its file."""
    for _ in range(_MOST_LINKS):
        yield path
        if not path.is_symlink():
            break
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))


def _program_paths(program: Path, depth: int = 0) -> Iterator[Path]:
    for path in dict.fromkeys([*_links(program), program.resolve()]):
        yield path
        yield from _package_of(path)
        prefix = path.parent.parent
        if path.parent.name == "shims":  # pyenv and similar tools keep their versions beside it
            yield prefix
        elif path.parent.name == "bin":
            yield from (prefix / name for name in _IN_PREFIX.split())
    interpreter = _interpreter(program) if depth < 2 else None
    if interpreter:
        yield from _program_paths(interpreter, depth + 1)


def _package_of(path: Path) -> list[Path]:
    """Return the outermost node_modules. A global package has all that it needs in its own."""
    for folder in reversed(path.parents):
        if folder.name == "node_modules":
            is_global = folder.parent.name == "lib"
            return [folder / path.relative_to(folder).parts[0] if is_global else folder]
    return []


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
