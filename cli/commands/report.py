"""`loopd report`."""

import click

from loopd.cli import completion, options
from loopd.cli.terminal import screen
from loopd.cli.terminal.report import as_html, as_markdown, as_text
from loopd.common.errors import InputError
from loopd.scheduler.report import gather
from loopd.storage import reserve, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home

_FORMATTERS = {"text": as_text, "md": as_markdown, "html": as_html}


@click.command()
@click.option("--since", metavar="TIME", help="How far back, such as 12h or 7d; 24h by default.")
@click.option(
    "--batch", metavar="ID", shell_complete=completion.batches, help="One batch, by its id or name."
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice([*_FORMATTERS, "json"]),
    default="text",
    help="The default is text.",
)
@screen.json_option
def report(since: str | None, batch: str | None, output_format: str, as_json: bool) -> None:
    """Report what needs you, what is done, what never started, and what it cost.

    \b
    Examples:
      loopd report
      loopd report --batch nightly --format html > night.html
    """
    home = Home()
    click.get_current_context().with_resource(reserve.opening_database(home))
    if batch is None:
        result = gather(Database(home), since=options.ago(since or "24h", "--since"))
    elif since is None:
        result = gather(Database(home), batch=run_queries.find_batch(home, batch).id)
    else:
        raise InputError("give --since or --batch, not both.")
    if as_json or output_format == "json":
        screen.print_json(result)
    else:
        click.echo(_FORMATTERS[output_format](result))
