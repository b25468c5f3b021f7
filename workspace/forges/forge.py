"""The interface of a forge, and the API call that all forges share."""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any, Literal
from urllib.parse import urlencode

from loopd.common.errors import LoopdError
from loopd.workspace.environment import clean_environment
from loopd.workspace.forges import upstream
from loopd.workspace.forges.remote_urls import Address
from loopd.workspace.git import Git, GitTimeout, ProcessResult
from loopd.workspace.remotes import RemoteUnavailable

_QUIET = dict.fromkeys(
    "GH_PROMPT_DISABLED GLAB_NO_PROMPT GH_NO_UPDATE_NOTIFIER NO_COLOR DO_NOT_TRACK".split(), "1"
)
_QUIET |= dict.fromkeys(
    "GH_TELEMETRY GLAB_SEND_TELEMETRY GLAB_CHECK_UPDATE CLICOLOR_FORCE "
    "GH_DEBUG GLAB_DEBUG GLAB_DEBUG_HTTP".split(),
    "0",
)
_QUIET |= {"GH_FORCE_TTY": "", "GH_PAGER": "cat", "GLAB_PAGER": "cat"}
_PAGE_SIZE = 100
MAX_TITLE_LENGTH = 255


class ForgeError(LoopdError):
    """The forge has refused, or its program is missing."""


class ForgeUnavailable(ForgeError, RemoteUnavailable):
    """The forge has given no answer, has failed, or has limited the rate of requests."""


class ForgeNotFound(ForgeError):
    """The forge has no such thing, or hides it."""


@dataclass(frozen=True)
class HostedRepository:
    id: int
    path: str
    default_branch: str | None
    parent: "HostedRepository | None"
    """The repository that it is a fork of."""
    targets_itself: bool = False
    """A fork's own settings on the forge say that its pull requests stay in it."""


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    head: str
    base: str
    body: str
    api_path: str = field(default="", compare=False)


