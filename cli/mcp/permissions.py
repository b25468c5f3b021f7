"""What the server's client may do. It is an agent, so it gets less than the command line allows."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from loopd.common.errors import InputError
from loopd.common.urls import is_url
from loopd.config import repos
from loopd.runner.base import plans
from loopd.storage.home import Home
from loopd.workspace import processes
from loopd.workspace.repository import Repository


@dataclass(frozen=True)
class Permissions:
    repos: tuple[str, ...]
    """Where runs may start. Any other repository would bring the commands of its own config."""
    is_inside_a_run: bool

    @classmethod
    def of_this_process(cls, home: Home, places: Sequence[str]) -> Self:
        """Allow these repositories, or else the one that the server is started in, if any."""
        allowed = [repos.url_in(place) or Repository.find(place).address for place in places]
        if not places:
            with suppress(InputError):
                allowed.append(Repository.find(".").address)
        # A coder may have written a workspace's config, whoever has opened an agent there.
        in_a_workspace = any(repo.startswith(f"{home.root}/worktrees/") for repo in allowed)
        return cls(tuple(dict.fromkeys(allowed)), in_a_workspace or processes.is_inside_a_run())

    def repository(self, place: str | None) -> str:
        """Return the allowed repository that the client means."""
        if not self.repos:
            raise InputError(
                "this server was started outside any git repository. Ask the user to start it in "
                "one, or as `loopd mcp --repo PATH`."
            )
        choices = ", ".join(self.repos)
        if place is None:
            if len(self.repos) > 1:
                raise InputError(f"give `repo`, as one of: {choices}.")
            return self.repos[0]
        address = place.rstrip("/") if is_url(place) else _folder(place)
        if address not in self.repos:
            raise InputError(
                f"this server starts runs only in: {choices}. For another repository, ask the "
                "user to add it to the server's command, as in `loopd mcp --repo PATH`."
            )
        return address


def refuse_commands(task: str) -> None:
    """Raise if the task is a plan with commands, which loopd would run as they are written."""
    if plans.has_commands(task):
        raise InputError(
            "the task is a plan whose Verification has commands, and no tool takes a command. "
            "Write each Verification in prose, or have the user start it: loopd run -f FILE"
        )


def _folder(place: str) -> str | None:
    """Return a folder's real path, without running git in a place that is not allowed."""
    return None if "\0" in place else os.path.realpath(os.path.expanduser(place))
