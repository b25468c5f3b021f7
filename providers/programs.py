"""What loopd has to know of the programs that engines start: its own, and users' scripts."""

import sys
import sysconfig
from pathlib import Path

from loopd import common, providers, statemachine


def own_installation() -> list[Path]:
    """Return loopd's folders. An editable installation has its packages outside Python's own."""
    own = [folder for package in (common, providers, statemachine) for folder in package.__path__]
    return list(map(Path, [*own, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]))


def sdk_version(sdk: str, package: str = "loopd.providers") -> list[str]:
    """Return the command that prints an SDK's version. It fails in an image with only the SDK."""
    code = f"import {package}, importlib.metadata as m; print('{sdk} SDK', m.version('{sdk}'))"
    return [sys.executable, "-I", "-c", code]


def script_problem(path: Path) -> str | None:
    """Return why a script cannot be executed, with the fix, or None.

    The system would say only that there is no such file, or that its format is wrong.
    """
    try:
        with path.open("rb") as file:
            first_line = file.readline(256)
    except OSError:
        return None
    if first_line.startswith(b"\xef\xbb\xbf#!"):
        return "starts with a BOM. Save it as UTF-8 without one"
    if first_line.startswith(b"#!") and first_line.endswith(b"\r\n"):
        return "has Windows line endings. Save it with LF"
    if not first_line.startswith(b"#!") and first_line.isascii() and b"\0" not in first_line:
        return "names no interpreter. Start it with a line such as #!/bin/sh"
    return None
