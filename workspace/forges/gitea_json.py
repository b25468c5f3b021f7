"""Turns the JSON of Gitea's API into the terms that all forges share."""

import re
from datetime import UTC, datetime
from typing import Any

from loopd.statemachine.kinds import CheckState
from loopd.workspace.forges.model import (
    Account,
    Comment,
    HostedRepository,
    Issue,
    IssueChange,
    PullRequest,
    ReviewVerdict,
)

DRAFT_PREFIX = "WIP: "
_DRAFT = re.compile(r"(?i)^((WIP:|\[WIP\])\s*)+")
_VERDICTS: dict[str, ReviewVerdict] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
}
_STATES: dict[str, CheckState] = {"pending": "pending", "failure": "failed", "error": "failed"}
_STATES |= {"success": "passed", "skipped": "passed", "warning": "passed"}


def time(text: str) -> str:
    """Return a time in UTC. Gitea gives it in the server's zone."""
    return datetime.fromisoformat(text).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def author(item: Any) -> Account:
    """Return who wrote something. What was migrated from another forge is nobody's here."""
    user = item.get("user")
    if not user or item.get("original_author"):
        return Account("")
    # Gitea Actions and deleted users have negative ids.
    return Account(user["login"], is_bot=user["id"] < 0, id=user["id"])


def repository(item: Any) -> HostedRepository:
    parent = repository(item["parent"]) if item.get("parent") else None
    return HostedRepository(item["id"], item["full_name"], item.get("default_branch"), parent)


def issue(root: str, item: Any) -> Issue:
    return Issue(
        number=item["number"],
        url=item["html_url"],
        title=item["title"],
        body=item["body"] or "",
        is_open=item["state"] == "open",
        labels=tuple(label["name"] for label in item["labels"] or []),
        author=author(item),
        updated_at=time(item["updated_at"]),
        api_path=f"{root}/issues/{item['number']}",
    )


def change(item: Any) -> IssueChange | None:
    """Return an entry of the timeline, if it adds a label or changes the title."""
    if item["type"] == "change_title":
        return IssueChange(author(item), time(item["created_at"]))
    if item["type"] == "label" and item["body"] and item["label"]:  # a removal has no body
        return IssueChange(author(item), time(item["created_at"]), item["label"]["name"])
    return None


def pull(item: Any) -> PullRequest:
    head, base = item["head"], item["base"]
    is_draft = bool(item.get("draft", _DRAFT.match(item["title"])))
    is_from_fork = head["repo_id"] != base["repo_id"]
    return PullRequest(
        number=item["number"],
        url=item["html_url"],
        state="merged" if item["merged"] else item["state"],
        head=head["sha"],
        base=base["ref"],
        body=item["body"] or "",
        api_path=f"repos/{base['repo']['full_name']}/pulls/{item['number']}",
        title=_DRAFT.sub("", item["title"]),
        author=author(item),
        branch=head["label"],  # `ref` changes when the branch is deleted
        is_from_fork=is_from_fork,
        fork_url=head["repo"]["clone_url"] if is_from_fork and head["repo"] else None,
        is_draft=is_draft,
        has_conflict=None if is_draft else not item["mergeable"],  # a draft is never mergeable
        updated_at=time(item["updated_at"]),
    )


def comment(item: Any) -> Comment:
    created_at = time(item["created_at"])
    return Comment(str(item["id"]), author(item), item["body"], item["html_url"], created_at)


def review(item: Any, on_lines: list[Comment]) -> Comment:
    """Return a review, dated after its comments. Gitea gives the time when it was begun."""
    verdict = _VERDICTS.get(item["state"])
    return Comment(
        id=f"review-{item['id']}",
        author=author(item),
        body=item["body"],
        url=item["html_url"],
        created_at=max([time(item["submitted_at"]), *(one.created_at for one in on_lines)]),
        verdict="dismissed" if item["dismissed"] else verdict,
    )


def line_comments(items: list[Any]) -> list[Comment]:
    """Return the comments of one review. Only the first of a thread names who has resolved it."""
    resolved = {_thread(item) for item in items if item["resolver"]}
    return [
        Comment(
            id=str(item["id"]),
            author=author(item),
            body=item["body"],
            url=item["html_url"],
            created_at=time(item["created_at"]),
            path=item["path"],
            line=item["position"] or item["original_position"] or None,
            code=item["diff_hunk"],
            thread=_thread(item),
            is_resolved=_thread(item) in resolved,
        )
        for item in items
    ]


def _thread(item: Any) -> str:
    """Gitea has no ids for threads, but shows all comments on one line together."""
    return f"{item['original_position']}:{item['position']}:{item['path']}"


def place_of(thread: str) -> dict[str, object]:
    """Return the fields that put a new comment on a thread's line."""
    old, new, path = thread.split(":", 2)
    return {"path": path, "old_position": int(old), "new_position": int(new)}


def order(one: Comment) -> tuple[str, int]:
    """Sort comments by time. Within a second, the number in the URL counts all kinds alike."""
    number = re.search(r"#issuecomment-(\d+)$", one.url)
    return one.created_at, int(number[1]) if number else 0


def check_state(status: Any) -> CheckState:
    return _STATES.get(status["status"], "pending")
