"""`loopd resume` and `loopd fork`."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from loopd.cli import completion, options
from loopd.cli.terminal import final_output, foreground_batch, foreground_run, screen
from loopd.cli.terminal.run_progress import RunProgress
from loopd.cli.terminal.signals import pause_on_signals
from loopd.common.errors import InputError, LoopdError
from loopd.config.loader import Flags
from loopd.runner.operations import batch_resume
from loopd.runner.operations.change_request import DraftComment
from loopd.runner.operations.fork import fork_run
from loopd.runner.operations.overrides import Overrides
from loopd.scheduler import detached, foreground
from loopd.statemachine.states import INTERRUPTED
from loopd.storage import run_queries
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

change_options = options.combined(
    click.option(
        "--message", metavar="TEXT", help="Guidance for the next agent and later reviewers."
    ),
    click.option(
        "--from", "from_phase", metavar="PHASE", help="Do this phase and those after it again."
    ),
    click.option(
        "--allow",
        metavar="PATH",
        multiple=True,
        help="Accept a protected, oversized or unsafe file.",
    ),
    click.option(
        "--waive", metavar="FINDING", multiple=True, help="Overrule a finding, such as F2."
    ),
    click.option(
        "--onto", metavar="BRANCH", help="Rebase the run's commits onto it, on a new branch."
    ),
    click.option("--update", is_flag=True, help="Merge the moved base into the run's own branch."),
    click.option(
        "--config",
        type=Path,
        metavar="FILE",
        help="Switch to this config, and read the prompts again.",
    ),
    options.overrides,
    options.max_scopes,
)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, shell_complete=completion.runs)
@click.option("--all", "everything", is_flag=True, help="Every interrupted run, at the same time.")
@click.option(
    "--batch",
    metavar="ID",
    shell_complete=completion.batches,
    help="A batch's unfinished runs, except blocked ones. --update and --onto add the done ones.",
)
@click.option("--blocked", is_flag=True, help="With --batch: also retry its blocked runs.")
@change_options
@click.option(
    "--comment",
    "comments",
    nargs=2,
    multiple=True,
    metavar="PLACE TEXT",
    help="Ask for a change at FILE, FILE:LINE or FILE:FIRST-LAST, or with . in the whole.",
)
@click.option("--now", is_flag=True, help="Do not wait for a limit to end, or for the `after` run.")
@options.detach
@options.queue
@options.interaction
def resume(
    runs: tuple[str, ...],
    everything: bool,
    batch: str | None,
    blocked: bool,
    comments: tuple[tuple[str, str], ...],
    now: bool,
    detach: bool,
    queue: bool,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **override_options: Any,
) -> None:
    """Continue runs that were killed, paused or blocked.

    loopd attaches to an agent that is still running, and collects the result of one that has
    finished. Limits are totals for the whole run. Every change is journaled.

    \b
    Examples:
      loopd resume k3v9x2qa
      loopd resume request-tracing --max-rounds 5
      loopd resume k3v9 --message "Keep the old flag working"
      loopd resume k3v9 --comment src/app.py:12-14 "Close the file on an error too"
      loopd resume k3v9 --update
      loopd resume k3v9 --onto main
      loopd resume k3v9 --engine reviewer=codex
      loopd resume --batch nightly --blocked
      loopd resume --all --detach
      loopd resume k3v9 --max-rounds 5 --queue
    """
    if blocked and batch is None:
        raise InputError("--blocked needs --batch. To retry one blocked run, give only its name.")
    if [everything, bool(runs), batch is not None].count(True) != 1:
        raise InputError("name the runs to resume, or give --all or --batch. See `loopd status`.")
    options.refuse_both(queue=queue, detach=detach)
    home = Home()
    overrides = replace(_overrides(yes, **override_options), comments=_drafts(comments, runs))
    if batch is not None:
        database = Database(home)
        batch = run_queries.find_batch(home, batch).id
        with nullcontext() if queue else foreground_batch.lock_batch(home, batch) as lock:
            ids, code = _queue_batch(database, batch, overrides, blocked=blocked, now=now)
            if queue:
                final_output.finish_queued(home, ids, as_json=as_json, single=False, code=code)
            if detach and lock:
                detached.run_batch(home, batch, lock, wait=not no_wait)
                final_output.finish_detached(home, ids, as_json=as_json, single=False, code=code)
            foreground_batch.run_batch(
                database, batch, quiet=quiet, as_json=as_json, no_wait=no_wait
            )
    rows = _interrupted(home) if everything else [run_queries.find(home, run) for run in runs]
    waves = batch_resume.parents_first(rows)
    ids = [id for wave in waves for id in wave]
    single = len(runs) == 1
    if not ids:
        screen.echo("No run is interrupted.", err=as_json)
        final_output.finish(home, [], as_json=as_json, single=False)

    if detach:
        errors = _detach(home, waves, overrides, wait=not no_wait, now=now)
        code = _report_errors(errors, single)
        final_output.finish_detached(home, ids, as_json=as_json, single=single, code=code)
    database = Database(home)
    if queue:
        code = _enqueue(database, ids, overrides, now=now, ignore_after=now, single=single)
        final_output.finish_queued(home, ids, as_json=as_json, single=single, code=code)
    err = as_json or (single and rows[0].product == "review")  # stdout is for the result
    progress_by_id = {
        id: RunProgress(quiet=quiet, err=err, label="" if len(ids) == 1 else f"{id} ") for id in ids
    }
    pause_on_signals(list(progress_by_id.values()))
    resume_run = partial(foreground.resume, database, changes=overrides, wait=not no_wait, now=now)
    errors = []
    for wave in waves if overrides.update else [ids]:
        jobs = [partial(resume_run, id, observer=progress_by_id[id]) for id in wave]
        if not any(progress.request for progress in progress_by_id.values()):
            errors += foreground.run_all(jobs)
    for progress in progress_by_id.values():
        progress.close()
    code = _report_errors(errors, single)
    final_output.finish(home, ids, as_json=as_json, single=single, code=code)


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.option("--at", "seq", type=int, required=True, metavar="SEQ", help="The last entry to keep.")
@click.option("-n", "--name", help="The new run's name.")
@click.option("-b", "--branch", metavar="NAME", help="The new run's branch.")
@change_options
@options.interaction
def fork(
    run: str,
    seq: int,
    name: str | None,
    branch: str | None,
    yes: bool,
    no_wait: bool,
    quiet: bool,
    as_json: bool,
    **override_options: Any,
) -> None:
    """Start a new run from a point in another's history.

    It has a branch and a workspace of its own, and repeats no step that had finished by then,
    except setup. The old run stays as it is.

    \b
    Examples:
      loopd fork k3v9x2qa --at 9 --model sonnet
      loopd fork k3v9x2qa --at 9 --message "Use a queue, not a lock"
    """
    home = Home()
    parent = run_queries.find(home, run).id
    draft = fork_run(
        Database(home), parent, seq, _overrides(yes, **override_options), name=name, branch=branch
    )
    if draft.event.interactive:
        options.require_terminal()
    foreground_run.launch(draft, quiet=quiet, as_json=as_json, no_wait=no_wait)


def _drafts(
    comments: tuple[tuple[str, str], ...], runs: tuple[str, ...]
) -> tuple[DraftComment, ...]:
    if comments and len(runs) != 1:
        raise InputError("--comment is about one run's change. Name only that run.")
    return tuple(DraftComment.at(place, text) for place, text in comments)


def _interrupted(home: Home) -> list[RunRow]:
    return [row for row in run_queries.newest(home, statuses=[INTERRUPTED]) if not row.elsewhere]


def _detach(
    home: Home, waves: list[list[str]], overrides: Overrides, *, wait: bool, now: bool
) -> list[LoopdError]:
    """Resume each run in a process of its own, and return the errors."""
    if overrides.update and len(waves) > 1:
        raise InputError(
            "these runs build on each other, and so are updated in turn. Use --queue in place of "
            "--detach, or resume them one by one."
        )
    resume_run = partial(detached.resume, home, changes=overrides, wait=wait, now=now)
    jobs = [partial(resume_run, id) for wave in waves for id in wave]
    return foreground.run_all(jobs, at_once=os.cpu_count())


def _queue_batch(
    database: Database, batch: str, overrides: Overrides, *, blocked: bool, now: bool
) -> tuple[list[str], int]:
    """Queue the batch's runs that can continue, and return them with the exit code."""
    runs, integrations = batch_resume.to_resume(database, batch, overrides, blocked=blocked)
    code = _enqueue(database, runs, overrides, now=now, ignore_after=False)
    # Guidance and a new base are meant for the tasks.
    plain = Overrides(config=overrides.config, flags=overrides.flags, warn=overrides.warn)
    later = _enqueue(database, integrations, plain, now=now, ignore_after=False)
    return [*runs, *integrations], code or later


