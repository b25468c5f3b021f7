"""Converts GitLab's JSON, and escapes the text that is sent to it."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from loopd.statemachine.kinds import CheckState
from loopd.workspace.forges.model import (
    Account,
    Comment,
    ForgeCheck,
    HostedRepository,
    Issue,
    IssueChange,
    PullRequest,
    ReviewVerdict,
)

_QUICK_ACTION = r"(?=/\w+(?:\s|$))"
_DRAFT = re.compile(r"(?i)^(?:\s*(?:\[draft\]|\(draft\)|draft:))+\s*")
# The names that GitLab gives to the users of access tokens, and to service accounts.
_BOT_NAME = re.compile(r"(?:project|group)_\d+_bot|service_account_")
# An edit that also ticks a box is noted only as that.
_EDIT_NOTE = re.compile(r"(?:<p>)?changed (?:the description|title)|marked the (?:checklist|task)")
_VERDICTS: dict[str, ReviewVerdict] = {
    "approved this merge request": "approved",
    "unapproved this merge request": "dismissed",
    "requested changes": "changes_requested",
}
_APPROVALS_RESET = "reset approvals from "
_UNCHECKED = {"unchecked", "checking", "preparing", "cannot_be_merged_recheck"}
# Any other is pending. That includes `manual`, which waits for a person.
_STATES: dict[str, CheckState] = {
    "success": "passed",
    "skipped": "passed",
    "failed": "failed",
    "canceled": "failed",
}


def escape(body: str) -> str:
    """Escape quick actions such as /merge, with a backslash that Markdown hides.

    CRs are removed first, because GitLab drops them before it looks for actions.
    """
    return re.sub(rf"(?m)^([ \t]*){_QUICK_ACTION}", r"\1\\", body.replace("\r", ""))


def _unescape(body: str | None) -> str:
    return re.sub(rf"(?m)^([ \t]*)\\{_QUICK_ACTION}", r"\1", body or "")


def _utc(time: str) -> str:
    """Convert a time, which a company's own server gives in its own zone."""
    exact = datetime.fromisoformat(time).astimezone(UTC).isoformat(timespec="milliseconds")
    return exact.replace("+00:00", "Z")


def project(item: Any) -> HostedRepository:
    parent = item.get("forked_from_project")
    return HostedRepository(
        id=item["id"],
        path=item["path_with_namespace"],
        default_branch=item.get("default_branch"),
        parent=project(parent) if parent else None,
        targets_itself=bool(item.get("mr_default_target_self")),
    )


def account(item: Any) -> Account:
    """Convert a user. Only its own page has `bot`, and a deleted one has no login."""
    if not item or item["username"] == "ghost":
        return Account("")
    return Account(item["username"], item.get("bot", _is_bot_name(item["username"])), item["id"])


def _is_bot_name(login: str) -> bool:
    return bool(_BOT_NAME.match(login))


def issue(item: Any) -> Issue:
    return Issue(
        number=item["iid"],
        url=item["web_url"],
        title=item["title"],
        body=item["description"] or "",
        is_open=item["state"] == "opened",
        labels=tuple(item["labels"]),
        author=account(item["author"]),
        updated_at=_utc(item["updated_at"]),
        api_path=f"projects/{item['project_id']}/issues/{item['iid']}",
    )


def changes(label_events: Iterable[Any], notes: Iterable[Any]) -> list[IssueChange]:
    labelled = [
        IssueChange(account(event["user"]), _utc(event["created_at"]), event["label"]["name"])
        for event in label_events
        if event["action"] == "add" and event["label"]  # a deleted label is null
    ]
    edited = [
        IssueChange(account(note["author"]), _utc(note["created_at"]))
        for note in notes
        if note["system"] and _EDIT_NOTE.match(note["body"])
    ]
    return sorted(labelled + edited, key=lambda change: change.at)


def pull(item: Any) -> PullRequest:
    # Until GitLab has checked, `has_conflicts` is false.
    is_unchecked = {item.get("merge_status"), item.get("detailed_merge_status")} & _UNCHECKED
    return PullRequest(
        number=item["iid"],
        url=item["web_url"],
        # It is "locked" while a merge is tried.
        state="open" if item["state"] in ("opened", "locked") else item["state"],
        head=item["sha"] or "",
        base=item["target_branch"],
        body=_unescape(item["description"]),
        api_path=f"projects/{item['target_project_id']}/merge_requests/{item['iid']}",
        title=_DRAFT.sub("", item["title"]),
        author=account(item["author"]),
        branch=item["source_branch"],
        is_from_fork=item["source_project_id"] != item["target_project_id"],
        is_draft=item["draft"],
        has_conflict=None if is_unchecked else item["has_conflicts"],
        updated_at=_utc(item["updated_at"]),
    )


def comments(url: str, discussion: Any, author_of: Callable[[Any], Account]) -> Iterator[Comment]:
    """Yield a discussion's comments, and the system notes that stand for a review."""
    for note in discussion["notes"]:
        link, created_at = f"{url}#note_{note['id']}", _utc(note["created_at"])
        if note["system"] and note["body"].startswith(_APPROVALS_RESET):
            # Its author has pushed. Those whose approvals are gone are named in the text.
            for login in re.findall(r"@([\w.-]+)", note["body"]):
                id, approver = f"{note['id']}-{login}", Account(login, _is_bot_name(login))
                yield Comment(id, approver, "", link, created_at, verdict="dismissed")
        verdict = _VERDICTS.get(note["body"]) if note["system"] else None
        # An internal note must not end up in a description or an answer that anyone can read.
        if (note["system"] and not verdict) or note.get("internal") or note.get("confidential"):
            continue
        position = note.get("position") or {}
        yield Comment(
            id=str(note["id"]),
            author=author_of(note["author"]),
            body="" if verdict else _unescape(note["body"]),
            url=link,
            created_at=created_at,
            path=position.get("new_path") or position.get("old_path"),
            line=position.get("new_line") or position.get("old_line"),
            thread=None if discussion["individual_note"] else discussion["id"],
            is_resolved=bool(note.get("resolved")),
            verdict=verdict,
        )


def checks(statuses: list[tuple[int, Any]], pipeline: Any) -> list[ForgeCheck]:
    """Return the latest of each name, from the statuses with the ids of their projects."""
    in_order = sorted(statuses, key=lambda pair: pair[1]["id"])
    latest = {status["name"]: (project_id, status) for project_id, status in in_order}
    found = [
        _check(project_id, status)
        for project_id, status in latest.values()
        # Nothing waits for an optional manual job, and it has shown nothing.
        if not (status["status"] == "manual" and status["allow_failure"])
    ]
    # A pipeline with an invalid configuration has no job, and a private fork hides its jobs.
    if pipeline and pipeline["status"] != "skipped":
        state = _STATES.get(pipeline["status"], "pending")
        if state not in {check.state for check in found}:
            reason, url = pipeline.get("yaml_errors") or "", pipeline["web_url"]
            found.append(ForgeCheck("pipeline", state, f"pipeline-{pipeline['id']}", reason, url))
    return sorted(found, key=lambda check: check.name)


def _check(project_id: int, status: Any) -> ForgeCheck:
    state = _STATES.get(status["status"], "pending")
    return ForgeCheck(
        name=status["name"],
        state="passed" if state == "failed" and status["allow_failure"] else state,
        id=str(status["id"]),
        description=status["description"] or "",
        url=status["target_url"] or "",
        # Jobs are among the statuses, under their own ids. Any other status has no such log.
        log_path=f"projects/{project_id}/jobs/{status['id']}/trace",
    )
