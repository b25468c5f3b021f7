"""Finds an engine's program for a run in containers: in the image, or else on this machine."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from loopd.config import sandboxing
from loopd.config.schema import SandboxConfig
from loopd.providers.engine import Engine, Role
from loopd.workspace.sandbox import installation

# The image may be built anew, so the answer does not last.
_VALID_SECONDS = 300
_MISSING_SECONDS = 15
_ASKING_SECONDS = 120
_found: dict[tuple[object, ...], tuple["ContainerProgram | None", float]] = {}


@dataclass(frozen=True)
class ContainerProgram:
    path: str
    """What starts it inside."""
    mounts: tuple[Path, ...] = ()
    """This machine's installation, if the image has none."""
    version: str = ""
    """What it has printed when it was asked."""

    def command(self, argv: Sequence[str]) -> list[str]:
        """Return the command for the container. The image's programs come first on its PATH."""
        folders = [str(path) for path in self.mounts if path.name == "bin"]
        script = 'PATH="$PATH:$1"; shift; exec "$@"'
        extending = ["/bin/sh", "-c", script, "sh", ":".join(folders)] if folders else []
        return [*extending, self.path, *argv[1:]]


def find(config: SandboxConfig, engine: Engine, role: Role) -> ContainerProgram | None:
    """Return the program, or None if neither the image's nor this machine's starts there."""
    # A program whose version does not matter may not know how to print it.
    name, version = engine.program(role), engine.minimum_version() and engine.version()
    named = list(map(Path, [*engine.adapter.read, *engine.adapter.write]))
    key = (config.image, name, engine.adapter.model_dump_json(), *(version or ()))
    if key in _found and time.monotonic() < _found[key][1]:
        return _found[key][0]
    sandboxing.require(config)
    for program in _candidates(engine, name):
        asking = _looking_for(program.path)
        if version:
            asking = program.command(version) if version[0] == name else version
        printed = _output(config, asking, [*program.mounts, *named], engine.adapter.env)
        if printed is not None:
            _found[key] = replace(program, version=printed), time.monotonic() + _VALID_SECONDS
            return _found[key][0]
    _found[key] = None, time.monotonic() + _MISSING_SECONDS
    return None


def image_has(config: SandboxConfig, name: str) -> bool:
    sandboxing.require(config)
    return _output(config, _looking_for(name), [], {}) is not None


def _looking_for(name: str) -> list[str]:
    return ["/bin/sh", "-c", 'test -x "$(command -v "$1")"', "sh", name]


def _candidates(engine: Engine, name: str) -> list[ContainerProgram]:
    in_image = ContainerProgram("python3" if name == sys.executable else name)
    on_host = shutil.which(name, path=engine.adapter.env.get("PATH"))
    if not on_host:
        return [in_image]
    # A virtual environment's Python finds its packages only under its own name.
    path = on_host if name == sys.executable else os.path.realpath(on_host)
    if sys.platform != "linux":  # only a script can run on another system
        return [in_image, ContainerProgram(path, (Path(path),))]
    paths = [*installation.of([on_host], [Path.home()]), *engine.installation()]
    return [in_image, ContainerProgram(path, (Path(path), *installation.outside_the_system(paths)))]


def _output(
    config: SandboxConfig, argv: list[str], read: list[Path], variables: dict[str, str]
) -> str | None:
    sandbox = sandboxing.of_kind(config).allowing(read=read)
    commands, env = sandbox.wrap([argv], Path("/"), variables)
    try:
        done = subprocess.run(
            commands[0], env=env, input="", capture_output=True, text=True, errors="replace",
            timeout=_ASKING_SECONDS, check=False,
        )  # fmt: skip
    except subprocess.TimeoutExpired:
        return None
    return None if done.returncode else done.stdout
