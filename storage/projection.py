"""A run's row in `runs`, which is a cache of the fold.

A column is either a fact or derived text. Old journals must keep giving the same facts, or
`verify` reports damage. Text may be reworded in any release, and is then rebuilt.
"""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import select, update

from loopd.common.text import one_line
from loopd.statemachine import findings
from loopd.statemachine.event_parts import QueueEntry
from loopd.statemachine.run import Run
from loopd.storage.database import Database
from loopd.storage.tables import runs

# The row is rewritten with each event, so it has only an excerpt. The journal has them all, whole.
MAX_FINDINGS = 100
MAX_ISSUE_LENGTH = 500
_NO_QUEUE_ENTRY = QueueEntry()


def summary(run: Run) -> dict[str, Any]:
    """Return the columns of `runs` that follow from the journal."""
    return _facts(run) | _derived(run) | {"findings": _findings(run)}


def changes(before: Run, run: Run) -> dict[str, Any]:
    """Return the columns that differ. SQLite rewrites the index of each column that is set."""
    old, new = _facts(before) | _derived(before), _facts(run) | _derived(run)
    changed = {column: value for column, value in new.items() if value != old[column]}
    was, now = before.progress, run.progress
    if (was.stages, was.rounds) != (now.stages, now.rounds):  # listing them is slow in a long run
        changed["findings"] = _findings(run)
    return changed


def wrong_fact(row: Mapping[Any, Any], run: Run) -> str | None:
    """Describe the first fact in a stored row that the journal contradicts."""
    for column, value in _facts(run).items():
        if row[column] != value:
            return f"`runs.{column}` is {row[column]!r}, but the journal gives {value!r}"
    stored, expected = _open_ids(row["findings"]), _open_ids(_findings(run))
    if stored != expected:
        return f"`runs.findings` has {stored!r} as open, but the journal gives {expected!r}"
    return None


def rebuild_text(database: Database, run: Run) -> None:
    """Rewrite the row's derived text if it differs, as when another release has worded it."""
    text = _derived(run) | {"findings": _findings(run)}
    same_entry = (runs.c.id == run.id) & (runs.c.seq == run.seq)  # its owner may have appended
    with database.reading() as connection:
        stored = connection.execute(select(*runs.c[*text]).where(same_entry)).mappings().first()
    if stored and dict(stored) != text:
        with database.writing(exclusive=False) as connection:
            connection.execute(update(runs).where(same_entry).values(text))


def _facts(run: Run) -> dict[str, Any]:
    created, queue_entry = run.created, run.queue_entry or _NO_QUEUE_ENTRY
    scope, scopes = _scope_numbers(run)
    return {
        "seq": run.seq,
        "hash": run.hash,
        "name": created.name,
        "state": run.state,
        "phase": run.phase,
        "round": run.progress.round,
        "reason": run.stop.reason,
        "unchecked": ",".join(run.pipeline.unchecked),
        "tests_proven": run.tests_proven,
        "repo": created.repo,
        "worktree": created.worktree,
        "branch": created.branch,
        "base": created.base,
        "head": run.progress.head,
        "tokens": run.usage.tokens,
        "cost_usd": run.usage.cost_usd,
        "wake_at": run.wake_at,
        "description": run.description,
        "created_at": run.created_at,
        "updated_at": run.updated_at,
        "product": run.pipeline.product,
        "scope": scope,
        "scopes": scopes,
        "managed": run.queue_entry is not None,
        "priority": queue_entry.priority,
        "after_run": queue_entry.after,
        "also_after": ",".join(queue_entry.also_after) or None,
        "exempt_from": ",".join(queue_entry.exempt_from) or None,
        "max_jobs": run.pipeline.max_jobs,
        "base_branch": created.base_branch,
        "pr_url": run.pr_url,
        "issue_url": created.issue.url if created.issue else None,
        "config_path": run.config_file and run.config_file.path,
        "config_digest": run.config_file and run.config_file.digest,
        "cleaned": run.cleaned,
        "host": run.host,
        "mobile": run.portable,
        "unheard_messages": run.progress.unheard_messages,
    }


def _derived(run: Run) -> dict[str, Any]:
    return _text(run) | {"unpriced_calls": run.unpriced_calls}


def _text(run: Run) -> dict[str, str | None]:
    text = {
        "detail": run.stop.detail,
        "remedy": run.stop.remedy,
        "scope_title": _scope_title(run),
        "members": _members(run),
        "refused_hosts": ",".join(run.refused_hosts) or None,
        "pr_state": run.pr.state if run.pr else None,
        "pr_checks": run.pr.checks if run.pr else None,
        "pr_review": run.pr.review if run.pr else None,
        "pr_note": (run.pr.note or None) if run.pr else None,
    }
    if run.host:  # PostgreSQL's text cannot contain a NUL
        return {column: value and value.replace("\0", "") for column, value in text.items()}
    return text


def _scope_numbers(run: Run) -> tuple[int | None, int | None]:
    """Return the number of the current or last scope, and how many there are."""
    active_plan = run.progress.active_plan
    if active_plan is None or not active_plan.plan.scopes or run.pipeline.product != "branch":
        return None, None
    number = active_plan.done + 1 if active_plan.scope else active_plan.done
    return number, active_plan.total


def _scope_title(run: Run) -> str | None:
    scope = run.progress.scope
    if scope is None or run.pipeline.product != "branch":
        return None
    is_part = "." in scope.label
    return one_line(f"({scope.label}) {scope.title}" if is_part else scope.title, 200)


def _members(run: Run) -> str | None:
    integration = run.progress.integration
    if integration is None:
        return None
    return json.dumps([member.model_dump() for member in integration.members])


def _open_ids(column: str | None) -> list[str] | None:
    """Return the ids of the open findings in the column, or None if it is not a list of them."""
    try:
        return [item["id"] for item in json.loads(column or "[]") if item["status"] == "open"]
    except (ValueError, TypeError, KeyError):
        return None


def _findings(run: Run) -> str | None:
    """Return the findings as JSON, with the open ones first."""
    ordered = sorted(
        findings.all_findings(run.progress), key=lambda tracked: tracked.status != "open"
    )
    shown = [
        {
            "id": tracked.finding.id,
            "status": tracked.status,
            "phase": tracked.phase,
            "file": tracked.finding.file and one_line(tracked.finding.file, MAX_ISSUE_LENGTH),
            "line": tracked.finding.line,
            "no_such_file": tracked.finding.no_such_file,
            "issue": one_line(tracked.finding.issue, MAX_ISSUE_LENGTH),
        }
        for tracked in ordered[:MAX_FINDINGS]
    ]
    return json.dumps(shown) if shown else None
