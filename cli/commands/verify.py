"""`loopd verify`."""

import sys
from dataclasses import asdict

import click

from loopd.cli import completion
from loopd.cli.terminal import screen
from loopd.queries.verify import Verification, all_ids, check_file, verify_run
from loopd.storage import damage, run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home


@click.command()
@click.argument("run", required=False, shell_complete=completion.runs)
@screen.json_option
def verify(run: str | None, as_json: bool) -> None:
    """Check that the stored history of a run, or of all runs, is complete and unchanged.

    It checks the hash chain, replays the journal against the stored state, and checks the files
    and commits that the journal names. Exits with 1 if it finds damage.

    \b
    Examples:
      loopd verify
      loopd verify k3v9x2qa --json
    """
    home = Home()
    is_used = home.shared or home.database.exists() or damage.had_database(home)
    database = Database(home) if is_used else None
    is_file_damaged = is_used and run is None and not home.shared and not check_file(home)
    ids = all_ids(database) if database else []
    if run is not None:
        ids = [run if run in ids else run_queries.find(home, run).id]
    reports = [verify_run(database, run_id) for run_id in ids] if database else []
    documents = [{"ok": not report.problems, **asdict(report)} for report in reports]
    if as_json:
        screen.print_json(documents if run is None else documents[0])
    else:
        nothing = "No run can be read." if is_file_damaged else "There are no runs to check."
        click.echo("\n".join(map(_format_report, reports)) or nothing)
    sys.exit(1 if is_file_damaged or any(report.problems for report in reports) else 0)


def _format_report(report: Verification) -> str:
    if report.problems:
        first = f"DAMAGED, first at entry {report.problems[0].seq}"
        lines = [f"{report.id}: {screen.styled(first, 'red', bold=True)}"]
    else:
        lines = [f"{report.id}: {screen.styled('ok', 'green')}, {report.entries:,} entries"]
    lines += [f"  entry {damage.seq}: {screen.safe(damage.problem)}" for damage in report.problems]
    lines += [f"  not here, so not checked: {screen.safe(path)}" for path in report.absent]
    return "\n".join(lines)
