"""`loopd status`."""

from pathlib import Path

import click

from loopd.cli import screen, summary
from loopd.runner import obstacles, views
from loopd.statemachine.places import is_url
from loopd.statemachine.states import STATUSES
from loopd.storage import listing
from loopd.storage.home import Home


@click.command()
@click.argument("run", required=False)
@click.option("--all", "everything", is_flag=True, help="Every run, not only the newest.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="How many; 20 by default.")
@click.option(
    "--status", "statuses", type=click.Choice(STATUSES), multiple=True, help="Only these."
)
@click.option("--repo", metavar="PATH|URL", help="Only the runs in this repository.")
@click.option("--batch", metavar="ID", help="Only the runs of this batch, and all of them.")
@screen.json_option
def status(
    run: str | None,
    everything: bool,
    limit: int | None,
    statuses: tuple[str, ...],
    repo: str | None,
    batch: str | None,
    as_json: bool,
) -> None:
    """Show one run, or list the newest in all repositories.

    RUN is an id, a name (its newest run) or the start of an id.

    \b
    Examples:
      loopd status
      loopd status --status blocked --repo .
      loopd status request-tracing --json
    """
    home = Home()
    if warning := obstacles.missing_daemon(home):
        screen.warn(warning)
    if run is not None:
        from loopd.runner import standing  # it needs git, which a list does without

        found = views.view(standing.looked_at(home, listing.find(home, run)))
        screen.print_json(found) if as_json else click.echo(summary.one(found))
        return
    rows = listing.newest(
        home,
        limit=None if everything else limit or (None if batch else 20),
        statuses=statuses,
        repo=_top(repo) if repo else None,
        batch=None if batch is None else listing.find_batch(home, batch)["id"],
    )
    runs = [views.view(row) for row in rows]
    if as_json:
        screen.print_json(runs)
    elif runs:
        click.echo(summary.many(runs))
    else:
        click.echo(
            "No run matches." if statuses or repo or batch else "No runs yet. Try `loopd demo`."
        )


def _top(place: str) -> str:
    if is_url(place) and not Path(place).exists():
        return place.rstrip("/")
    path = Path(place).expanduser().resolve()
    return str(next((top for top in (path, *path.parents) if (top / ".git").exists()), path))
