"""`loopd eval`."""

import sys
from dataclasses import dataclass
from itertools import count as count_from
from pathlib import Path
from typing import NoReturn

import click

from loopd.cli import options
from loopd.cli.terminal import eval_text, foreground_batch, questions, screen
from loopd.cli.terminal.signals import pause_on_signals
from loopd.common.errors import InputError, Interrupted, LoopdError
from loopd.common.text import count, dollars
from loopd.runner.base.observer import Observer
from loopd.runner.operations import naming
from loopd.scheduler.batches.model import MAX_TASKS
from loopd.scheduler.dispatcher import DEFAULT_JOBS
from loopd.scheduler.evaluation import results, runs, scoring, task_set
from loopd.scheduler.evaluation.records import EvalTask, Evaluation, Score
from loopd.scheduler.evaluation.request import EvalRequest
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

DEFAULT_LAST = 20


@dataclass(frozen=True)
class _Output:
    quiet: bool
    as_json: bool

    def say(self, text: str) -> None:
        if text:
            screen.echo(text, err=self.as_json)

    def progress(self, text: str) -> None:
        if not self.quiet:
            self.say(screen.safe(text))


@click.command()
@click.argument("reference", metavar="[ID]", required=False)
@click.option(
    "--last",
    type=click.IntRange(1, MAX_TASKS),
    metavar="N",
    help=f"Try the last N commits that changed code and tests. The default is {DEFAULT_LAST}.",
)
@click.option(
    "--config",
    "configs",
    type=Path,
    metavar="FILE",
    multiple=True,
    help="A configuration to compare. The first is the baseline. The default is loopd.toml.",
)
@click.option("--tasks", type=Path, metavar="FILE", help="Use the tasks in this file.")
@click.option("--save-tasks", type=Path, metavar="FILE", help="Write the tasks to this file.")
@click.option("--repo", default=".", metavar="PATH", help="The repository.")
@click.option("--jobs", type=options.JOBS, metavar="N", help="How many runs or checks at once.")
@click.option("--budget-usd", type=options.dollars, metavar="USD", help="Dollars for all the runs.")
@click.option("--dry-run", is_flag=True, help="List the tasks and count the runs; call no agent.")
@click.option("-y", "--yes", is_flag=True, help="Start the runs without asking.")
@options.no_wait
@options.quiet
@screen.json_option
def eval(
    reference: str | None,
    last: int | None,
    configs: tuple[Path, ...],
    tasks: Path | None,
    save_tasks: Path | None,
    repo: str,
    jobs: int | None,
    budget_usd: float | None,
    dry_run: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
) -> None:
    """Compare configurations on tasks from your own history.

    Each configuration makes recent commits again from their messages, and the real tests judge it.
    The row `bare` is the first one's coder alone. Exits with 0 once every run is scored, and
    otherwise with 3. The same command continues an unfinished evaluation, and so does its ID,
    which also shows a finished one again.

    \b
    Examples:
      loopd eval --last 30 --config loopd.toml --config two-reviewers.toml
      loopd eval --last 30 --dry-run --save-tasks tasks.toml
      loopd eval --tasks tasks.toml --config a.toml --config b.toml --budget-usd 50 -y
      loopd eval k3v9x2qa --budget-usd 80
    """
    if reference and (last or configs or tasks):
        raise InputError("an evaluation keeps its tasks and configs. Give only its ID, or no ID.")
    if last and tasks:
        raise InputError("--last and --tasks both choose the tasks. Give one of them.")
    if save_tasks:
        task_set.require_writable(save_tasks)
    home, output, observer = Home(), _Output(quiet, as_json), Observer()
    pause_on_signals([observer])
    if reference:
        evaluation = runs.find(home, reference)
    else:
        request = EvalRequest.check(home, repo, configs, tasks or last or DEFAULT_LAST, observer)
        if not dry_run:
            click.get_current_context().with_resource(runs.lock_command(home, request.digest))
        begun = runs.unfinished(home, request.digest)
        if not (begun or yes or dry_run or options.has_terminal()):
            raise InputError("there is no terminal to confirm the runs on. Add -y, or --dry-run.")
        evaluation = begun or _choose_tasks(request, jobs or DEFAULT_JOBS, output)
    if save_tasks:
        task_set.save(save_tasks, evaluation.tasks)
    if dry_run or not evaluation.runs:
        output.say(eval_text.task_list(evaluation.tasks, evaluation.configs))
    if dry_run:
        _end_dry_run(home, evaluation, output)

    database = Database(home)
    with foreground_batch.lock_batch(home, evaluation.id):
        if evaluation.runs:
            _continue(database, evaluation, jobs, budget_usd, output)
        else:
            _confirm(evaluation, budget_usd, observer, yes=yes)
            output.say(f"Evaluation {evaluation.id} is making a scratch repository for each run.")
            evaluation = runs.queue(database, evaluation, request, jobs or DEFAULT_JOBS, budget_usd)
        is_paused = bool(scoring.unscored(home, evaluation)) and foreground_batch.drive(
            database, evaluation.id, quiet=quiet, as_json=as_json, no_wait=no_wait
        )
        is_paused = is_paused or not _score(database, evaluation, output)
    _finish(home, evaluation, output, is_paused=is_paused)


