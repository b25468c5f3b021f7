"""Pull requests on GitHub and GitLab, through `gh api` and `glab api`.

Unlike `pr create`, those never push or fork. Others' text goes in as JSON or percent-encoded, so it
is never read as a flag, a file's name or a placeholder.
"""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Literal
from urllib.parse import quote, urlencode

from loopd.common.errors import LoopdError
from loopd.workspace.forges.remote_urls import Address, address_of
from loopd.workspace.git import Git, GitTimeout, ProcessResult, clean_environment
from loopd.workspace.remotes import PATIENCE_SECONDS

_QUIET = dict.fromkeys(
    "GH_PROMPT_DISABLED GLAB_NO_PROMPT GH_NO_UPDATE_NOTIFIER NO_COLOR DO_NOT_TRACK".split(), "1"
)
_QUIET |= dict.fromkeys(
    "GH_TELEMETRY GLAB_SEND_TELEMETRY GLAB_CHECK_UPDATE CLICOLOR_FORCE "
    "GH_DEBUG GLAB_DEBUG GLAB_DEBUG_HTTP".split(),
    "0",
)
_QUIET |= {"GH_FORCE_TTY": "", "GH_PAGER": "cat", "GLAB_PAGER": "cat"}
_QUICK_ACTION = r"(?=/\w+(?:\s|$))"
_PAGE = 100
_LONGEST_TITLE = 255


class ForgeError(LoopdError):
    """The forge cannot be reached, or has refused."""


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    head: str
    base: str
    body: str


class Forge(ABC):
    _program: str

    def __init__(self, git: Git, address: Address | None) -> None:
        """With no address, the program chooses the repository."""
        self._git, self._address = git.with_env(**_QUIET), address

    @abstractmethod
    def check(self) -> None:
        """Raises unless the program is there, is logged in and sees the repository."""

    @abstractmethod
    def find(self, branch: str) -> list[PullRequest]:
        """In every state, newest first, and none from a fork."""

    def create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        """A draft where there are drafts, or the one that is open already."""
        try:
            return self._create(branch, base, title, body)
        except ForgeError as error:
            if "already exists" in str(error):
                for pull in self.find(branch):
                    if (pull.state, pull.base) == ("open", base):
                        return pull
            raise

    @abstractmethod
    def describe(self, pull: PullRequest, body: str) -> None: ...

    @abstractmethod
    def close(self, pull: PullRequest) -> None: ...

    @abstractmethod
    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest: ...

    def _list(self, path: str, **query: str) -> Iterator[Any]:
        for page in count(1):
            items = self._api("GET", f"{path}?{urlencode(query)}&per_page={_PAGE}&page={page}")
            yield from items
            if len(items) < _PAGE:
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
                f"{self._program} is not on PATH. Install it, and run {self._login}."
            ) from None
        except GitTimeout as error:
            raise ForgeError(f"{error}. Check the network, and try again.") from None
        body = re.split(r"\r?\n\r?\n", result.out, maxsplit=1)[-1]
        if result.code == 0:
            with suppress(ValueError):
                return json.loads(os.fsencode(body))
        raise self._failure(result, body)

    @property
    def _login(self) -> str:
        host = f" --hostname {self._address.host}" if self._address else ""
        return f"`{self._program} auth login{host}`"

    def _failure(self, result: ProcessResult, body: str) -> ForgeError:
        status = int(found[1]) if (found := re.match(r"HTTP/\S+ (\d+)", result.out)) else 0
        said = body if body.startswith("{") else result.err or "the answer is not JSON"
        for name, value in {**clean_environment(), **self._git.env}.items():
            if "TOKEN" in name and len(value) >= 8:
                said = said.replace(value, "***")
        said = " ".join(said.split())[:500]
        where = f"{self._address.host}/{self._address.path}" if self._address else "the repository"
        # With no token at all, neither program asks the forge.
        if status == 401 or result.code == 4 or (not status and "Unauthenticated" in said):
            return ForgeError(f"{self._program} is not logged in for {where}. Run {self._login}.")
        if status == 404:
            cause, fix = "cannot see", f"Check the remote's URL, or run {self._login}"
        elif status == 403:
            cause, fix = "was refused by", "Check the token's permissions and rate limit"
        elif 400 <= status < 500 and status != 429:
            cause, fix = "was refused by", "Correct that, and try again"
        else:
            cause, fix = (
                "got no answer from",
                "Check the remote's URL and the network, or try later",
            )
        code = f" (HTTP {status})" if status else ""
        return ForgeError(f"{self._program} {cause} {where}{code}: {said.rstrip('.')}. {fix}.")


