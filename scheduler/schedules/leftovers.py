"""Finds what a schedule's earlier triggers have left for the next integration to merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loopd.queries import branch_status, run_view
from loopd.queries.run_view import MemberView
from loopd.scheduler.batches.integrations import PlannedMember
from loopd.statemachine import states
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


@dataclass(frozen=True)
class Leftovers:
    members: list[PlannedMember]
    replaced: list[str]
    """The unfinished integrations whose members these now are, and which are to be cancelled."""


class _Membership(NamedTuple):
    """A run's place in the newest integration that has it."""

    integration: RunRow
    member: MemberView

    @property
    def is_left_out(self) -> bool:
        return self.member.status == "left_out"

    @property
    def is_open(self) -> bool:
        """Whether a later integration may take the run over."""
        is_dropped = self.integration.status == states.CANCELLED
        return not is_dropped and (self.is_left_out or _is_replaceable(self.integration))

    @property
    def will_be_merged(self) -> bool:
        """Whether its integration is unfinished and still counts on it."""
        is_given_up = self.integration.status == states.BLOCKED and self.is_open
        return not (self.is_left_out or is_given_up or self.integration.status in states.ENDED)


def find(
    home: Home, schedule: str, carried: Sequence[str], new: Sequence[PlannedMember]
) -> Leftovers:
    """Return the earlier runs that join the new ones, so that each is in one live integration.

    An unfinished integration is replaced only if there is something else to merge. Otherwise it
    would be paid for again each night, with the same result.
    """
    earlier = run_queries.integrations(home, schedule=schedule)
    places = {
        member.id: _Membership(row, member)
        for row in earlier
        for member in run_view.members_of(row)
    }
    open_places = {id: place for id, place in places.items() if place.is_open}
    found = run_queries.by_id(home, {*carried, *open_places}).values()
    rows = sorted(
        (row for row in found if row.product == "branch" and _is_unmerged(home, row)),
        key=lambda row: row.created_at,
    )
    planned = {row.id: PlannedMember.of_row(home, row) for row in rows}
    going = _able_to_continue(home, carried)
    wanted = {id for id in going if id not in places or not places[id].will_be_merged}
    untried = {
        row.id: row
        for row in rows
        if row.id in open_places
        and _is_untried(row, open_places[row.id])
        and not planned.keys() & row.parents
    }
    wanted |= {
        id for id, row in untried.items() if row.updated_at > places[id].integration.created_at
    }
    more = [*new, *(member for id, member in planned.items() if id in wanted)]
    targets = {(member.repo, member.target) for member in more}
    # One that has not changed since is worth no integration of its own, but may join one.
    wanted |= {id for id in untried if (planned[id].repo, planned[id].target) in targets}
    _add_followers(wanted, [row for row in rows if row.id in open_places])
    replaced = [
        row.id
        for row in earlier
        if _is_replaceable(row) and (row.repo, PlannedMember.of_row(home, row).target) in targets
    ]
    wanted |= {id for id, place in open_places.items() if place.integration.id in replaced}
    return Leftovers([member for id, member in planned.items() if id in wanted], replaced)


def _able_to_continue(home: Home, carried: Sequence[str]) -> set[str]:
    """Return the runs that do not wait, directly or not, for a parent that needs a person."""
    waiting = [row for row in run_queries.by_id(home, carried).values() if not row.phase]
    parents = {id for row in waiting for id in row.parents}
    others = run_queries.by_id(home, parents.difference(carried)).values()
    stuck = {row.id for row in others if row.status not in (states.DONE, states.RUNNING)}
    _add_followers(stuck, waiting)
    return set(carried) - stuck


def _is_replaceable(integration: RunRow) -> bool:
    """One that the user has paused, is at work or was once delivered keeps its members."""
    is_idle = integration.status in (states.QUEUED, states.WAITING, states.BLOCKED)
    return is_idle and not (integration.owned or integration.description or integration.pr_url)


def _is_unmerged(home: Home, row: RunRow) -> bool:
    """Return False for a run that the user has cancelled, or has merged by hand."""
    if row.status != states.DONE:
        return row.status != states.CANCELLED
    standing = branch_status.detailed_view(home, row).standing
    return not (standing and standing.merged)


def _is_untried(row: RunRow, place: _Membership) -> bool:
    """Return whether a run was left out, and is done with a commit that has not failed to fit."""
    return place.is_left_out and row.status == states.DONE and place.member.head != row.head


def _add_followers(ids: set[str], rows: Sequence[RunRow]) -> None:
    """Add to the ids those of the rows that follow one of them, directly or not."""
    while True:
        followers = {row.id for row in rows if ids.intersection(row.parents)} - ids
        if not followers:
            return
        ids |= followers
