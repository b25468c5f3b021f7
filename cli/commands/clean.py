"""`loopd clean`."""

import sys
from typing import Any

import click

from loopd.cli import options
from loopd.cli.terminal import screen
from loopd.common.errors import LoopdError
from loopd.common.text import count, one_line
from loopd.runner.operations.clean import CleanDecision, clean_run, find_cleanable
from loopd.storage.database import Database
from loopd.storage.home import Home


@click.command()
@click.option("--merged", is_flag=True, help="Only runs whose branch is merged.")
@click.option("--older-than", metavar="TIME", help="Only runs that ended before, such as 14d.")
@click.option("-y", "--yes", is_flag=True, help="Remove it. Without this, it is only shown.")
@screen.json_option
def clean(merged: bool, older_than: str | None, yes: bool, as_json: bool) -> None:
    """Free the disk of finished runs: their worktrees, their logs, and branches that are merged.

    A run with uncommitted work is left alone. The journal stays, so `history` and `verify` go on
    working, and the run can be reopened.

    \b
    Examples:
      loopd clean --merged
      loopd clean --older-than 14d -y
    """
    home, failed = Home(), False
    before = None if older_than is None else options.ago(older_than, "--older-than")
    verdicts = list(find_cleanable(home, merged=merged, before=before))
    for number, verdict in enumerate(verdicts):
        if yes and not verdict.kept:
            try:
                verdicts[number] = clean_run(Database(home), verdict)
            except (LoopdError, OSError) as error:
                verdicts[number], failed = CleanDecision(verdict.row, kept=str(error)), True
    told = [_told(verdict, yes) for verdict in verdicts]
    screen.print_json(told) if as_json else click.echo(_shown(told, yes))
    sys.exit(1 if failed else 0)


def _told(verdict: CleanDecision, yes: bool) -> dict[str, Any]:
    row, goes = verdict.row, not verdict.kept
    return {
        "id": row.id,
        "name": row.name,
        "status": row.status,
        "bytes": verdict.size,
        "worktree": row.worktree if row.worktree in map(str, verdict.paths) else None,
        "branch": row.branch if verdict.merged_tip and goes else None,
        "kept": verdict.kept,
        "removed": yes and goes,
    }


def _shown(told: list[dict[str, Any]], yes: bool) -> str:
    going = [run for run in told if not run["kept"]]
    rows = [
        [run["id"], screen.safe(one_line(run["name"], 28)), _size(run["bytes"]), _what(run)]
        for run in going
    ]
    lines = screen.table(["ID", "NAME", "SIZE", "WHAT"], rows) if rows else []
    lines += [screen.safe(f"{r['id']} {r['name']} is kept: {r['kept']}") for r in told if r["kept"]]
    total = f"{_size(sum(run['bytes'] for run in going))} of {count(len(going), 'run')}"
    outcome = f"Removed {total}." if yes else f"Nothing is removed yet. Add -y to free {total}."
    return "\n".join([*lines, outcome if going else "There is nothing to remove."])


def _what(run: dict[str, Any]) -> str:
    parts = (run["worktree"] and "worktree", "logs", run["branch"] and f"merged {run['branch']}")
    return screen.safe(", ".join(filter(None, parts)))


def _size(size: float) -> str:
    unit = next((n for n in (3, 2) if size >= 1000**n), 1)
    return f"{size / 1000**unit:.{unit > 1:d}f} {' kMG'[unit]}B"
