"""A run as commands print it. This module stays light, since `status` loads it."""

import json
from typing import Any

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
    has_branch = row["product"] == "branch"
    result = row["description"] if status == states.DONE else None
    return {
        **{key: row[key] for key in ("id", "name", "status", "phase", "round", "reason")},
        "detail": detail,
        "next": next_command(row),
        "unchecked": [name for name in row["unchecked"].split(",") if name],
        "repo": row["repo"],
        **{key: row[key] if has_branch else None for key in ("worktree", "branch")},
        **{key: row[key] for key in ("base", "head")},
        "batch": None,
        **{key: row[key] for key in ("tokens", "cost_usd")},
        "pr_url": None,
        **{key: row[key] for key in ("wake_at", "created_at", "updated_at", "step_alive")},
        "owner": row["owner"] if status == states.RUNNING else None,
        "pr_description": result if has_branch else None,
        **{key: row[key] for key in ("product", "scope", "scopes", "scope_title")},
        "plan": (result if row["product"] == "plan" else None) or row["plan"] or None,
        "review": result if row["product"] == "review" else None,
        "findings": json.loads(row["findings"] or "[]"),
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
