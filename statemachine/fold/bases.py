"""The fold's part for a run's base: the one that it starts with, and each later one."""

from loopd.statemachine import events
from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.fold import resolutions
from loopd.statemachine.merges import Incoming
from loopd.statemachine.run import Run
from loopd.statemachine.states import ADDRESS, PLAN_REVIEW


def first(run: Run, new_base: RunBase, parents: tuple[Incoming, ...]) -> Run:
    """Return a queued run with the base that it gets when it starts."""
    active_plan = run.progress.active_plan
    progress = run.progress.replace(
        head=new_base.base,
        tree=new_base.base_tree,
        settled=new_base.base,
        to_merge=parents,
        active_plan=active_plan
        and active_plan.replace(base=new_base.base, base_tree=new_base.base_tree),
    )
    return run.replace(
        created=run.created.replace(**dict(new_base)), progress=progress, needs_base=False
    )


def rebased(run: Run, event: events.BranchMoved) -> Run:
    """Apply a rebase. No evidence carries over, and the workspace and setup are made anew."""
    run = moved(run, event.new_base)
    progress, old = run.progress, run.created.branch
    progress = progress.replace(
        unfinished_phase=progress.unfinished_phase or (ADDRESS if event.conflict else None),
        conflict=event.conflict,
        rebase_onto=None,
        wants_update=False,
        additions=(),
        settled=progress.head,
        gates={},
        judged={phase: tree for phase, tree in progress.judged.items() if phase == PLAN_REVIEW},
    )
    return run.replace(
        created=run.created.replace(branch=event.branch),
        progress=resolutions.begun(progress, event.new_base.base_branch),
        former_branches=run.former_branches if old == event.branch else (*run.former_branches, old),
        queue_entry=run.queue_entry and run.queue_entry.with_parents([]),
        checked_out=False,
        prepared=False,
        delivered=False,
        may_be_pushed=False,
        conversation=None,
    )


def moved(run: Run, new_base: RunBase | None) -> Run:
    """Return the run with a base that its branch has taken in."""
    if new_base is None:
        return run
    active_plan = run.progress.active_plan
    return run.replace(
        created=run.created.replace(**dict(new_base)),
        progress=run.progress.replace(
            active_plan=active_plan
            and active_plan.replace(base=new_base.base, base_tree=new_base.base_tree),
            baselines={},
        ),
        base_has_moved=True,
    )
