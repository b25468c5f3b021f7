"""A run's object, for a person: what happened, why, and what to type."""

import shlex
import shutil
import textwrap
from datetime import datetime

from loopd.cli import screen
from loopd.runner.views import View
from loopd.statemachine import states
from loopd.statemachine.wording import dollars, duration, one_line
from loopd.storage import clock


def one(run: View) -> str:
    status = run["status"]
    place = f" in {run['phase']}" if run["phase"] and status != states.DONE else ""
    reason = f" ({run['reason']})" if run["reason"] else ""
    heading = f"{run['id']} {screen.safe(run['name'])}: {_status(run)}{place}{reason}"
    switch = f"git -C {shlex.quote(run['repo'])} switch {shlex.quote(run['branch'])}"
    details = [
        ("why", run["detail"]),
        ("until", run["wake_at"] and local_time(run["wake_at"])),
        ("unchecked", " and ".join(f"no {check}" for check in run["unchecked"])),
        ("repo", run["repo"]),
        ("branch", f"{run['branch']} at {run['head'][:10]}"),
        ("round", str(run["round"] or "")),
        ("spent", spent(run["tokens"], run["cost_usd"])),
        ("owner", run["owner"]),
        ("pr text", run["pr_description"]),
        ("look", f"loopd {'logs' if status != states.DONE else 'diff'} {run['id']}"),
        ("next", switch if status == states.DONE else run["next"]),
    ]
    return f"{heading}\n{screen.fields(details)}"


def many(runs: list[View]) -> str:
    rows = [
        [
            run["id"],
            screen.safe(one_line(run["name"], 28)),
            _status(run),
            (run["phase"] or "") if run["status"] != states.DONE else "",
            str(run["round"]),
            _age(run["updated_at"]),
        ]
        for run in runs
    ]
    header, *lines = screen.table(["ID", "NAME", "STATUS", "PHASE", "ROUND", "UPDATED"], rows)
    shown = [header]
    for run, line in zip(runs, lines, strict=True):
        why = run["detail"] and one_line(
            ": ".join(filter(None, (run["reason"], run["detail"]))), 140
        )
        unchecked = run["unchecked"] and f"unchecked: {', '.join(run['unchecked'])}"
        action = run["status"] != states.CANCELLED and run["next"] and f"next: {run['next']}"
        lines_of_why = textwrap.wrap(why or "", max(shutil.get_terminal_size().columns - 10, 30))
        notes = (screen.safe(note) for note in (*lines_of_why, unchecked, action) if note)
        shown += [line, *(screen.styled(f"{'':10}{note}", dim=True) for note in notes)]
    return "\n".join(shown)


def spent(tokens: int | None, cost: float | None) -> str:
    parts = [tokens is not None and f"{tokens:,} tokens", cost is not None and dollars(cost)]
    return ", ".join(part for part in parts if part)


def local_time(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _status(run: View) -> str:
    return screen.styled(run["status"], screen.COLOURS.get(run["status"]), bold=True)


def _age(stamp: str) -> str:
    seconds = max((clock.now() - datetime.fromisoformat(stamp)).total_seconds(), 0)
    return f"{duration(round(seconds))} ago" if seconds < 172800 else f"{seconds // 86400:.0f}d ago"
