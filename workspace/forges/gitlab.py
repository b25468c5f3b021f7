"""Merge requests on GitLab, through `glab api`."""

import re
from typing import Any
from urllib.parse import quote

from loopd.workspace.forges.forge import MAX_TITLE_LENGTH
from loopd.workspace.forges.model import HostedRepository, PullRequest
from loopd.workspace.forges.program import ProgramForge

_QUICK_ACTION = r"(?=/\w+(?:\s|$))"


class GitLab(ProgramForge):
    _program = "glab"

    def check(self) -> HostedRepository:
        # Anyone may see a public project.
        self._api("GET", "user")
        return super().check()

    def describe(self, pull: PullRequest, body: str) -> None:
        self._api("PUT", pull.api_path, description=self._escape(body))

    def close(self, pull: PullRequest) -> None:
        self._api("PUT", pull.api_path, state_event="close")

    def _get_repository(self, path: str | None) -> HostedRepository:
        name = quote(path, safe="") if path else ":fullpath"
        return _parse_project(self._api("GET", f"projects/{name}"))

    def _branch_name(self, branch: str) -> str:
        path = f"projects/{self.target.id}/repository/branches/{quote(branch, safe='')}"
        return str(self._api("GET", path)["name"])

    def _find(self, place: HostedRepository, branch: str) -> list[PullRequest]:
        items = self._list(_pulls(place.id), source_branch=branch, state="all", sort="desc")
        return [
            self._parse(item)
            for item in items
            if (item["source_project_id"], item["source_branch"]) == (self.source.id, branch)
        ]

    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {
            "source_branch": branch,
            "target_branch": base,
            "target_project_id": self.target.id,
            "title": f"Draft: {title}"[:MAX_TITLE_LENGTH],
            "description": self._escape(body),
        }
        # It is created through the source, and from then on belongs to the target.
        return self._parse(self._api("POST", _pulls(self.source.id), **fields))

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
            api_path=f"{_pulls(item['target_project_id'])}/{item['iid']}",
        )


def _pulls(project: int) -> str:
    return f"projects/{project}/merge_requests"


def _parse_project(item: Any) -> HostedRepository:
    parent = item.get("forked_from_project")
    return HostedRepository(
        id=item["id"],
        path=item["path_with_namespace"],
        default_branch=item.get("default_branch"),
        parent=_parse_project(parent) if parent else None,
        targets_itself=bool(item.get("mr_default_target_self")),
    )
