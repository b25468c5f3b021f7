"""`loopd sync`."""

import click

from loopd.cli import completion
from loopd.cli.terminal import final_output, screen
from loopd.cli.terminal.batch_progress import EventLog
from loopd.common.errors import InputError
from loopd.runner.operations import issue_sync
from loopd.scheduler.forges import sync as forge_sync
from loopd.scheduler.forges.sync import ForgePass
from loopd.scheduler.notifications import delivery
from loopd.storage import forge_queries, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...", shell_complete=completion.runs)
@screen.json_option
def sync(runs: tuple[str, ...], as_json: bool) -> None:
    """Read the forge once, record what it says, and queue what `follow` allows.

    With no run named, it reads every open pull request of loopd's, and the issue of every
    unfinished run. The daemon does this by itself. Exits with 1 if a forge could not be read.

    \b
    Examples:
      loopd sync
      loopd sync k3v9x2qa
      loopd sync && loopd serve --until-idle
    """
    home = Home()
    if runs:
        named = {row.id: row for row in (_named(home, reference) for reference in runs)}
        pulls = [row for row in named.values() if row.pr_url]
        issues = [row for row in named.values() if row.issue_url]
    else:
        pulls = forge_sync.for_this_host(home, forge_queries.with_open_pull(home))
        issues = issue_sync.watched(home)
    groups = forge_sync.groups(pulls, issues)
    problems: list[str] = []
    if groups:
        database, log = Database(home), EventLog(err=as_json)
        for group in groups:
            this = ForgePass(database, group, log)
            this.run()
            problems += [*this.problems, *([str(this.outage)] if this.outage else [])]
        delivery.deliver(database, screen.warn)
    else:
        screen.echo("No run has an open pull request, or an issue to look at.", err=as_json)
    for problem in dict.fromkeys(problems):
        screen.error(problem)
    ids = list(dict.fromkeys(row.id for group in groups for row in group.rows))
    final_output.finish_queued(home, ids, as_json=as_json, single=False, code=1 if problems else 0)


def _named(home: Home, reference: str) -> RunRow:
    row = run_queries.find(home, reference)
    if not (row.pr_url or row.issue_url):
        raise InputError(
            f"run {row.id} has no pull request and no issue. To open one for it, set `publish` to "
            f"your forge, and run `loopd resume {row.id} --config loopd.toml`."
        )
    if row.elsewhere and not row.portable:
        raise InputError(f"run {row.id} has its repository on {row.host}. Run this there.")
    return row
