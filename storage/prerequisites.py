"""Finds what a queued run may have to wait for: its parents, and an integration's members."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from loopd.statemachine import states
from loopd.storage.rows import Prerequisite, RunRow

# In `exempt_from`: the user has said not to wait for members, or for a parent's new commit.
NO_WAIT = "prerequisites"


def unknown(rows: Iterable[RunRow], known: Mapping[str, RunRow]) -> set[str]:
    """Return the prerequisites of these runs that are not among the known ones."""
    return {id for row in rows for id in _ids(row) if id not in known}


def needs_ancestors(rows: Iterable[RunRow], known: Mapping[str, RunRow]) -> bool:
    """Return whether it takes further runs to tell if these runs' prerequisites can continue.

    That matters only to an integration and to a run that has begun. Any other waits in any case.
    """
    asking = any(_ids(row) and (row.phase or row.members) for row in rows)
    return asking and bool(unknown((row for row in known.values() if not row.phase), known))


def attach(
    rows: list[RunRow], known: Mapping[str, RunRow], stalled: Mapping[str, int]
) -> list[RunRow]:
    """Return the rows with their prerequisites, which `known` has.

    `stalled` has the runs that no worker can start although their rows do not show it, each with
    the journal entry at which that was so.
    """
    continuing = _continuing(known, stalled)

    def describe(id: str) -> Prerequisite:
        row = known.get(id)
        if row is None:  # lost with a damaged part of the database
            return Prerequisite(id, "a lost run", states.CANCELLED, "", False, False)
        attended = row.status == states.RUNNING or row.has_foreground
        return Prerequisite(id, row.name, row.state, row.remedy, id in continuing, attended)

    return [
        replace(row, prerequisites=tuple(map(describe, _ids(row)))) if _ids(row) else row
        for row in rows
    ]


def _ids(row: RunRow) -> list[str]:
    """A run that has begun waits again only once it is queued again."""
    if NO_WAIT in (row.exempt_from or "").split(","):
        return []
    is_before_start = row.state == states.QUEUED or (
        not row.phase and row.state not in states.ENDED
    )
    return [*row.parents, *row.member_ids] if is_before_start else []


def _continuing(known: Mapping[str, RunRow], stalled: Mapping[str, int]) -> set[str]:
    """Return the runs that are at work, or will be without a person."""
    continuing = {id for id, row in known.items() if _can_continue(row, stalled)}
    done = {id for id, row in known.items() if row.state == states.DONE}
    children = defaultdict(list)
    for row in known.values():
        if not (row.phase or row.owned):
            for parent in row.parents:
                children[parent].append(row.id)
    stuck = list(children.keys() - continuing - done)
    while stuck:
        held_up = continuing.intersection(children[stuck.pop()])
        continuing -= held_up
        stuck += held_up
    return continuing


def _can_continue(row: RunRow, stalled: Mapping[str, int]) -> bool:
    """Return whether the run can go on without a person, once its parents are done."""
    if row.state in (*states.ENDED, states.BLOCKED, states.PAUSED):
        return False
    if row.owned:
        return True
    if stalled.get(row.id) == row.seq or not (row.managed or row.state == states.WAITING):
        return False
    has_step_to_collect = row.status == states.INTERRUPTED or row.step_alive
    return has_step_to_collect or set(row.batch_limits()) <= {"--at"}
