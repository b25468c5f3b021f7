"""What a sandbox has to know of the programs of loopd's own that engines start."""

import sys
import sysconfig
from pathlib import Path

from loopd import common, providers, statemachine


def installation() -> list[Path]:
    """Return their folders. An editable installation has loopd's packages outside Python's own."""
    own = [folder for package in (common, providers, statemachine) for folder in package.__path__]
    return list(map(Path, [*own, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]))


def sdk_version(sdk: str, package: str = "loopd.providers") -> list[str]:
    """Return the command that prints an SDK's version. It fails in an image with only the SDK."""
    code = f"import {package}, importlib.metadata as m; print('{sdk} SDK', m.version('{sdk}'))"
    return [sys.executable, "-I", "-c", code]
