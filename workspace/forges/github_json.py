"""Converts GitHub's JSON for repositories, issues, pull requests and comments."""

from typing import Any

from loopd.workspace.forges.model import (
    Account,
    Comment,
    HostedRepository,
    Issue,
    IssueChange,
    PullRequest,
    ReviewVerdict,
)

_VERDICTS: dict[str, ReviewVerdict] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "DISMISSED": "dismissed",
}


def repository(item: Any) -> HostedRepository:
    parent = repository(item["parent"]) if item.get("parent") else None
    return HostedRepository(item["id"], item["full_name"], item.get("default_branch"), parent)


def account(item: Any) -> Account:
    """Convert a user of REST or an actor of GraphQL. A deleted one has no login."""
    if not item or item["login"] == "ghost":
        return Account("")
    if item.get("__typename") == "Bot":
        return Account(bot_login(item["login"]), is_bot=True)
    return Account(item["login"], item.get("type") == "Bot", item.get("id", 0))


def bot_login(name: str) -> str:
    """Return an app's login as REST has it. Without the suffix, it may be a person's."""
    return f"{name.removesuffix('[bot]')}[bot]"


def issue(list_path: str, item: Any) -> Issue:
    return Issue(
        number=item["number"],
        url=item["html_url"],
        title=item["title"],
        body=item.get("body") or "",
        is_open=item["state"] == "open",
        labels=tuple(label["name"] for label in item["labels"]),
        author=account(item["user"]),
        updated_at=item["updated_at"],
        api_path=f"{list_path}/{item['number']}",
    )


def changes(pages: list[Any]) -> list[IssueChange]:
    found = [
        IssueChange(account(node["actor"]), node["createdAt"], node.get("label", {}).get("name"))
        for page in pages
        for node in page["items"]["nodes"]
    ]
    latest = pages[-1]
    edits = [
        IssueChange(account(node["editor"]), node["editedAt"])
        for node in (latest["userContentEdits"] or {}).get("nodes", [])
        # The history of an edited body begins with the original.
        if node["editedAt"] != latest["createdAt"]
    ]
    if latest["lastEditedAt"]:
        edits.append(IssueChange(account(latest["editor"]), latest["lastEditedAt"]))
    # Times are in whole seconds. In a tie, it is safer to take the edit for the later one.
    return sorted([*found, *dict.fromkeys(edits)], key=lambda one: (one.at, one.label is None))


def pull(list_path: str, item: Any) -> PullRequest:
    source, mergeable = item["head"]["repo"] or {}, item.get("mergeable")
    is_from_fork = source.get("id") != item["base"]["repo"]["id"]
    return PullRequest(
        number=item["number"],
        url=item["html_url"],
        state="merged" if item["merged_at"] else item["state"],
        head=item["head"]["sha"],
        base=item["base"]["ref"],
        body=item["body"] or "",
        api_path=f"{list_path}/{item['number']}",
        title=item["title"],
        author=account(item["user"]),
        branch=item["head"]["ref"],
        is_from_fork=is_from_fork,
        fork_url=source.get("clone_url") if is_from_fork else None,
        is_draft=item.get("draft", False),
        has_conflict=None if mergeable is None else not mergeable,
        updated_at=item["updated_at"],
    )


def comment(item: Any) -> Comment:
    author, body = account(item["user"]), item.get("body") or ""
    return Comment(str(item["id"]), author, body, item["html_url"], item["created_at"])


def line_id(item: Any) -> str:
    """Return the id of a comment on a line. GitHub numbers each kind of comment on its own."""
    return f"line-{item['id']}"


def resolved_urls(pages: list[Any]) -> set[str]:
    """Return the URL of the first comment of each resolved thread."""
    threads = [thread for page in pages for thread in page["items"]["nodes"]]
    resolved = [thread for thread in threads if thread["isResolved"]]
    return {first["url"] for thread in resolved for first in thread["comments"]["nodes"]}


def reviews(items: list[Any], lines: list[Any], resolved: set[str]) -> list[Comment]:
    """Return the submitted reviews and their comments on lines."""
    pending = {item["id"] for item in items if item["state"] == "PENDING"}
    submitted = {item["id"]: item["submitted_at"] for item in items if item["id"] not in pending}
    found = [
        Comment(
            id=f"review-{item['id']}",
            author=account(item["user"]),
            body=item["body"] or "",
            url=item["html_url"],
            created_at=item["submitted_at"],
            verdict=_VERDICTS.get(item["state"]),
        )
        for item in items
        # Each single comment or reply on a line has an empty review around it.
        if item["id"] in submitted and (item["body"] or item["state"] in _VERDICTS)
    ]
    closed = {_thread(item) for item in lines if item["html_url"] in resolved}
    return found + [
        Comment(
            id=line_id(item),
            author=account(item["user"]),
            body=item["body"],
            url=item["html_url"],
            # Nobody else saw it before its review was submitted.
            created_at=submitted.get(item["pull_request_review_id"], item["created_at"]),
            path=item["path"],
            line=item.get("line") or item.get("original_line"),
            code=item["diff_hunk"],
            thread=_thread(item),
            is_resolved=_thread(item) in closed,
        )
        for item in lines
        if item["pull_request_review_id"] not in pending
    ]


def _thread(line: Any) -> str:
    return str(line.get("in_reply_to_id") or line["id"])
