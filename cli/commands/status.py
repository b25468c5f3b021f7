"""`loopd status`."""

from collections.abc import Callable
from functools import partial

import click

from loopd.cli import completion
from loopd.cli.terminal import run_summary, screen
from loopd.common.errors import InputError
from loopd.queries import run_view, wait_reasons
from loopd.statemachine.states import STATUSES
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@click.option("--all", "everything", is_flag=True, help="Every run, not only the newest.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="How many; 20 by default.")
@click.option(
    "--status", "statuses", type=click.Choice(STATUSES), multiple=True, help="Only these."
)
@click.option("--repo", metavar="PATH|URL", help="Only the runs in this repository.")
@click.option(
    "--batch",
    metavar="ID",
    shell_complete=completion.batches,
    help="Only the runs of this batch, and all of them.",
)
@click.option(
    "-w", "--watch", is_flag=True, help="Keep it current; for a run or a batch, to its end."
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
    if watch and as_json:
        raise InputError("--watch has no JSON form. Call `loopd status --json` again and again.")
    find = partial(
        run_queries.newest,
        home,
        statuses=statuses,
        repo=run_view.repo_named(repo) if repo else None,
        batch=None if batch is None else run_queries.find_batch(home, batch).id,
    )
    most = None if everything else limit or (None if batch else 20)
    if watch:
        _watch(
            home,
            run,
            partial(find, limit=most),
            plain=not (statuses or repo or batch or limit),
            of_batch=bool(batch),
        )
        return
    if warning := wait_reasons.missing_daemon(home):
        screen.warn(warning)
    if run is not None:
        from loopd.queries import branch_status  # it needs git, which a list does without

        found = branch_status.detailed_view(home, run_queries.find(home, run))
        screen.print_json(found) if as_json else click.echo(run_summary.one(found))
        return
    rows = find(limit=most)
    runs = run_view.views(home, rows)
    if as_json:
        screen.print_json(runs)
    elif runs:
        click.echo(run_summary.many(runs))
    else:
        click.echo(
            "No run matches." if statuses or repo or batch else "No runs yet. Try `loopd demo`."
        )


def _watch(
    home: Home,
    run: str | None,
    find: Callable[[], list[RunRow]],
    *,
    plain: bool,
    of_batch: bool,
) -> None:
    """The plain list also has every unfinished run, however old."""
    from loopd.cli.terminal.watch import watch

    def rows() -> list[RunRow]:
        if run_id:
            return [run_queries.find(home, run_id)]
        found = {row.id: row for row in (*(run_queries.unfinished(home) if plain else ()), *find())}
        return sorted(found.values(), key=lambda row: row.created_at, reverse=True)

    run_id = None if run is None else run_queries.find(home, run).id
    watch(home, rows, to_the_end=bool(run_id) or of_batch)
