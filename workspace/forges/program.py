"""Calls a forge's API through its own program, `gh api` or `glab api`.

Unlike `pr create`, those never push or fork. Untrusted text goes in as JSON or percent-encoded, so
it is never read as a flag, a file's name or a placeholder.
"""

import json
import os
import re
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import count
from typing import IO, Any
from urllib.parse import unquote, urlencode

from loopd.workspace.forges import logs, upstream
from loopd.workspace.forges.forge import (
    Forge,
    ForgeError,
    ForgeForbidden,
    ForgeNotFound,
    ForgeUnavailable,
)
from loopd.workspace.forges.model import ForgeCheck, HostedRepository, PullRequest
from loopd.workspace.forges.remote_urls import Address
from loopd.workspace.forges.responses import ApiResponse
from loopd.workspace.git import Git, GitTimeout, ProcessResult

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
_MAX_HEADER_BYTES = 64 * 1024
_PULL_URL = re.compile(
    r"https?://(?P<host>[^/]+)/(?P<path>.+?)/(pull|(-/)?merge_requests)/(?P<number>\d+)([/?#].*)?"
)
# A recent gh needs this to print a log with colours, even to a file. An older one has no such flag.
_ALLOW_COLOURS = "--allow-escape-sequences"


class ProgramForge(Forge):
    def __init__(self, git: Git, remote: str, address: Address | None) -> None:
        super().__init__(git.with_env(**_QUIET), remote, address)

    @property
    def how_to_stay_in_fork(self) -> str:
        command = upstream.command(self._program, self._remote, self.source.path)
        return f"keep pull requests in the fork with `{command}`"

    @cached_property
    def _chosen(self) -> str | None:
        address = self._address
        return upstream.chosen(self._git, self._program, address.host) if address else None

    def pull(self, reference: int | str) -> PullRequest:
        target = self.target
        with suppress(ForgeNotFound):
            if isinstance(reference, int):
                return self._get_pull(target, reference)
            found = _PULL_URL.fullmatch(reference)
            place = found and self._place_named(unquote(found["path"]))
            if found and place:
                pull = self._get_pull(place, int(found["number"]))
                # The remote may have another name for the host, so only the answer can tell.
                if pull.url.split("/")[2].lower() == found["host"].lower():
                    return pull
        raise ForgeNotFound(f"{target.path} has no pull request {reference}. Check it.")

    def _place_named(self, path: str) -> HostedRepository | None:
        """Return the target, the source or its parent, if it has this name or once had it."""
        places = [one for one in (self.target, self.source, self.source.parent) if one]
        for place in places:
            if place.path.lower() == path.lower():
                return place
        renamed = self._get_repository(path)
        return next((place for place in places if place.id == renamed.id), None)

    @abstractmethod
    def _get_pull(self, place: HostedRepository, number: int) -> PullRequest: ...

    def checks(self, pull: PullRequest, commit: str) -> list[ForgeCheck]:
        try:
            return self._get_checks(pull, commit)
        except ForgeForbidden as error:
            raise ForgeForbidden(
                f"{error} To follow {pull.url}, it must be able to read checks and commit statuses."
            ) from None

    @abstractmethod
    def _get_checks(self, pull: PullRequest, commit: str) -> list[ForgeCheck]: ...

    def log(self, check: ForgeCheck) -> str:
        if not check.log_path:
            return ""
        # A log may have gigabytes.
        with tempfile.TemporaryFile() as file:
            flags = [_ALLOW_COLOURS] if self._program == "gh" else []
            result = self._run([check.log_path, *flags], into=file)
            if f"unknown flag: {_ALLOW_COLOURS}" in result.err:
                result = self._run([check.log_path], into=file)
            file.seek(0)
            response = ApiResponse.parse(result, os.fsdecode(file.read(_MAX_HEADER_BYTES)))
            if result.code == 0:
                return logs.end_of(file, start=file.tell() - len(os.fsencode(response.body)))
        error = self._failure(response)
        # Logs expire, need a permission of their own, and lie on a host that a firewall may block.
        if response.status and isinstance(error, ForgeUnavailable):
            raise error
        return ""

    def _list(self, path: str, **query: str) -> Iterator[Any]:
        for page in self._pages(path, **query):
            yield from page

    def _pages(self, path: str, **query: str) -> Iterator[Any]:
        """Yield each page's JSON. GitLab may shorten any page, so only a header marks the last."""
        for page in count(1):
            parameters = urlencode({**query, "per_page": _PAGE_SIZE, "page": page})
            response = self._request("GET", f"{path}?{parameters}", {})
            yield response.json
            if 'rel="next"' not in response.headers.get("link", ""):
                return

    def _api(self, method: str, path: str, **fields: object) -> Any:
        return self._request(method, path, fields).json

    def _request(self, method: str, path: str, fields: dict[str, object]) -> ApiResponse:
        args = [path, "--method", method]
        if fields:
            args += ["--header", "Content-Type: application/json", "--input", "-"]
        # A forge takes only UTF-8, whatever the locale is here.
        data = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        result = self._run(args, os.fsdecode(data))
        response = ApiResponse.parse(result, result.out)
        if result.code != 0 or response.json is None:
            raise self._failure(response)
        return response

    def _run(
        self, args: list[str], stdin: str = "", into: IO[bytes] | None = None
    ) -> ProcessResult:
        git, command = self._git, [self._program, "api", *args, "--include"]
        if self._address and ":" in self._address.host:
            # The flag takes no port.
            git = git.with_env(GH_HOST=self._address.host, GITLAB_HOST=self._address.host)
        elif self._address:
            command += ["--hostname", self._address.host]
        try:
            return git.run_program(f"{self._program} api", command, stdin, into)
        except FileNotFoundError as error:
            if error.filename != self._program:
                raise ForgeError(f"{git.cwd} is gone. Put it back.") from None
            raise ForgeError(
                f"{self._program} is not on PATH. Install it, and run {self._login_command}."
            ) from None
        except GitTimeout as error:
            raise ForgeUnavailable(f"{error}. Check the network, and try again.") from None

    @property
    def _login_command(self) -> str:
        host = f" --hostname {self._address.host}" if self._address else ""
        return f"`{self._program} auth login{host}`"

    def _failure(self, response: ApiResponse) -> ForgeError:
        status, detail = response.effective_status, response.detail
        for name, value in self._git.environment().items():
            if "TOKEN" in name and len(value) >= 8:
                detail = detail.replace(value, "***")
        detail = " ".join(detail.split())[:500].rstrip(".")
        where = f"{self._address.host}/{self._address.path}" if self._address else "the repository"
        code = f" (HTTP {response.status})" if response.status else ""

        def message(cause: str, fix: str) -> str:
            return f"{self._program} {cause} {where}{code}: {detail}. {fix}."

        if status == 401:
            return ForgeError(
                f"{self._program} is not logged in for {where}. Run {self._login_command}."
            )
        if status == 429:
            at = response.retry_at
            fix = f"Try again after {at}" if at else "Try later"
            return ForgeUnavailable(message("has reached the rate limit of", fix), at)
        if status in (404, 410):
            fix = f"Check the remote's URL, or run {self._login_command}"
            return ForgeNotFound(message("cannot see", fix))
        if status == 403:
            return ForgeForbidden(message("was refused by", "Check the token's permissions"))
        if 400 <= status < 500:
            return ForgeError(message("was refused by", "Correct that, and try again"))
        fix = "Check the remote's URL and the network, or try later"
        return ForgeUnavailable(message("got no answer from", fix), response.retry_at)


def label_filter(label: str) -> dict[str, str]:
    """Return the query for a label's issues, or none if the forge would not take it for a name."""
    return {} if "," in label or label.lower() in ("none", "any", "*") else {"labels": label}
