"""A run as commands print it. This module stays light, since `status` loads it."""

import json
from typing import Any

from loopd.runner import obstacles
from loopd.statemachine import states
from loopd.storage.listing import Row

View = dict[str, Any]


def view(row: Row) -> View:
    status, detail = row["status"], row["detail"] or None
    if status == states.INTERRUPTED:
        detail = "its loopd process has died; " + (
            f"the {row['phase']} step is still at work, and a resume attaches to it"
            if row["step_alive"]
            else "no step is under way"
        )
    told = {"reason": row["reason"], "detail": detail, "next": next_command(row)}
    wake_at = row["wake_at"]
    if obstacle := obstacles.explain(row):
        told, wake_at = {key: getattr(obstacle, key) for key in told}, obstacle.until
    has_branch = row["product"] == "branch"
    result = row["description"] if status == states.DONE else None
    return {
        **{key: row[key] for key in ("id", "name", "status", "phase", "round")},
        **told,
        "unchecked": [name for name in row["unchecked"].split(",") if name],
        "repo": row["repo"],
        **{key: row[key] if has_branch else None for key in ("worktree", "branch")},
        **{key: row[key] for key in ("base", "head", "batch", "tokens", "cost_usd")},
        "pr_url": None,
        "wake_at": wake_at,
        **{key: row[key] for key in ("created_at", "updated_at", "step_alive")},
        "owner": row["owner"] if status == states.RUNNING else None,
        "pr_description": result if has_branch else None,
        **{key: row[key] for key in ("product", "scope", "scopes", "scope_title")},
        "plan": (result if row["product"] == "plan" else None) or row["plan"] or None,
        "review": result if row["product"] == "review" else None,
        "findings": json.loads(row["findings"] or "[]"),
        "priority": row["priority"],
        "after": row["after_run"],
    }


def next_command(row: Row) -> str | None:
    if row["status"] in (states.DONE, states.RUNNING):
        return None
    if row["status"] == states.CANCELLED:
        return f"loopd fork {row['id']} --at {row['seq']}"
    return f"loopd resume {row['id']} {row['remedy']}".strip()


def open_findings(run: View) -> list[dict[str, Any]]:
    return [finding for finding in run["findings"] if finding["status"] == "open"]


def exit_code(run: View) -> int:
    if run["review"] and open_findings(run):
        return 3
    codes = {states.DONE: 0, states.BLOCKED: 3, states.RUNNING: 5, states.INTERRUPTED: 1}
    return codes.get(run["status"], 4)