def _choose_tasks(request: EvalRequest, jobs: int, output: _Output) -> Evaluation:
    for warning in request.warnings:
        screen.warn(warning)
    candidates, passed_over = request.candidates()
    if candidates:
        output.progress(f"Running the tests of {count(len(candidates), 'commit')}, twice each.")
    numbers = count_from(1)

    def show(task: EvalTask, unfit: str | None) -> None:
        position = f"{next(numbers)}/{len(candidates)}"
        output.progress(f"  {position} {task.commit[:7]} {task.name}: {unfit or 'it is a task'}")

    evaluation = request.screened(naming.new_id(), candidates, passed_over, jobs, show)
    output.say(eval_text.passed_over(evaluation.passed_over))
    if not evaluation.tasks:
        raise InputError(
            "no commit gives a task. Check that `test_paths` matches your tests, and that `setup` "
            "and `gate` work on older commits; or try more commits with --last N."
        )
    return evaluation


def _end_dry_run(home: Home, evaluation: Evaluation, output: _Output) -> NoReturn:
    begun = f" Evaluation {evaluation.id} has begun on these tasks." if evaluation.runs else ""
    output.say(f"A dry run: no agent is called.{begun}")
    if output.as_json:
        screen.print_json(results.of(home, evaluation))
    sys.exit(0)


def _confirm(
    evaluation: Evaluation, budget: float | None, observer: Observer, *, yes: bool
) -> None:
    limit = f"a budget of {dollars(budget)}" if budget else "no budget"
    question = f"Start {len(evaluation.tasks) * len(evaluation.configs)} runs, with {limit}?"
    if not (yes or questions.confirm(question, lambda: observer.request is not None)):
        raise Interrupted("no run was started.")


def _continue(
    database: Database,
    evaluation: Evaluation,
    jobs: int | None,
    budget: float | None,
    output: _Output,
) -> None:
    left = len(scoring.unscored(database.home, evaluation))
    if left:
        output.say(f"Evaluation {evaluation.id} goes on: {count(left, 'run')} not scored yet.")
        for error in runs.queue_again(database, evaluation, jobs, budget):
            screen.warn(str(error))


def _score(database: Database, evaluation: Evaluation, output: _Output) -> bool:
    """Score the runs that have a result. Return False if the user has stopped that."""
    unscored = scoring.unscored(database.home, evaluation)
    rows = [row for row in unscored if scoring.has_result(database, row)]
    if not rows:
        return True
    output.progress(f"Running the real tests on {count(len(rows), 'result')}.")
    observer, numbers = Observer(), count_from(1)
    pause_on_signals([observer])

    def show(row: RunRow, score: Score) -> None:
        outcome = eval_text.outcome(solved=score.solved, status=score.status, reason=score.reason)
        output.progress(f"  {next(numbers)}/{len(rows)} {row.id} {row.name}: {outcome}")

    errors: list[LoopdError] = scoring.score_all(database, evaluation, rows, observer, show)
    for error in errors:
        if not isinstance(error, Interrupted):
            screen.warn(str(error))
    return observer.request is None


def _finish(home: Home, evaluation: Evaluation, output: _Output, *, is_paused: bool) -> NoReturn:
    found = results.of(home, evaluation)
    if output.as_json:
        screen.print_json(found)
    output.say(f"\n{eval_text.results(found)}\n")
    if not scoring.unscored(home, evaluation):
        follow_ups = [
            ("again", f"loopd eval {evaluation.id}"),
            ("a result", "loopd diff RUN"),
            ("free disk", f"loopd cancel --batch {evaluation.id}; loopd clean"),
        ]
        output.say(screen.fields(follow_ups))
        sys.exit(0)
    is_spent = "--budget-usd" in run_queries.find_batch(home, evaluation.id).reached_limits()
    output.say(f"next: loopd eval {evaluation.id}{' --budget-usd TOTAL' if is_spent else ''}")
    sys.exit(4 if is_paused else 3)
