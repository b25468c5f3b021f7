"""Finds Podman or Docker, says why it does not work, and removes containers that are left."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from loopd.common.errors import LoopdError
from loopd.workspace.environment import clean_environment
from loopd.workspace.sandbox.outside.container import OVERLAY_SUFFIX, for_client


class ContainerError(LoopdError):
    """Podman or Docker has failed, or is not there."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class ContainerClient:
    program: str
    is_rootless: bool = False
    is_local: bool = False
    """Whether it is a rootless Podman whose containers descend from the process that starts it."""

    @property
    def name(self) -> str:
        return Path(self.program).name

    @property
    def is_podman(self) -> bool:
        return self.name == "podman"

    @property
    def keeps_user_id(self) -> bool:
        """Rootless Docker cannot: there, only the container's root is the user."""
        return self.is_podman or not self.is_rootless

    @property
    def as_user(self) -> list[str]:
        """The options with which a container's files belong to the user."""
        if not self.keeps_user_id:
            return ["--user=0:0"]
        user = f"--user={os.geteuid()}:{os.getegid()}"
        return [user, "--userns=keep-id"] if self.is_rootless else [user]

    @property
    def advice(self) -> str:
        if not self.is_podman:
            return "Start Docker, and see that `docker info` works for you without sudo"
        if sys.platform != "linux":
            return (
                "Start its virtual machine, with `podman machine init` and `podman machine start`"
            )
        return (
            "Without root it needs user namespaces, the package uidmap, and a range of ids for "
            "you in /etc/subuid and /etc/subgid"
        )

    def call(self, *args: str, seconds: float = 60) -> str:
        """Return a command's output, or raise with the last line of its error."""
        try:
            done = subprocess.run(
                [self.program, *args],
                input="",
                capture_output=True,
                text=True,
                errors="replace",
                env=for_client(clean_environment()),
                cwd="/",
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ContainerError(f"no answer in {seconds:g} seconds") from None
        except OSError as error:
            raise ContainerError(str(error)) from None
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if line and "--help" not in line]
            code = done.returncode
            raise ContainerError(lines[-1] if lines else f"exit code {code}", code)
        return done.stdout

    def start_pause_process(self) -> None:
        """Start the process that holds the namespaces of all the user's containers, if it is gone.

        Otherwise a step would start it, and the step's supervisor would end it.
        """
        if self.is_local:
            with suppress(ContainerError):  # the step fails too, and its log says why
                self.call("unshare", "true")

    def remove_folder(self, path: Path) -> None:
        """Remove a folder in which the container's root has made files, as for an overlay."""
        self.call("unshare", "rm", "-rf", "--", str(path))

    def require_image(self, image: str) -> None:
        try:
            self.call("image", "inspect", "--", image)
        except ContainerError as error:
            raise ContainerError(
                f"{self.name} does not have the image {image} ({error}). Build it, or get it with "
                f"`{self.name} pull {image}`"
            ) from None


def find() -> ContainerClient:
    """Return Podman if it is installed, and otherwise Docker."""
    program = shutil.which("podman") or shutil.which("docker")
    if program is None:
        raise ContainerError(
            "neither Podman nor Docker is installed. Install one, as with "
            "`sudo apt install podman uidmap` or `brew install podman`"
        )
    return _examine(program)


def forget() -> None:
    """Have the next `find` look again, since the user may have changed something."""
    _examine.cache_clear()


@lru_cache(maxsize=2)
def _examine(program: str) -> ContainerClient:
    client = ContainerClient(program)
    if client.is_podman:
        with suppress(ContainerError):  # it refuses this as root, and as a remote client
            client.call("unshare", "true")
            return ContainerClient(program, is_rootless=True, is_local=True)
    field = ".Host.Security.Rootless" if client.is_podman else ".SecurityOptions"
    try:
        answer = json.loads(client.call("info", "--format", f"{{{{json {field}}}}}"))
    except (ContainerError, ValueError) as error:
        raise ContainerError(f"{client.name} does not work ({error}). {client.advice}") from None
    return ContainerClient(program, is_rootless=answer is True or "name=rootless" in str(answer))


def remove_leftovers(notes: Path) -> None:
    """Remove each container that has a file in this folder. That is rare, as after a kill."""
    for note in notes.glob("loopd-*[0-9a-f]"):
        with suppress(ContainerError):  # the note stays for the next time
            client = find()
            if client.call("ps", "--all", "--quiet", f"--filter=name={note.name}").strip():
                at_once = ["--time=0"] if client.is_podman else []
                client.call("rm", "--force", "--volumes", *at_once, note.name)
            if note.with_suffix(OVERLAY_SUFFIX).exists():
                client.remove_folder(note.with_suffix(OVERLAY_SUFFIX))
            note.unlink(missing_ok=True)