def _enqueue(
    database: Database,
    ids: list[str],
    overrides: Overrides,
    *,
    now: bool,
    ignore_after: bool,
    single: bool = False,
) -> int:
    """Queue the runs, warn of batch limits that they now ignore, and return the exit code."""
    jobs = [
        partial(foreground.enqueue, database, id, overrides, now=now, ignore_after=ignore_after)
        for id in ids
    ]
    code = _report_errors(foreground.run_all(jobs, at_once=1), single)
    rows = [run_queries.find(database.home, id) for id in ids]
    for warning in foreground.lifted_limits(rows):
        screen.warn(warning)
    return code


def _report_errors(errors: list[LoopdError], single: bool) -> int:
    """Print the errors and return the exit code. The error of a single run is raised instead."""
    if errors and single:
        raise errors[0]
    for error in errors:
        screen.error(str(error))
    return min((error.exit_code for error in errors), default=0)


def _overrides(
    yes: bool,
    message: str | None,
    from_phase: str | None,
    allow: tuple[str, ...],
    waive: tuple[str, ...],
    onto: str | None,
    update: bool,
    config: Path | None,
    **flags: Any,
) -> Overrides:
    interactive = False if yes else None
    return Overrides(
        message=message,
        from_phase=from_phase,
        allow=allow,
        config=config,
        flags=Flags.parse(**flags),
        interactive=interactive,
        waive=waive,
        onto=onto,
        update=update,
        warn=cache(screen.warn),  # once, however many runs it is true of
    )
