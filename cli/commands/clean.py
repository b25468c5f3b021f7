"""`loopd clean`."""

import sys
from dataclasses import dataclass

import click

from loopd.cli import options
from loopd.cli.terminal import screen
from loopd.cli.terminal.tables import TableRow, format_table
from loopd.common.errors import LoopdError
from loopd.common.text import count, file_size
from loopd.runner.operations.cleaning.clean import CleanDecision, clean_run, find_cleanable
from loopd.statemachine.states import RunStatus
from loopd.storage.database import Database
from loopd.storage.home import Home


@dataclass(frozen=True)
class CleanView:
    """What `clean` does with one run. The fields are the keys of its JSON."""

    id: str
    name: str
    status: RunStatus
    bytes: int
    worktree: str | None
    branch: str | None
    kept: str | None
    """Why the run is left alone."""
    removed: bool


@click.command()
@click.option("--merged", is_flag=True, help="Only runs whose branch is merged.")
@click.option(
    "--older-than", metavar="TIME", help="Only runs that ended this long ago, such as 14d."
)
@click.option("-y", "--yes", is_flag=True, help="Remove the files. Without this, only list them.")
@screen.json_option
def clean(merged: bool, older_than: str | None, yes: bool, as_json: bool) -> None:
    """Free the disk space of finished runs: their workspaces, logs and merged branches.

    A run with uncommitted work is left alone. The journal stays, so `history` and `verify` still
    work, and the run can be reopened.

    \b
    Examples:
      loopd clean --merged
      loopd clean --older-than 14d -y
    """
    home, failed = Home(), False
    before = None if older_than is None else options.ago(older_than, "--older-than")
    decisions = list(find_cleanable(home, merged=merged, before=before))
    views = []
    for decision in decisions:
        if yes and not decision.kept:
            try:
                decision = clean_run(Database(home), decision)
            except (LoopdError, OSError) as error:
                decision = CleanDecision(decision.row, kept=str(error))
                failed = True
        views.append(_view(decision, yes))
    if as_json:
        screen.print_json(views)
    else:
        click.echo(_format_views(views, yes))
    sys.exit(1 if failed else 0)


def _view(decision: CleanDecision, yes: bool) -> CleanView:
    row = decision.row
    return CleanView(
        id=row.id,
        name=row.name,
        status=row.status,
        bytes=decision.size,
        worktree=row.worktree if row.worktree in map(str, decision.paths) else None,
        branch=row.branch if decision.merged_tip and not decision.kept else None,
        kept=decision.kept,
        removed=yes and not decision.kept,
    )


def _format_views(views: list[CleanView], yes: bool) -> str:
    removable = [view for view in views if not view.kept]
    lines = []
    if removable:
        rows = [_table_row(view) for view in removable]
        lines.append(format_table(["ID", "NAME", "SIZE", "WHAT"], rows, max_widths={"NAME": 28}))
    for view in views:
        if view.kept:
            lines.append(screen.safe(f"{view.id} {view.name} is kept: {view.kept}"))
    size = file_size(sum(view.bytes for view in removable))
    total = f"{size} of {count(len(removable), 'run')}"
    if not removable:
        lines.append("There is nothing to remove.")
    elif yes:
        lines.append(f"Removed {total}.")
    else:
        lines.append(f"Nothing is removed yet. Add -y to free {total}.")
    return "\n".join(lines)


def _table_row(view: CleanView) -> TableRow:
    parts = ["workspace", "logs"] if view.worktree else ["logs"]
    if view.branch:
        parts.append(f"merged {view.branch}")
    cells = [view.id, view.name, file_size(view.bytes), ", ".join(parts)]
    return TableRow([screen.safe(cell) for cell in cells])
