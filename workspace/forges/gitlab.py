"""Issues and merge requests on GitLab, through `glab api`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any
from urllib.parse import quote

from loopd.workspace.forges import gitlab_json
from loopd.workspace.forges.forge import MAX_TITLE_LENGTH, ForgeForbidden, ForgeNotFound
from loopd.workspace.forges.gitlab_json import escape
from loopd.workspace.forges.model import (
    Account,
    Comment,
    ForgeCheck,
    HostedRepository,
    Issue,
    IssueChange,
    PullRequest,
)
from loopd.workspace.forges.program import ProgramForge, label_filter

_DEVELOPER = 30


class GitLab(ProgramForge):
    _program = "glab"

    def check(self) -> HostedRepository:
        # Anyone may see a public project.
        self._api("GET", "user")
        return super().check()

    @cached_property
    def login(self) -> str | None:
        with suppress(ForgeForbidden):
            return str(self._api("GET", "user")["username"])
        return None

    def can_write(self, account: Account) -> bool:
        if not account.login:
            return False
        users = [{"id": account.id}] if account.id else self._list("users", username=account.login)
        for user in users:
            with suppress(ForgeNotFound):
                # `all` includes the members of the groups above, and of invited groups.
                member = self._api("GET", f"projects/{self.target.id}/members/all/{user['id']}")
                return bool(member["access_level"] >= _DEVELOPER and member["state"] == "active")
        return False

    def issues(self, label: str) -> list[Issue]:
        path = f"projects/{self.target.id}/issues"
        items = self._list(path, state="opened", sort="asc", **label_filter(label))
        return [gitlab_json.issue(item) for item in items if label in item["labels"]]

    def _get_issue(self, number: int) -> Issue | None:
        return gitlab_json.issue(self._api("GET", f"projects/{self.target.id}/issues/{number}"))

    def changes(self, issue: Issue) -> list[IssueChange]:
        label_events = self._list(f"{issue.api_path}/resource_label_events")
        return gitlab_json.changes(label_events, self._list(f"{issue.api_path}/notes", sort="asc"))

    def open_pulls(self) -> list[PullRequest]:
        items = self._list(_pulls(self.target.id), state="opened", sort="asc")
        return [gitlab_json.pull(item) for item in items]

    def comments(self, subject: Issue | PullRequest) -> list[Comment]:
        comments = [
            comment
            for discussion in self._list(f"{subject.api_path}/discussions")
            for comment in gitlab_json.comments(subject.url, discussion, self._author)
        ]
        return sorted(comments, key=lambda comment: comment.created_at)

    def _author(self, user: Any) -> Account:
        """Return a note's author. The note itself does not say whether that is a bot."""
        account = gitlab_json.account(user)
        return self._look_up(account) if account.login and not account.is_bot else account

    @cached_property
    def _look_up(self) -> Callable[[Account], Account]:
        @cache
        def look_up(account: Account) -> Account:
            with suppress(ForgeNotFound, ForgeForbidden):
                return gitlab_json.account(self._api("GET", f"users/{account.id}"))
            return account

        return look_up

    def post(self, subject: Issue | PullRequest, body: str, thread: str | None = None) -> str:
        parent = f"{subject.api_path}/discussions/{thread}" if thread else subject.api_path
        return str(self._api("POST", f"{parent}/notes", body=escape(body))["id"])

    def edit(self, subject: Issue | PullRequest, comment: str, body: str) -> None:
        self._api("PUT", f"{subject.api_path}/notes/{comment}", body=escape(body))

    def _get_checks(self, pull: PullRequest, commit: str) -> list[ForgeCheck]:
        target = int(pull.api_path.split("/")[1])
        statuses = self._statuses(target, commit)
        pipeline = self._head_pipeline(pull, target) if commit == pull.head else None
        # It may run in the fork, or on the result of a merge.
        if pipeline and (pipeline["project_id"], pipeline["sha"]) != (target, commit):
            with suppress(ForgeNotFound, ForgeForbidden):
                statuses += self._statuses(pipeline["project_id"], pipeline["sha"])
        return gitlab_json.checks(statuses, pipeline)

    def _statuses(self, project: int, commit: str) -> list[tuple[int, Any]]:
        items = self._list(f"projects/{project}/repository/commits/{commit}/statuses")
        return [(project, item) for item in items]

    def _head_pipeline(self, pull: PullRequest, target: int) -> Any:
        """Return the merge request's pipeline, unless that is still an earlier commit's."""
        pipeline = self._api("GET", pull.api_path).get("head_pipeline")
        if not pipeline or pipeline["sha"] == pull.head:
            return pipeline
        if pipeline["ref"].endswith(f"merge-requests/{pull.number}/merge"):
            with suppress(ForgeNotFound):
                merge = self._api("GET", f"projects/{target}/repository/commits/{pipeline['sha']}")
                return pipeline if pull.head in merge["parent_ids"] else None
        return None

    def mark_ready(self, pull: PullRequest) -> None:
        # Only the title makes it a draft, and someone may have changed that since it was read.
        current = gitlab_json.pull(self._api("GET", pull.api_path))
        if current.is_draft:
            self._api("PUT", pull.api_path, title=current.title or current.branch)

    def retarget(self, pull: PullRequest, base: str) -> None:
        self._api("PUT", pull.api_path, target_branch=base)

    def describe(self, pull: PullRequest, body: str) -> None:
        self._api("PUT", pull.api_path, description=escape(body))

    def close(self, pull: PullRequest) -> None:
        self._api("PUT", pull.api_path, state_event="close")

    def _get_repository(self, path: str | None) -> HostedRepository:
        name = quote(path, safe="") if path else ":fullpath"
        return gitlab_json.project(self._api("GET", f"projects/{name}"))

    def _get_pull(self, place: HostedRepository, number: int) -> PullRequest:
        item = self._api("GET", f"{_pulls(place.id)}/{number}")
        pull = gitlab_json.pull(item)
        if pull.is_from_fork and item["source_project_id"]:
            with suppress(ForgeNotFound):
                fork = self._api("GET", f"projects/{item['source_project_id']}")
                return replace(pull, fork_url=fork["http_url_to_repo"])
        return pull

    def _branch_name(self, branch: str) -> str:
        path = f"projects/{self.target.id}/repository/branches/{quote(branch, safe='')}"
        return str(self._api("GET", path)["name"])

    def _find(self, place: HostedRepository, branch: str) -> list[PullRequest]:
        items = self._list(_pulls(place.id), source_branch=branch, state="all", sort="desc")
        return [
            gitlab_json.pull(item)
            for item in items
            if (item["source_project_id"], item["source_branch"]) == (self.source.id, branch)
        ]

    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        fields = {
            "source_branch": branch,
            "target_branch": base,
            "target_project_id": self.target.id,
            # A quick action needs a line of its own.
            "title": " ".join(["Draft:", *title.split()])[:MAX_TITLE_LENGTH],
            "description": escape(body),
        }
        # It is created through the source, and from then on belongs to the target.
        return gitlab_json.pull(self._api("POST", _pulls(self.source.id), **fields))


def _pulls(project: int) -> str:
    return f"projects/{project}/merge_requests"
