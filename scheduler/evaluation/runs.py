"""Queues an evaluation's runs as one batch, and queues them again when it goes on."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from loopd.common.errors import InputError, Interrupted, LoopdError, OwnedError
from loopd.runner.base.observer import Observer
from loopd.runner.operations import naming
from loopd.runner.operations.drafts import RunDraft
from loopd.runner.operations.overrides import Overrides
from loopd.scheduler import foreground
from loopd.scheduler.evaluation import records, scoring
from loopd.scheduler.evaluation.configs import Lineup
from loopd.scheduler.evaluation.records import EvalTask, Evaluation
from loopd.scheduler.evaluation.request import EvalRequest
from loopd.statemachine import states
from loopd.statemachine.event_parts import QueueEntry
from loopd.storage import batches, locks, run_queries
from loopd.storage.batches import Batch
from loopd.storage.database import Database
from loopd.storage.home import Home
from loopd.storage.journal import user
from loopd.workspace import files
from loopd.workspace.checkout import local_files, scratch
from loopd.workspace.checkout.source import Source


def queue(
    database: Database,
    evaluation: Evaluation,
    request: EvalRequest,
    jobs: int,
    budget_usd: float | None,
) -> Evaluation:
    """Give each run a scratch repository, and queue them all in one transaction.

    They are queued task by task, so that a budget leaves whole tasks undone, not configurations.
    """
    home, lineup, tests = database.home, request.lineup, request.tests
    ids = tuple(tuple(naming.new_id() for _ in lineup.drafts) for _ in evaluation.tasks)
    evaluation = evaluation.replace(runs=ids)
    records.save(home, evaluation)  # first, so that what a crash leaves can be found
    scoring.save_checks(home, evaluation.id, tests.checks)
    drafts = []
    for task, run_ids in zip(evaluation.tasks, ids, strict=True):
        _stop_if_asked(tests.observer)
        roots = [home.scratch_repository(id) for id in run_ids]
        tree = _make_repositories(tests.source, lineup, task, roots)
        for (config, model), id in zip(lineup.drafts.items(), run_ids, strict=True):
            drafts.append(_draft(model, task, tree, config, id, evaluation.id, tests.originals))
    files.sync_filesystem(home.root)
    _stop_if_asked(tests.observer)
    batch = Batch(
        evaluation.id,
        name="eval",
        path=str(records.folder(home, evaluation.id)),
        jobs=evaluation.jobs(jobs),
        budget_usd=budget_usd,
        host=home.host,
    )
    with database.writing() as connection:
        batches.add(connection, batch)
        queued = [draft.enqueue(connection, user()).id for draft in drafts]
        batches.add_runs(connection, evaluation.id, queued)
    return evaluation


def find(home: Home, reference: str) -> Evaluation:
    """Return the evaluation with this id, or with an id that starts like this."""
    found = [each for each in records.every(home) if each.id.startswith(reference)]
    queued = [each for each in found if _is_queued(home, each)]
    if len(queued) != 1:
        known = ", ".join(each.id for each in records.every(home) if _is_queued(home, each))
        hint = f"These exist: {known}." if known else "Start one with `loopd eval --last N`."
        raise InputError(f"there is no evaluation {reference!r}. {hint}")
    return queued[0]


def lock_command(home: Home, command: str) -> BinaryIO:
    """Keep the same command from starting a second evaluation, and so from paying twice."""
    home.create()
    lock = locks.acquire(home.lock(f"eval-{command[:16]}"))
    if lock is None:
        raise OwnedError("the same `loopd eval` is at work in another process. Wait for that one.")
    return lock


def unfinished(home: Home, command: str) -> Evaluation | None:
    """Return the evaluation that the same command has begun and not finished, if there is one."""
    for evaluation in records.every(home):
        if evaluation.command != command:
            continue
        if not _is_queued(home, evaluation):
            _discard(home, evaluation)
        elif scoring.unscored(home, evaluation):
            return evaluation
    return None


def queue_again(
    database: Database, evaluation: Evaluation, jobs: int | None, budget_usd: float | None
) -> list[LoopdError]:
    """Set any new limits, and queue the runs that stopped with no result. Return the errors."""
    if not Path(evaluation.repo).is_dir():
        raise InputError(
            f"the real tests are in {evaluation.repo}, which is gone. Move it back, or put a "
            f"symbolic link there. To give up, use `loopd cancel --batch {evaluation.id}`, and "
            f"delete {records.folder(database.home, evaluation.id)}."
        )
    batches.set_limits(database, evaluation.id, jobs and evaluation.jobs(jobs), budget_usd)
    enqueue = partial(foreground.enqueue, database, now=False, ignore_after=False)
    stopped = [
        partial(enqueue, row.id, Overrides())
        for row in scoring.unscored(database.home, evaluation)
        if row.state in (states.PAUSED, states.BLOCKED) and not scoring.has_result(database, row)
    ]
    return foreground.run_all(stopped, at_once=1)


def _stop_if_asked(observer: Observer) -> None:
    if observer.request:
        raise Interrupted("no run was started.")


def _make_repositories(source: Source, lineup: Lineup, task: EvalTask, roots: list[Path]) -> str:
    """Make a repository for each run, so that none sees another's work. Return their tree."""
    first = scratch.make(source, roots[0], task.parent)
    patterns = [each for draft in lineup.drafts.values() for each in draft.inputs.config.copy_]
    copied = [*local_files.to_copy(source.root, patterns), *local_files.for_engines(source.root)]
    scratch.copy_local_files(source, first, copied)
    for root in roots[1:]:
        scratch.duplicate(first.root, root)
    return first.git.tree_of(task.parent)


def _draft(
    model: RunDraft,
    task: EvalTask,
    tree: str,
    config: str,
    id: str,
    batch: str,
    originals: tuple[str, ...],
) -> RunDraft:
    """Return a configuration's run for a task."""
    home = model.home
    root = home.scratch_repository(id)
    event = model.event.replace(
        id=id,
        name=f"{naming.slug(Path(config).name.replace('.toml', ''), 30)}--{task.name}",
        repo=str(root),
        git_dir=str(root / ".git"),
        worktree=str(home.workspace(id)),
        branch=f"loopd/{task.name}",
        base=task.parent,
        base_tree=tree,
        base_branch=scratch.BRANCH,
        queue_entry=QueueEntry(batch=batch),
        stands_in_for=originals,
    )
    return RunDraft(home, event, replace(model.inputs, task=task.text))


def _is_queued(home: Home, evaluation: Evaluation) -> bool:
    return bool(run_queries.by_id(home, evaluation.run_ids[:1]))


def _discard(home: Home, evaluation: Evaluation) -> None:
    """Remove what a crash has left of an evaluation whose runs never began."""
    lock = home.foreground_lock(evaluation.id)
    has_begun = any((home.run(id) / "steps").exists() for id in evaluation.run_ids)
    if not (has_begun or locks.is_held(lock)):
        for id in evaluation.run_ids:
            files.remove(home.scratch_repository(id))
        files.remove(records.folder(home, evaluation.id))
