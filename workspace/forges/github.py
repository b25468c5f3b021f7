"""Issues and pull requests on GitHub, through `gh api`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from loopd.workspace.forges import github_checks, github_json
from loopd.workspace.forges.forge import (
    MAX_TITLE_LENGTH,
    ForgeError,
    ForgeForbidden,
    ForgeNotFound,
    warn_of_unknown_rights,
)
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
from loopd.workspace.forges.rest_paths import comments_of, repository_of

# Options that not every repository or token allows, by the words with which GitHub refuses them.
_OPTIONS = {
    "Draft pull requests are not supported": "draft",
    "fork_collab": "maintainer_can_modify",
}
# The REST API has no edit history, no resolved threads, and no way out of draft.
_HISTORY = """
issue(number: $number) {
  createdAt lastEditedAt editor { __typename login }
  userContentEdits(first: 100) { nodes { editedAt editor { __typename login } } }
  items: timelineItems(
    first: 100, after: $cursor, itemTypes: [LABELED_EVENT, RENAMED_TITLE_EVENT]
  ) {
    pageInfo { hasNextPage endCursor }
    nodes {
      ... on LabeledEvent { createdAt actor { __typename login } label { name } }
      ... on RenamedTitleEvent { createdAt actor { __typename login } }
    }
  }
}"""
_THREADS = """
pullRequest(number: $number) {
  items: reviewThreads(first: 100, after: $cursor) {
    pageInfo { hasNextPage endCursor }
    nodes { isResolved comments(first: 1) { nodes { url } } }
  }
}"""
_MARK_READY = """
mutation($id: ID!) {
  markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId }
}"""


class GitHub(ProgramForge):
    _program = "gh"

    @cached_property
    def login(self) -> str | None:
        with suppress(ForgeForbidden):
            return str(self._api("GET", "user")["login"])
        # The token of an app's installation, as in Actions, is no user's.
        with suppress(ForgeForbidden):
            return github_json.bot_login(self._graphql("{ viewer { login } }")["viewer"]["login"])
        return None

    def can_write(self, account: Account) -> bool:
        # An app is never a collaborator.
        if account.is_bot or not account.login:
            return False
        path = f"repos/{self.target.path}/collaborators/{quote(account.login, safe='')}/permission"
        try:
            return self._api("GET", path)["permission"] in ("admin", "write")
        except ForgeNotFound:
            return False
        except ForgeForbidden as error:
            if "push access" not in str(error):
                raise
            warn_of_unknown_rights(account.login, self.target.path)
            return False

    def issues(self, label: str) -> list[Issue]:
        path = f"repos/{self.target.path}/issues"
        items = self._list(path, state="open", direction="asc", **label_filter(label))
        issues = [github_json.issue(path, item) for item in items if "pull_request" not in item]
        return [issue for issue in issues if issue.has_label(label)]

    def _get_issue(self, number: int) -> Issue | None:
        path = f"repos/{self.target.path}/issues"
        item = self._api("GET", f"{path}/{number}")
        # GitHub redirects to an issue that was transferred to another repository.
        is_here = item["repository_url"].endswith(f"/repos/{self.target.path}")
        return github_json.issue(path, item) if is_here and "pull_request" not in item else None

    def changes(self, issue: Issue) -> list[IssueChange]:
        return github_json.changes(list(self._graphql_pages(issue, _HISTORY)))

    def open_pulls(self) -> list[PullRequest]:
        path = _pulls(self.target)
        items = self._list(path, state="open", direction="asc")
        return [github_json.pull(path, item) for item in items]

    def comments(self, subject: Issue | PullRequest) -> list[Comment]:
        comments = [github_json.comment(item) for item in self._list(comments_of(subject))]
        if isinstance(subject, PullRequest):
            comments += self._reviews(subject)
        return sorted(comments, key=lambda comment: comment.created_at)

    def _reviews(self, pull: PullRequest) -> list[Comment]:
        reviews = list(self._list(f"{pull.api_path}/reviews"))
        # Each comment on a line belongs to a review.
        lines = list(self._list(f"{pull.api_path}/comments")) if reviews else []
        pages = list(self._graphql_pages(pull, _THREADS)) if lines else []
        return github_json.reviews(reviews, lines, github_json.resolved_urls(pages))

    def post(self, subject: Issue | PullRequest, body: str, thread: str | None = None) -> str:
        if thread:
            path = f"{subject.api_path}/comments/{thread}/replies"
            return github_json.line_id(self._api("POST", path, body=body))
        return github_json.comment(self._api("POST", comments_of(subject), body=body)).id

    def edit(self, subject: Issue | PullRequest, comment: str, body: str) -> None:
        self._api("PATCH", f"{repository_of(subject)}/issues/comments/{comment}", body=body)

    def _get_checks(self, pull: PullRequest, commit: str) -> list[ForgeCheck]:
        root = repository_of(pull)
        runs = self._list_in("check_runs", f"{root}/commits/{commit}/check-runs")
        statuses = self._list_in("statuses", f"{root}/commits/{commit}/status")
        workflows = []
        if any(map(github_checks.is_job, runs)):
            with suppress(ForgeForbidden, ForgeNotFound):
                workflows = self._list_in("workflow_runs", f"{root}/actions/runs", head_sha=commit)
        return github_checks.combine(root, runs, statuses, workflows)

    def mark_ready(self, pull: PullRequest) -> None:
        item = self._api("GET", pull.api_path)
        if item.get("draft"):
            self._graphql(_MARK_READY, id=item["node_id"])

    def retarget(self, pull: PullRequest, base: str) -> None:
        self._api("PATCH", pull.api_path, base=base)

    def describe(self, pull: PullRequest, body: str) -> None:
        self._api("PATCH", pull.api_path, body=body)

    def close(self, pull: PullRequest) -> None:
        self._api("PATCH", pull.api_path, state="closed")

    def _get_repository(self, path: str | None) -> HostedRepository:
        name = quote(path) if path else "{owner}/{repo}"
        return github_json.repository(self._api("GET", f"repos/{name}"))

    def _get_pull(self, place: HostedRepository, number: int) -> PullRequest:
        return github_json.pull(_pulls(place), self._api("GET", f"{_pulls(place)}/{number}"))

    def _branch_name(self, branch: str) -> str:
        return str(self._api("GET", f"repos/{self.target.path}/branches/{quote(branch)}")["name"])

    def _find(self, place: HostedRepository, branch: str) -> list[PullRequest]:
        head = f"{_owner(self.source)}:{branch}"
        return [
            github_json.pull(_pulls(place), item)
            for item in self._list(_pulls(place), head=head, state="all", direction="desc")
            # The owner may own another fork too. One that was deleted is null.
            if item["head"]["ref"] == branch
            and (item["head"]["repo"] or {}).get("id") == self.source.id
        ]

    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        source, target = self.source, self.target
        fields: dict[str, object] = {"head": branch, "base": base, "body": body, "draft": True}
        fields["title"] = title[:MAX_TITLE_LENGTH]
        if self.is_across_forks:
            fields |= {"head": f"{_owner(source)}:{branch}", "maintainer_can_modify": True}
            if _owner(source) == _owner(target):
                fields["head_repo"] = source.path
        while True:
            try:
                return github_json.pull(_pulls(target), self._api("POST", _pulls(target), **fields))
            except ForgeError as error:
                refused = [name for words, name in _OPTIONS.items() if words in str(error)]
                if not any(map(fields.get, refused)):
                    raise
                fields |= dict.fromkeys(refused, False)

    def _list_in(self, key: str, path: str, **query: str) -> list[Any]:
        """Return a list of which each page comes inside an object."""
        return [item for page in self._pages(path, **query) for item in page[key]]

    def _graphql(self, query: str, **variables: object) -> Any:
        return self._api("POST", "graphql", query=query, variables=variables)["data"]

    def _graphql_pages(self, subject: Issue | PullRequest, selection: str) -> Iterator[Any]:
        """Yield an issue or a pull request once for each page of its connection `items`."""
        _, owner, name = repository_of(subject).split("/")
        query = (
            "query($owner: String!, $name: String!, $number: Int!, $cursor: String) "
            f"{{ repository(owner: $owner, name: $name) {{ subject: {selection} }} }}"
        )
        cursor = None
        while True:
            data = self._graphql(
                query, owner=owner, name=name, number=subject.number, cursor=cursor
            )
            page = data["repository"]["subject"]
            yield page
            if not page["items"]["pageInfo"]["hasNextPage"]:
                return
            cursor = page["items"]["pageInfo"]["endCursor"]


def _owner(repository: HostedRepository) -> str:
    return repository.path.partition("/")[0]


def _pulls(repository: HostedRepository) -> str:
    return f"repos/{repository.path}/pulls"
