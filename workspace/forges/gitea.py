"""Issues and pull requests on Gitea and Forgejo."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from loopd.workspace.forges import gitea_json as parse
from loopd.workspace.forges.forge import (
    MAX_TITLE_LENGTH,
    Forge,
    ForgeError,
    ForgeForbidden,
    ForgeNotFound,
)
from loopd.workspace.forges.gitea_api import TOKEN_VARIABLE, GiteaApi
from loopd.workspace.forges.gitea_writers import GiteaWriters
from loopd.workspace.forges.model import (
    Account,
    Comment,
    ForgeCheck,
    HostedRepository,
    Issue,
    IssueChange,
    PullRequest,
)
from loopd.workspace.forges.remote_urls import Address, address_of_remote
from loopd.workspace.forges.rest_paths import comments_of, repository_of
from loopd.workspace.git import Git

# The list of pull requests has no filter for a branch, and a large project has thousands.
_MAX_CLOSED_PULLS = 250
_MAX_LOG_BYTES = 64 * 1024
_JOB_PAGE = re.compile(r"/actions/runs/\d+/jobs/\d+$")


class Gitea(Forge):
    _program = TOKEN_VARIABLE
    knows_bots = False

    def __init__(self, git: Git, remote: str, address: Address | None) -> None:
        if not address or "/" not in address.path:
            raise ForgeError(
                f"the URL of the remote {remote} names no server, owner and repository. Correct "
                "it with `git remote set-url`."
            )
        *folders, owner, name = address.path.split("/")
        super().__init__(git, remote, Address(address.host, f"{owner}/{name}"))
        token = git.environment().get(TOKEN_VARIABLE, "").strip()
        url = "/".join([address.web_url, *map(quote, folders)])
        self._http = GiteaApi(url, token, git.timeout, git.give_up)

    @property
    def how_to_stay_in_fork(self) -> str:
        command = shlex.join(["git", "config", f"remote.{self._remote}.gitea-resolved", "base"])
        return f"keep pull requests in the fork with `{command}`"

    @cached_property
    def _chosen(self) -> str | None:
        if self._git.ask("config", f"remote.{self._remote}.gitea-resolved") == "base":
            return self.source.path
        upstream = address_of_remote(self._git, "upstream")
        if upstream and self._address and upstream.host == self._address.host:
            return "/".join(upstream.path.split("/")[-2:])
        return None

    @property
    def _root(self) -> str:
        return f"repos/{self.target.path}"

    @cached_property
    def login(self) -> str | None:
        return str(self._api("GET", "user")["login"])

    def can_write(self, account: Account) -> bool:
        return account.login in self._writers

    @cached_property
    def _writers(self) -> GiteaWriters:
        return GiteaWriters(self._http, self.target.path, self.login)

    def issues(self, label: str) -> list[Issue]:
        # Gitea splits the filter at commas, and drops it if there is no such label.
        query = {} if "," in label else {"labels": label}
        items = self._http.items(f"{self._root}/issues", state="open", type="issues", **query)
        found = (parse.issue(self._root, item) for item in items)
        labelled = (one for one in found if one.has_label(label))
        return sorted(labelled, key=lambda one: one.number)

    def _get_issue(self, number: int) -> Issue | None:
        item = self._api("GET", f"{self._root}/issues/{number}")
        return None if item.get("pull_request") else parse.issue(self._root, item)

    def changes(self, issue: Issue) -> list[IssueChange]:
        path = f"{issue.api_path}/timeline"
        # Paging ends early at a page of hidden entries. Without it, a server may give only one.
        entries = [*(self._api("GET", path) or []), *self._http.items(path)]
        by_id = {entry["id"]: entry for entry in entries}
        found = list(filter(None, (parse.change(by_id[key]) for key in sorted(by_id))))
        # Only the author and writers can edit, and the history does not name them reliably.
        edits = [IssueChange(issue.author, at) for at in self._edit_times(issue, found)]
        # An edit in the same second as a label counts as the later one.
        return sorted([*found, *edits], key=lambda change: change.at)

    def _edit_times(self, issue: Issue, changes: list[IssueChange]) -> list[str]:
        """Return when the body was edited, or when it may have been. The API does not say."""
        page = f"{self.target.path}/issues/{issue.number}/content-history/list?comment_id=0"
        with suppress(KeyError, TypeError, IndexError, ValueError):
            versions = json.loads(self._http.public_page(page))["results"] or []
            times = [
                re.findall(r'<[\w-]+ [^>]*datetime="([^"]+)"', v["name"])[-1] for v in versions
            ]
            return sorted(map(parse.time, times))[1:]  # the first is the text as it was opened
        # Any activity could hide an edit before it, so only a label that came last is beyond doubt.
        updated = datetime.fromisoformat(issue.updated_at)
        if any(change.label and change.at >= issue.updated_at for change in changes):
            updated -= timedelta(seconds=1)
        return [parse.time(updated.isoformat())]

    def open_pulls(self) -> list[PullRequest]:
        return [parse.pull(item) for item in self._http.items(f"{self._root}/pulls", state="open")]

    def pull(self, reference: int | str) -> PullRequest:
        path = f"{self.target.path}/pulls/{reference}"
        if isinstance(reference, str):
            found = re.search(
                r"([^/]+/[^/]+/pulls/\d+)(/files|/commits)?/?$", urlsplit(reference).path
            )
            if not found:
                raise ForgeNotFound(f"{reference} is not the URL of a pull request on Gitea.")
            path = found[1]
        with suppress(ForgeNotFound):
            pull = parse.pull(self._api("GET", f"repos/{path}"))
            hosts = (urlsplit(url).netloc.lower() for url in (pull.url, self._http.url))
            if isinstance(reference, int) or urlsplit(reference).netloc.lower() in hosts:
                return pull
        raise ForgeNotFound(f"{self.target.path} has no pull request {reference}. Check it.")

    def comments(self, subject: Issue | PullRequest) -> list[Comment]:
        found = list(map(parse.comment, self._http.items(comments_of(subject))))
        if isinstance(subject, PullRequest):
            for item in self._http.items(f"{subject.api_path}/reviews"):
                if item["state"] in ("APPROVED", "REQUEST_CHANGES", "COMMENT"):
                    found += self._review(subject, item)
        return sorted(found, key=parse.order)

    def _review(self, pull: PullRequest, item: Any) -> list[Comment]:
        path = f"{pull.api_path}/reviews/{item['id']}/comments"
        found = parse.line_comments(self._api("GET", path)) if item["comments_count"] else []
        review = parse.review(item, found)
        return [*found, review] if review.body or item["state"] != "COMMENT" else found

    def post(self, subject: Issue | PullRequest, body: str, thread: str | None = None) -> str:
        reviews = f"{subject.api_path}/reviews"
        # The API has no replies, so this is a review with one comment on the same line. That
        # would also submit a review that the token's user is still writing.
        if thread and not self._has_pending_review(reviews):
            comment = {**parse.place_of(thread), "body": body}
            review = self._api("POST", reviews, event="COMMENT", comments=[comment])
            return str(self._api("GET", f"{reviews}/{review['id']}/comments")[0]["id"])
        return str(self._api("POST", comments_of(subject), body=body)["id"])

    def _has_pending_review(self, reviews: str) -> bool:
        pending = (item for item in self._http.items(reviews) if item["state"] == "PENDING")
        return any(parse.author(item).login == self.login for item in pending)

    def edit(self, subject: Issue | PullRequest, comment: str, body: str) -> None:
        path = f"{repository_of(subject)}/issues/comments/{quote(comment, safe='')}"
        self._api("PATCH", path, body=body)

    def checks(self, pull: PullRequest, commit: str) -> list[ForgeCheck]:
        root = repository_of(pull)
        statuses = self._http.items(f"{root}/commits/{quote(commit)}/statuses", sort="highestindex")
        latest = {item["context"]: item for item in sorted(statuses, key=lambda item: item["id"])}
        return [self._check(root, commit, item) for item in latest.values()]

    def _check(self, root: str, commit: str, status: Any) -> ForgeCheck:
        url = status["target_url"]
        job = _JOB_PAGE.search(url)
        return ForgeCheck(
            name=status["context"],
            state=parse.check_state(status),
            id=str(status["id"]),
            description=status["description"],
            url=urljoin(self._http.url, url) if url else "",
            log_path=f"{root} {commit} {job[0]}" if job else "",
        )

    def log(self, check: ForgeCheck) -> str:
        if not check.log_path:
            return ""
        root, commit, page = check.log_path.split()
        # Only an admin may list the runs. A public repository's logs need no login.
        with suppress(ForgeForbidden, ForgeNotFound):
            for job in self._jobs(root, commit, page.partition("/jobs/")[0]):
                if job["html_url"].endswith(page):
                    return self._http.tail(f"{root}/actions/jobs/{job['id']}/logs", _MAX_LOG_BYTES)
        return self._http.public_page(f"{root.removeprefix('repos/')}{page}/logs", _MAX_LOG_BYTES)

    def _jobs(self, root: str, commit: str, page: str) -> Iterator[Any]:
        """Yield the jobs of the run with this page, whose number is not the id in the API."""
        for run in self._http.items(f"{root}/actions/runs", "workflow_runs", head_sha=commit):
            if run["html_url"].endswith(page):
                yield from self._http.items(f"{root}/actions/runs/{run['id']}/jobs", "jobs")

    def mark_ready(self, pull: PullRequest) -> None:
        # The title may have been edited since it was read.
        current = parse.pull(self._api("GET", pull.api_path))
        if current.is_draft:
            self._api("PATCH", pull.api_path, title=current.title)

    def retarget(self, pull: PullRequest, base: str) -> None:
        self._api("PATCH", pull.api_path, base=base)

    def describe(self, pull: PullRequest, body: str) -> None:
        self._api("PATCH", pull.api_path, body=body)

    def close(self, pull: PullRequest) -> None:
        self._api("PATCH", pull.api_path, state="closed")

    def _get_repository(self, path: str | None) -> HostedRepository:
        return parse.repository(self._api("GET", f"repos/{quote(path or '')}"))

    def _branch_name(self, branch: str) -> str:
        return str(self._api("GET", f"{self._root}/branches/{quote(branch)}")["name"])

    def _find(self, place: HostedRepository, branch: str) -> list[PullRequest]:
        path = f"repos/{place.path}/pulls"
        closed = self._http.items(path, state="closed", sort="recentupdate")
        items = []
        with suppress(ForgeNotFound):  # a fork may have its pull requests turned off
            items = [*self._http.items(path, state="open"), *islice(closed, _MAX_CLOSED_PULLS)]
        found = {
            item["number"]: parse.pull(item)
            for item in items
            if (item["head"]["label"], item["head"]["repo_id"]) == (branch, self.source.id)
        }
        return [found[number] for number in sorted(found, reverse=True)]

    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        owner = self.source.path.partition("/")[0]
        fields = {"head": f"{owner}:{branch}" if self.is_across_forks else branch, "base": base}
        fields |= {"title": f"{parse.DRAFT_PREFIX}{title}"[:MAX_TITLE_LENGTH], "body": body}
        return parse.pull(self._api("POST", f"{self._root}/pulls", **fields))

    def _api(self, method: str, path: str, **fields: object) -> Any:
        return self._http.call(method, path, **fields)
