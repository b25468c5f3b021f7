"""`loopd stats`."""

from collections import defaultdict
from collections.abc import Callable

import click

from loopd.cli import completion, options
from loopd.cli.terminal import formatting, screen
from loopd.common.text import count
from loopd.queries import run_view
from loopd.queries.stats import StatsLine, gather
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home

_KEY = """FIRST: the share approved in the first round. ROUNDS: the mean to approval.
FOUND: blocking findings. FIXED: those that the coder then fixed."""


@click.command()
@click.option("--since", metavar="TIME", help="Only runs that have moved since, such as 30d.")
@click.option("--repo", metavar="PATH|URL", help="Only the runs in this repository.")
@click.option(
    "--batch", metavar="ID", help="Only the runs of this batch.", shell_complete=completion.batches
)
@screen.json_option
def stats(since: str | None, repo: str | None, batch: str | None, as_json: bool) -> None:
    """Show what each engine and model has cost in each phase, and what it has achieved.

    \b
    Examples:
      loopd stats
      loopd stats --since 30d --repo . --json
    """
    home = Home()
    lines = gather(
        Database(home),
        since=None if since is None else options.ago(since, "--since"),
        repo=None if repo is None else run_view.repo_named(repo),
        batch=None if batch is None else run_queries.find_batch(home, batch).id,
    )
    if as_json:
        screen.print_json(lines)
    elif lines:
        parts = (_by_phase(lines), _reviewers(lines), _stops(lines), _footnotes(lines))
        click.echo("\n\n".join("\n".join(part) for part in parts if part))
    else:
        click.echo("No step has ended yet" + " in those runs" * bool(since or repo or batch) + ".")


def _by_phase(lines: list[StatsLine]) -> list[str]:
    return _table(
        ["ENGINE, PHASE", "RUNS", "FIRST", "ROUNDS", "TIME", "TOKENS", "COST"],
        lines,
        lambda line: [
            f"{line['runs']:,}",
            formatting.share(line["first_round_share"]),
            formatting.compact(line["rounds_to_approval"]),
            formatting.span(line["seconds"]),
            formatting.compact(line["tokens"]),
            _cost(line, "cost_usd"),
        ],
    )


def _reviewers(lines: list[StatsLine]) -> list[str]:
    return _table(
        ["REVIEWER", "VERDICTS", "COST EACH", "FOUND", "FIXED", "COST OF A FIX"],
        [line for line in lines if line["verdicts"]],
        lambda line: [
            f"{line['verdicts']:,}",
            _cost(line, "cost_per_verdict"),
            f"{sum(line['findings'].values()):,}",
            f"{line['findings']['fixed']:,}",
            _cost(line, "cost_per_fixed_finding"),
        ],
    )


def _stops(lines: list[StatsLine]) -> list[str]:
    return _table(
        ["STOPPED IN", "WHY"],
        [line for line in lines if line["stops"]],
        lambda line: [", ".join(f"{reason} {n:,}" for reason, n in line["stops"].items())],
    )


def _table(
    titles: list[str], lines: list[StatsLine], cells: Callable[[StatsLine], list[str]]
) -> list[str]:
    """Each engine has a line to itself, since a model's name can take half the screen."""
    rows = [[f"  {screen.safe(line['phase'])}", *cells(line)] for line in lines]
    header, *shown = screen.table(titles, rows)
    groups = defaultdict(list)
    for line, text in zip(lines, shown, strict=True):
        groups[screen.styled(screen.safe(formatting.engine_and_model(line)), "cyan")].append(text)
    return [header, *(text for who, own in groups.items() for text in (who, *own))] if lines else []


def _footnotes(lines: list[StatsLine]) -> list[str]:
    unpriced = sum(line["unpriced_calls"] for line in lines if line["cost_usd"] is not None)
    notes = [_KEY, *[f"+: without {count(unpriced, 'call')} of unknown cost."] * bool(unpriced)]
    return [screen.styled(note, dim=True) for note in notes]


def _cost(line: StatsLine, key: str) -> str:
    return formatting.money(line[key]) + "+" * bool(
        line[key] is not None and line["unpriced_calls"]
    )
