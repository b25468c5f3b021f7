"""Forks a run at an entry of its journal."""

from loopd.common.errors import InputError
from loopd.config import repos
from loopd.runner.base.context import Context
from loopd.runner.driver import handoff
from loopd.runner.operations import naming, overrides
from loopd.runner.operations.drafts import RunDraft
from loopd.runner.operations.overrides import Overrides
from loopd.statemachine import states
from loopd.statemachine.event_parts import Origin, QueueEntry
from loopd.statemachine.fold import apply_event
from loopd.statemachine.run import Run
from loopd.storage import chain, run_queries
from loopd.storage.database import Database


def fork_run(
    database: Database,
    run_id: str,
    seq: int,
    changes: Overrides,
    *,
    name: str | None,
    branch: str | None,
) -> RunDraft:
    """Return the draft of a run that starts from the old run's state after the entry `seq`."""
    with database.reading() as connection:
        rows = chain.read_rows(connection, run_id)
    if not 1 <= seq <= len(rows):
        raise InputError(
            f"run {run_id} has the entries 1 to {len(rows)}. `loopd history {run_id}` shows them."
        )
    *_, (_, parent) = chain.replay(rows[:seq])
    handoff.require_reachable(database.home, parent, "Fork it there.")
    repos.with_commits(database.home, parent)
    context = Context(database.home, parent)
    context.repository.require_present()
    for commit in filter(None, (parent.progress.head, parent.progress.draft)):
        if not context.repository.git.commit_of(commit):
            raise InputError(f"the commit {commit} is not in {parent.created.repo} any more.")
    # The changes go into the fork's first event, so that no crash can leave it without them.
    resumed, new_inputs = overrides.resume_event(context, changes)
    inputs = new_inputs or context.inputs
    overridden = apply_event(parent, resumed)
    event = parent.created.replace(
        **naming.identity(
            database.home,
            context.repository,
            name or f"{parent.created.name[:90]}-fork",
            branch,
            parent.pipeline.product,
            inputs.config.branch_prefix,
        ),
        pipeline=overridden.pipeline,
        interactive=overridden.interactive,
        inherited=overridden.progress,
        queue_entry=_queue_entry_of_fork(database, parent),
        config_file=overridden.config_file,
        origin=Origin(run=run_id, seq=seq, hash=parent.hash, changed=resumed.changed),
    )
    return RunDraft(database.home, event, inputs, fixed_branch=bool(branch))


def _queue_entry_of_fork(database: Database, parent: Run) -> QueueEntry | None:
    """Return a queue entry if the parent had no base yet, so that the fork gets one as it would."""
    if not (parent.queue_entry and parent.needs_base):
        return None
    for after in parent.queue_entry.parents:
        if run_queries.find(database.home, after).state != states.DONE:
            raise InputError(
                f"at that entry the run still waits for run {after}. Finish that first."
            )
    return QueueEntry().with_parents(parent.queue_entry.parents)
