"""`loopd status`."""

from collections.abc import Callable
from functools import partial

import click

from loopd.cli import completion
from loopd.cli.terminal import screen
from loopd.common.errors import InputError
from loopd.queries import outages, run_view, wait_reasons
from loopd.statemachine.states import STATUSES
from loopd.storage import damage, reserve, run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

DEFAULT_LIMIT = 20


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("--all", "everything", is_flag=True, help="Every run, not only the newest.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="How many; 20 by default.")
@click.option(
    "--status", "statuses", type=click.Choice(STATUSES), multiple=True, help="Only these statuses."
)
@click.option("--repo", metavar="PATH|URL", help="Only the runs in this repository.")
@click.option(
    "--batch",
    metavar="ID",
    shell_complete=completion.batches,
    help="All runs of this batch, and no others.",
)
@click.option(
    "-w", "--watch", is_flag=True, help="Keep refreshing; for a run or batch, until it stops."
)
@screen.json_option
def status(
    run: str | None,
    everything: bool,
    limit: int | None,
    statuses: tuple[str, ...],
    repo: str | None,
    batch: str | None,
    watch: bool,
    as_json: bool,
) -> None:
    """Show one run, or list the newest in all repositories.

    RUN is an id, a name (its newest run) or the start of an id.

    \b
    Examples:
      loopd status
      loopd status --watch
      loopd status --status blocked --repo .
      loopd status request-tracing --json
    """
    home = Home()
    click.get_current_context().with_resource(reserve.opening_database(home))
    if watch and as_json:
        raise InputError("--watch has no JSON form. Call `loopd status --json` repeatedly.")
    find = partial(
        run_queries.newest,
        home,
        statuses=statuses,
        repo=run_view.repo_named(repo) if repo else None,
        batch=None if batch is None else run_queries.find_batch(home, batch).id,
    )
    max_runs: int | None = limit or DEFAULT_LIMIT
    if everything or (batch and not limit):
        max_runs = None
    if watch:
        _watch(
            home,
            run,
            partial(find, limit=max_runs),
            unfiltered=not (statuses or repo or batch or limit),
            of_batch=bool(batch),
        )
        return
    warning = wait_reasons.missing_daemon(home)
    if warning:
        screen.warn(warning)
    with damage.skipping(home):
        for outage in outages.ongoing(home):
            screen.warn(str(outage))
    if run is not None:
        from loopd.queries import branch_status  # slow to load, and a list does not need it

        view = branch_status.detailed_view(home, run_queries.find(home, run))
        if as_json:
            screen.print_json(view)
        else:
            from loopd.cli.terminal.run_summary import format_run

            click.echo(format_run(view))
        return
    rows = find(limit=max_runs)
    runs = run_view.views(home, rows)
    if as_json:
        screen.print_json(runs)
    elif runs:
        from loopd.cli.terminal.run_summary import format_runs  # JSON does not need it

        click.echo(format_runs(runs))
    elif damage.warning(home):
        click.echo("No run that can be read matches.")
    elif statuses or repo or batch:
        click.echo("No run matches.")
    else:
        click.echo("No runs yet. Try `loopd demo`.")


def _watch(
    home: Home,
    run: str | None,
    find: Callable[[], list[RunRow]],
    *,
    unfiltered: bool,
    of_batch: bool,
) -> None:
    """Watch one run or a list. An unfiltered list includes every unfinished run, however old."""
    from loopd.cli.terminal.watch import watch

    def rows() -> list[RunRow]:
        if run_id:
            return [run_queries.find(home, run_id)]
        unfinished = run_queries.unfinished(home) if unfiltered else []
        by_id = {row.id: row for row in (*unfinished, *find())}
        return sorted(by_id.values(), key=lambda row: row.created_at, reverse=True)

    run_id = None if run is None else run_queries.find(home, run).id
    watch(home, rows, until_stopped=bool(run_id) or of_batch)
