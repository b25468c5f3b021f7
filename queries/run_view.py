"""A run as commands print it. This module stays light, since `status` loads it."""

import json
import shlex
from pathlib import Path
from typing import Any

from loopd.common.digest import file_digest
from loopd.common.text import one_line
from loopd.common.urls import is_url
from loopd.queries import wait_reasons
from loopd.statemachine import states
from loopd.storage.run_queries import Row

View = dict[str, Any]


def view(row: Row) -> View:
    status, detail = row["status"], row["detail"] or None
    if status == states.INTERRUPTED and row["elsewhere"]:
        detail = f"its loopd process on {row['host']} has died, or is silent"
    elif status == states.INTERRUPTED:
        detail = "its loopd process has died; " + (
            f"the {row['phase']} step is still at work, and a resume attaches to it"
            if row["step_alive"]
            else "no step is under way"
        )
    told = {"reason": row["reason"], "detail": detail, "next": next_command(row)}
    wake_at, edited = row["wake_at"], row.get("edited") or _has_new_commits(row)
    if edited and status == states.DONE:
        detail = "it was changed by hand since, so the approval is out of date"
        told |= {"detail": detail, "next": f"loopd resume {row['id']}"}
    if wait_reason := wait_reasons.explain(row):
        told, wake_at = {key: getattr(wait_reason, key) for key in told}, wait_reason.until
    has_branch = row["product"] == "branch"
    result = row["description"] if status == states.DONE else None
    return {
        **{key: row[key] for key in ("id", "name", "status", "phase", "round")},
        **told,
        "unchecked": [name for name in row["unchecked"].split(",") if name],
        "repo": row["repo"],
        **{key: row[key] if has_branch else None for key in ("worktree", "branch")},
        **{key: row[key] for key in ("base", "head", "batch", "tokens", "cost_usd")},
        "pr_url": row["pr_url"],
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
        "edited": edited,
        "standing": row.get("standing"),
        "cleaned": bool(row["cleaned"]),
        "bound": bool(row["host"]) and not row["mobile"],
        "host": (row["host"] or None) if row["phase"] or not row["roams"] else None,
    }


def next_command(row: Row) -> str | None:
    if row["status"] in (states.DONE, states.RUNNING):
        return None
    if row["status"] == states.CANCELLED:
        return wait_reasons.on_its_host(row, f"loopd fork {row['id']} --at {row['seq']}")
    path, rests = row["config_path"], row["status"] in (states.BLOCKED, states.PAUSED)
    changed = rests and path and file_digest(Path(path)) not in ("", row["config_digest"])
    config = f"--config {shlex.quote(path)}" if changed and not row["elsewhere"] else None
    queue = "--queue" if row["elsewhere"] else None
    return " ".join(filter(None, ("loopd resume", row["id"], row["remedy"], config, queue)))


def _has_new_commits(row: Row) -> bool:
    """For lists, which must not start git. A branch that has just moved has a file of its own."""
    if row["status"] not in (states.DONE, *states.SUSPENDED) or "edited" in row or row["elsewhere"]:
        return False
    try:
        tip = Path(row["repo"], ".git/refs/heads", row["branch"]).read_text().strip()
    except (OSError, ValueError):
        return False
    return bool(tip != row["head"] and not row["cleaned"] and row["phase"] != states.PREPARE)


def section(row: Row) -> str:
    """Its place in the report and on the dashboard."""
    status, wait_reason = row["status"], wait_reasons.explain(row)
    if status in states.ENDED:
        return "done" if status == states.DONE else "cancelled"
    if status == states.QUEUED and not row["phase"]:
        return "not_started"
    looked_after = row["daemon"] or row["attended"]
    goes_on = status == states.RUNNING or (
        looked_after and status not in (states.BLOCKED, states.PAUSED)
    )
    return "under_way" if goes_on and not (wait_reason and wait_reason.next) else "needs_you"


def doing(run: View) -> str:
    """Of a live view, in one line: its step's last action, or why it does not go on."""
    if run["status"] == states.RUNNING:
        return ": ".join(filter(None, (run["actor"], run["action"])))
    if run["status"] == states.QUEUED and not run["reason"]:
        return ""
    return one_line(": ".join(filter(None, (run["reason"], run["detail"]))), 300)


def repo_named(place: str) -> str:
    """As the runs have it, from a URL or any folder in it."""
    if is_url(place) and not Path(place).exists():
        return place.rstrip("/")
    path = Path(place).expanduser().resolve()
    return str(next((top for top in (path, *path.parents) if (top / ".git").exists()), path))


def open_findings(run: View) -> list[dict[str, Any]]:
    return [finding for finding in run["findings"] if finding["status"] == "open"]


def exit_code(run: View) -> int:
    if run["product"] == "review" and run["status"] == states.DONE and open_findings(run):
        return 3
    codes = {states.DONE: 0, states.BLOCKED: 3, states.RUNNING: 5, states.INTERRUPTED: 1}
    return codes.get(run["status"], 4)
