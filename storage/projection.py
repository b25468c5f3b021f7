"""A run's row in `runs`. Old journals must keep giving the same row, or `verify` finds damage."""

import json
from typing import Any

from loopd.common.text import one_line
from loopd.statemachine import findings
from loopd.statemachine.events import QueueEntry
from loopd.statemachine.run import Run

# The row is rewritten with each event, so it holds a digest. The journal has them all, whole.
MOST_FINDINGS = 100
LONGEST_ISSUE = 500
_NO_QUEUE_ENTRY = QueueEntry()


def summary(run: Run) -> dict[str, Any]:
    """The columns of `runs` that follow from the journal."""
    return _facts(run) | {"findings": _findings(run)}


def changes(before: Run, run: Run) -> dict[str, Any]:
    """SQLite rewrites the index of each column that is set, even if its value is the same."""
    old = _facts(before)
    changed = {column: value for column, value in _facts(run).items() if value != old[column]}
    was, now = before.progress, run.progress
    if (was.stages, was.rounds) != (now.stages, now.rounds):  # a long run's ledger takes a while
        changed["findings"] = _findings(run)
    return changed


def _facts(run: Run) -> dict[str, Any]:
    created, queue_entry = run.created, run.queue_entry or _NO_QUEUE_ENTRY
    row: dict[str, Any] = {
        "seq": run.seq,
        "hash": run.hash,
        "name": created.name,
        "state": run.state,
        "phase": run.phase,
        "round": run.progress.round,
        "reason": run.stop.reason,
        "detail": run.stop.detail,
        "remedy": run.stop.remedy,
        "unchecked": ",".join(run.pipeline.unchecked),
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
        **_scope(run),
        "managed": run.queue_entry is not None,
        "priority": queue_entry.priority,
        "after_run": queue_entry.after,
        "exempt_from": ",".join(queue_entry.exempt_from) or None,
        "max_jobs": run.pipeline.max_jobs,
        "base_branch": created.base_branch,
        "pr_url": run.pr_url,
        "config_path": run.config_file and run.config_file.path,
        "config_digest": run.config_file and run.config_file.digest,
        "cleaned": run.cleaned,
        "host": run.host,
        "mobile": run.portable,
    }
    if run.host:  # PostgreSQL's text cannot hold a NUL
        row |= {key: row[key].replace("\0", "") for key in ("detail", "scope_title") if row[key]}
    return row


def _scope(run: Run) -> dict[str, Any]:
    active_plan, scope = run.progress.active_plan, run.progress.scope
    if active_plan is None or not active_plan.plan.scopes or run.pipeline.product != "branch":
        return dict.fromkeys(("scope", "scopes", "scope_title"))
    title = scope and one_line(f"({scope.label}) " * ("." in scope.label) + scope.title, 200)
    return {
        "scope": active_plan.done + bool(scope),
        "scopes": active_plan.total,
        "scope_title": title,
    }


def _findings(run: Run) -> str | None:
    """The open ones come first."""
    ordered = sorted(
        findings.all_findings(run.progress), key=lambda tracked: tracked.status != "open"
    )
    shown = [
        {
            "id": tracked.finding.id,
            "status": tracked.status,
            "phase": tracked.phase,
            "file": tracked.finding.file and one_line(tracked.finding.file, LONGEST_ISSUE),
            "line": tracked.finding.line,
            "issue": one_line(tracked.finding.issue, LONGEST_ISSUE),
        }
        for tracked in ordered[:MOST_FINDINGS]
    ]
    return json.dumps(shown) if shown else None
