"""Calls a forge's API through its own program, `gh api` or `glab api`.

Unlike `pr create`, those never push or fork. Untrusted text goes in as JSON or percent-encoded, so
it is never read as a flag, a file's name or a placeholder.
"""

import json
import os
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from loopd.workspace.environment import clean_environment
from loopd.workspace.forges import upstream
from loopd.workspace.forges.forge import Forge, ForgeError, ForgeNotFound, ForgeUnavailable
from loopd.workspace.forges.remote_urls import Address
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
