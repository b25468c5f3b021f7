"""`loopd stats`."""

from collections import defaultdict
from collections.abc import Callable

import click

from loopd.cli import completion, options
from loopd.cli.terminal import formatting, screen
from loopd.cli.terminal.tables import TableRow, format_table
from loopd.common.cost import Cost
from loopd.common.text import count
from loopd.queries import run_view
from loopd.queries.stats import StatsLine, first_coders, gather
from loopd.queries.stats.merges import MergeStats
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home

_LEGEND = """FIRST: the share approved in the first round. ROUNDS: the mean to approval.
FOUND: blocking findings. FIXED: those that the coder then fixed."""


@click.command()
@click.option("--since", metavar="TIME", help="Only runs updated within this time, such as 30d.")
@click.option("--repo", metavar="PATH|URL", help="Only the runs in this repository.")
@click.option(
    "--batch", metavar="ID", help="Only the steps of this batch.", shell_complete=completion.batches
)
@click.option("--merges", "only_merges", is_flag=True, help="Only the share merged and its cost.")
@screen.json_option
def stats(
    since: str | None, repo: str | None, batch: str | None, only_merges: bool, as_json: bool
) -> None:
    """Show what each engine, model and effort has cost in each phase, and what it has achieved.

    \b
    Examples:
      loopd stats
      loopd stats --since 30d --repo . --json
      loopd stats --merges --json
    """
    home = Home()
    lines, merges = gather(
        Database(home),
        since=None if since is None else options.ago(since, "--since"),
        repo=None if repo is None else run_view.repo_named(repo),
        batch=None if batch is None else run_queries.find_batch(home, batch).id,
    )
    if as_json:
        screen.print_json(merges if only_merges else lines)
    elif only_merges:
        click.echo(_merge_summary(merges, lines) or "No run has a pull request.")
    elif lines:
        tables = (_phase_table(lines), _reviewer_table(lines), _stop_table(lines))
        parts = (*tables, _footnotes(lines), _merge_summary(merges, lines))
        click.echo("\n\n".join(filter(None, parts)))
    elif since or repo or batch:
        click.echo("No step has ended yet in those runs.")
    else:
        click.echo("No step has ended yet.")


def _phase_table(lines: list[StatsLine]) -> str:
    def cells(line: StatsLine) -> list[str]:
        return [
            f"{line.runs:,}",
            formatting.share(line.first_round_share),
            formatting.compact(line.rounds_to_approval),
            formatting.span(line.seconds),
            formatting.compact(line.tokens),
            str(line.cost),
        ]

    titles = ["ENGINE, PHASE", "RUNS", "FIRST", "ROUNDS", "TIME", "TOKENS", "COST"]
    return _grouped_table(titles, lines, cells)


def _reviewer_table(lines: list[StatsLine]) -> str:
    def cells(line: StatsLine) -> list[str]:
        return [
            f"{line.verdicts:,}",
            str(line.verdict_cost),
            f"{line.findings.total:,}",
            f"{line.findings.fixed:,}",
            str(line.fix_cost),
        ]

    titles = ["REVIEWER", "VERDICTS", "COST EACH", "FOUND", "FIXED", "COST OF A FIX"]
    return _grouped_table(titles, [line for line in lines if line.verdicts], cells)


def _stop_table(lines: list[StatsLine]) -> str:
    def cells(line: StatsLine) -> list[str]:
        reasons = line.stops_and_escalations.items()
        return [screen.safe(", ".join(f"{reason} {times:,}" for reason, times in reasons))]

    stopped = [line for line in lines if line.stops_and_escalations]
    return _grouped_table(["STOPPED IN", "WHY"], stopped, cells)


def _merge_summary(merges: MergeStats, lines: list[StatsLine]) -> str:
    if not merges.delivered:
        return ""
    share = f"{formatting.merged_share(merges)}; {merges.open:,} open, {merges.closed:,} closed"
    text = [f"Changes merged: {share}."]
    if merges.merged:
        cost = merges.cost or "unknown"
        text.append(f"Cost of a merged change: {cost}. It includes the work that is not merged.")
    if merges.undelivered:
        text.append(
            f"Blocked or cancelled with no pull request: {count(merges.undelivered, 'run')}."
        )
    if merges.cost.is_partial:
        text.append(f"+: {merges.cost.note}.")
    return "\n\n".join(filter(None, ["\n".join(text), _coder_table(lines)]))


def _coder_table(lines: list[StatsLine]) -> str:
    def cells(line: StatsLine) -> list[str]:
        return [formatting.merged_share(line.merges), str(line.merges.cost)]

    coders = first_coders(lines)
    titles = ["CODER", "MERGED", "COST OF A MERGED CHANGE"]
    return _grouped_table(titles, coders, cells) if len(coders) > 1 else ""


def _grouped_table(
    titles: list[str], lines: list[StatsLine], cells: Callable[[StatsLine], list[str]]
) -> str:
    """Return a table with each engine as a heading, since a model's name can fill half a line."""
    if not lines:
        return ""
    groups = defaultdict(list)
    for line in lines:
        engine = screen.styled(screen.safe(line.engine_and_model), "cyan")
        row = TableRow([f"  {screen.safe(line.phase)}", *cells(line)], heading=engine)
        groups[engine].append(row)
    return format_table(titles, [row for rows in groups.values() for row in rows])


def _footnotes(lines: list[StatsLine]) -> str:
    notes = [_LEGEND]
    partial = Cost.sum(line.cost for line in lines if line.cost.is_partial)
    if partial:
        notes.append(f"+: {partial.note}.")
    return screen.styled("\n".join(notes), dim=True)