class GitHub(Forge):
    _program = "gh"

    def check(self) -> None:
        self._look()

    def find(self, branch: str) -> list[PullRequest]:
        head = f"{self._repository['owner']['login']}:{branch}"
        return [
            self._read(item)
            for item in self._list(self._pulls, head=head, state="all", direction="desc")
            # The owner may own a fork too. One that was deleted is null.
            if item["head"]["ref"] == branch
            and (item["head"]["repo"] or {}).get("id") == self._repository["id"]
        ]

    def describe(self, pull: PullRequest, body: str) -> None:
        self._api("PATCH", f"{self._pulls}/{pull.number}", body=body)

    def close(self, pull: PullRequest) -> None:
        self._api("PATCH", f"{self._pulls}/{pull.number}", state="closed")

    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title[:_LONGEST_TITLE], "body": body}
        try:
            return self._read(self._api("POST", self._pulls, **fields, draft=True))
        except ForgeError as error:
            if "Draft pull requests are not supported" not in str(error):
                raise
        return self._read(self._api("POST", self._pulls, **fields))

    def _look(self) -> Any:
        path = quote(self._address.path) if self._address else "{owner}/{repo}"
        return self._api("GET", f"repos/{path}")

    @cached_property
    def _repository(self) -> Any:
        """The URL may have a name from before a move."""
        return self._look()

    @property
    def _pulls(self) -> str:
        return f"repos/{self._repository['full_name']}/pulls"

    @staticmethod
    def _read(item: Any) -> PullRequest:
        return PullRequest(
            number=item["number"],
            url=item["html_url"],
            state="merged" if item["merged_at"] else item["state"],
            head=item["head"]["sha"],
            base=item["base"]["ref"],
            body=item["body"] or "",
        )


class GitLab(Forge):
    _program = "glab"

    def check(self) -> None:
        # Anyone may see a public project.
        self._api("GET", "user")
        self._look()

    def find(self, branch: str) -> list[PullRequest]:
        return [
            self._read(item)
            for item in self._list(self._pulls, source_branch=branch, state="all", sort="desc")
            if (item["source_project_id"], item["source_branch"]) == (self._id, branch)
        ]

    def describe(self, pull: PullRequest, body: str) -> None:
        self._api("PUT", f"{self._pulls}/{pull.number}", description=self._escape(body))

    def close(self, pull: PullRequest) -> None:
        self._api("PUT", f"{self._pulls}/{pull.number}", state_event="close")

    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {
            "source_branch": branch,
            "target_branch": base,
            "target_project_id": self._id,
            "title": f"Draft: {title}"[:_LONGEST_TITLE],
            "description": self._escape(body),
        }
        return self._read(self._api("POST", self._pulls, **fields))

    def _look(self) -> Any:
        path = quote(self._address.path, safe="") if self._address else ":fullpath"
        return self._api("GET", f"projects/{path}")

    @cached_property
    def _id(self) -> int:
        return int(self._look()["id"])

    @property
    def _pulls(self) -> str:
        return f"projects/{self._id}/merge_requests"

    @staticmethod
    def _escape(body: str) -> str:
        """GitLab drops every CR, then obeys lines like /merge. Markdown hides the escape."""
        return re.sub(rf"(?m)^([ \t]*){_QUICK_ACTION}", r"\1\\", body.replace("\r", ""))

    @staticmethod
    def _read(item: Any) -> PullRequest:
        return PullRequest(
            number=item["iid"],
            url=item["web_url"],
            # It is "locked" while a merge is tried.
            state="open" if item["state"] in ("opened", "locked") else item["state"],
            head=item["sha"] or "",
            base=item["target_branch"],
            body=re.sub(rf"(?m)^([ \t]*)\\{_QUICK_ACTION}", r"\1", item["description"] or ""),
        )


def connect(kind: Literal["github", "gitlab"], git: Git, remote: str) -> Forge:
    """The forge that the remote's URL names. This does not use the network."""
    git = replace(git, timeout=min(git.timeout, PATIENCE_SECONDS))
    if not (urls := git.ask("config", "--get-all", f"remote.{remote}.url")):
        raise ForgeError(f"there is no remote {remote}. Add it with `git remote add`.")
    address = address_of(git, urls.splitlines()[0])
    if address and "." not in address.host:
        # In `work:team/app`, `work:` may be a shorthand that insteadOf spells out.
        address = address_of(git, git("remote", "get-url", "--", remote)) or address
    if kind == "gitlab":
        return GitLab(git, address)
    named = {**clean_environment(), **git.env}.get("GH_REPO", "")
    if not address and named.count("/") == 2:
        # `gh api` would take the repository from HOST/OWNER/REPO, and ask another host for it.
        address = Address(*named.split("/", 1))
    return GitHub(git, address)
