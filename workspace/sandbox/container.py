"""Runs commands in a container of the user's image, through Podman or Docker."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from loopd.common.errors import InputError
from loopd.workspace.sandbox import Commands, Sandbox, Wrapped


@dataclass(frozen=True)
class Container(Sandbox):
    image: str = ""

    kind = "container"

    def wrap(
        self, commands: Commands, cwd: Path, env: Mapping[str, str], step: Path | None = None
    ) -> Wrapped:
        raise InputError(f"{self.problem()}.")

    def problem(self) -> str | None:
        return 'this version of loopd starts no containers. Use kind = "bubblewrap"'
