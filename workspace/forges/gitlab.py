"""Merge requests on GitLab, through `glab api`."""

import re
from functools import cached_property
from typing import Any
from urllib.parse import quote

from loopd.workspace.forges.forge import MAX_TITLE_LENGTH, Forge, PullRequest

_QUICK_ACTION = r"(?=/\w+(?:\s|$))"


class GitLab(Forge):
    _program = "glab"

    def check(self) -> None:
        # Anyone may see a public project.
        self._api("GET", "user")
        self._get_project()

    def find(self, branch: str) -> list[PullRequest]:
        return [
            self._parse(item)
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
            "title": f"Draft: {title}"[:MAX_TITLE_LENGTH],
            "description": self._escape(body),
        }
        return self._parse(self._api("POST", self._pulls, **fields))

    def _get_project(self) -> Any:
        path = quote(self._address.path, safe="") if self._address else ":fullpath"
        return self._api("GET", f"projects/{path}")

    @cached_property
    def _id(self) -> int:
        return int(self._get_project()["id"])

    @property
    def _pulls(self) -> str:
        return f"projects/{self._id}/merge_requests"

    @staticmethod
    def _escape(body: str) -> str:
        """Escape quick actions such as /merge, with a backslash that Markdown hides.

        CRs are removed first, because GitLab drops them before it looks for actions.
        """
        return re.sub(rf"(?m)^([ \t]*){_QUICK_ACTION}", r"\1\\", body.replace("\r", ""))

    @staticmethod
    def _parse(item: Any) -> PullRequest:
        return PullRequest(
            number=item["iid"],
            url=item["web_url"],
            # It is "locked" while a merge is tried.
            state="open" if item["state"] in ("opened", "locked") else item["state"],
            head=item["sha"] or "",
            base=item["target_branch"],
            body=re.sub(rf"(?m)^([ \t]*)\\{_QUICK_ACTION}", r"\1", item["description"] or ""),
        )