class Forge(ABC):
    _program: str

    def __init__(self, git: Git, remote: str, address: Address | None) -> None:
        """Create a client. With no address, `gh` or `glab` chooses the repository."""
        self._git, self._remote, self._address = git.with_env(**_QUIET), remote, address

    def check(self) -> HostedRepository:
        """Return the target, or raise unless the program is installed, logged in and sees it."""
        return self.target

    @cached_property
    def source(self) -> HostedRepository:
        """The repository that branches are pushed to. Its URL may have an outdated name."""
        return self._get_repository(self._address.path if self._address else None)

    @cached_property
    def target(self) -> HostedRepository:
        """The repository that new pull requests open in."""
        source = self.source
        # With no address, the program has already chosen.
        if not source.parent or not self._address:
            return source
        chosen = self._chosen
        if not chosen:
            return source if source.targets_itself else source.parent
        try:
            return self._get_repository(chosen)
        except ForgeNotFound:
            raise ForgeError(
                f"pull requests from the fork {source.path} would open in {chosen}, which "
                f"{self._program} cannot see. Correct that remote, or {self.how_to_stay_in_fork}."
            ) from None

    @property
    def is_across_forks(self) -> bool:
        return self.target.id != self.source.id

    @property
    def is_target_chosen(self) -> bool:
        """Whether the user has named the target, as a default or as a remote."""
        return self._chosen is not None

    @property
    def how_to_stay_in_fork(self) -> str:
        command = upstream.command(self._program, self._remote, self.source.path)
        return f"keep pull requests in the fork with `{command}`"

    @cached_property
    def _chosen(self) -> str | None:
        address = self._address
        return upstream.chosen(self._git, self._program, address.host) if address else None

    def target_has(self, branch: str) -> bool:
        with suppress(ForgeNotFound):
            # GitHub also answers for the former name of a branch.
            return branch == self.target.default_branch or self._branch_name(branch) == branch
        return False

    def find(self, branch: str) -> list[PullRequest]:
        """Return the pull requests of the source's branch in any state, newest first.

        The target's come first. One that was opened when the target was another still counts.
        """
        places = {one.id: one for one in (self.target, self.source, self.source.parent) if one}
        return [pull for place in places.values() for pull in self._find(place, branch)]

    def create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        """Open a pull request, as a draft if possible, or return the one that is already open."""
        try:
            return self._create(branch, base, title, body)
        except ForgeError as error:
            if "already exists" in str(error):
                for pull in self.find(branch):
                    if (pull.state, pull.base) == ("open", base):
                        return pull
            raise

    @abstractmethod
    def describe(self, pull: PullRequest, body: str) -> None:
        """Replace the pull request's description."""

    @abstractmethod
    def close(self, pull: PullRequest) -> None: ...

    @abstractmethod
    def _get_repository(self, path: str | None) -> HostedRepository: ...

    @abstractmethod
    def _branch_name(self, branch: str) -> str:
        """Return the name of a branch of the target, or raise ForgeNotFound."""

    @abstractmethod
    def _find(self, place: HostedRepository, branch: str) -> list[PullRequest]: ...

    @abstractmethod
    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest: ...

    def _list(self, path: str, **query: str) -> Iterator[Any]:
        for page in count(1):
            items = self._api("GET", f"{path}?{urlencode(query)}&per_page={_PAGE_SIZE}&page={page}")
            yield from items
            if len(items) < _PAGE_SIZE:
                return

    def _api(self, method: str, path: str, **fields: object) -> Any:
        git, command = self._git, [self._program, "api", path, "--include", "--method", method]
        if self._address and ":" in self._address.host:
            # The flag takes no port.
            git = git.with_env(GH_HOST=self._address.host, GITLAB_HOST=self._address.host)
        elif self._address:
            command += ["--hostname", self._address.host]
        if fields:
            command += ["--header", "Content-Type: application/json", "--input", "-"]
        # A forge takes only UTF-8, whatever the locale is here.
        data = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        try:
            result = git.run_program(f"{self._program} api", command, os.fsdecode(data))
        except FileNotFoundError as error:
            if error.filename != self._program:
                raise ForgeError(f"{git.cwd} is gone. Put it back.") from None
            raise ForgeError(
                f"{self._program} is not on PATH. Install it, and run {self._login_command}."
            ) from None
        except GitTimeout as error:
            raise ForgeUnavailable(f"{error}. Check the network, and try again.") from None
        body = re.split(r"\r?\n\r?\n", result.out, maxsplit=1)[-1]
        if result.code == 0:
            with suppress(ValueError):
                return json.loads(os.fsencode(body))
        raise self._failure(result, body)

    @property
    def _login_command(self) -> str:
        host = f" --hostname {self._address.host}" if self._address else ""
        return f"`{self._program} auth login{host}`"

    def _failure(self, result: ProcessResult, body: str) -> ForgeError:
        status_line = re.match(r"HTTP/\S+ (\d+)", result.out)
        status = int(status_line[1]) if status_line else 0
        detail = body if body.startswith("{") else result.err or "the answer is not JSON"
        for name, value in {**clean_environment(), **self._git.env}.items():
            if "TOKEN" in name and len(value) >= 8:
                detail = detail.replace(value, "***")
        detail = " ".join(detail.split())[:500]
        where = f"{self._address.host}/{self._address.path}" if self._address else "the repository"
        # With no token at all, neither program asks the forge.
        if status == 401 or result.code == 4 or (not status and "Unauthenticated" in detail):
            return ForgeError(
                f"{self._program} is not logged in for {where}. Run {self._login_command}."
            )
        kind = ForgeUnavailable if status == 403 and "rate limit" in detail.lower() else ForgeError
        if status == 404:
            kind = ForgeNotFound
            cause, fix = "cannot see", f"Check the remote's URL, or run {self._login_command}"
        elif status == 403:
            cause, fix = "was refused by", "Check the token's permissions and rate limit"
        elif 400 <= status < 500 and status != 429:
            cause, fix = "was refused by", "Correct that, and try again"
        else:
            kind = ForgeUnavailable
            cause, fix = (
                "got no answer from",
                "Check the remote's URL and the network, or try later",
            )
        code = f" (HTTP {status})" if status else ""
        return kind(f"{self._program} {cause} {where}{code}: {detail.rstrip('.')}. {fix}.")
