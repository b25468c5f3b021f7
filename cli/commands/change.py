"""`loopd diff` and `loopd path`."""

import sys
from pathlib import Path

import click

from loopd.cli import completion
from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.common.text import plain
from loopd.storage import run_queries
from loopd.storage.home import Home

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.option("--stat", is_flag=True, help="Show only the files, and how much each changed.")
@screen.json_option
def diff(run: str, stat: bool, as_json: bool) -> None:
    """Show a run's change against its base, with any unfinished work that it has kept.

    \b
    Examples:
      loopd diff k3v9x2qa
      loopd diff request-tracing --stat
    """
    from loopd.queries import history
    from loopd.storage.database import Database

    home = Home()
    row = run_queries.find(home, run)
    lines = history.diff(
        Database(home), row.id, git_option="--stat" if stat else "--binary", warn=screen.warn
    )
    if as_json:
        text = "".join(lines).encode(errors="replace").decode()
        screen.print_json({"id": row.id, "base": row.base, "head": row.head, "diff": text})
    elif sys.stdout.isatty():
        for line in lines:
            click.echo(screen.styled(plain(line), _COLOURS.get(line[0])), nl=False)
    else:  # byte for byte, so that `git apply` can read it
        sys.stdout.buffer.writelines(line.encode(errors="surrogateescape") for line in lines)


@click.command()
@click.argument("run", shell_complete=completion.runs)
@screen.json_option
def path(run: str, as_json: bool) -> None:
    """Print the path of a run's workspace.

    \b
    Example:
      cd "$(loopd path k3v9x2qa)"
    """
    row = run_queries.find(Home(), run)
    if not row.has_branch:
        raise InputError(f"run {row.id} only makes a {row.product}, so it has no workspace.")
    if row.elsewhere:
        screen.warn(f"that path is on the host {row.host}.")
    elif not Path(row.worktree).is_dir():
        screen.warn(f"the workspace does not exist now. The work is in the commit {row.head}.")
    if as_json:
        screen.print_json({"id": row.id, "worktree": row.worktree, "host": row.host or None})
    else:
        click.echo(row.worktree)
