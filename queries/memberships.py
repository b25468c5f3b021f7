"""Finds the integration that carries a run, for the report and the dashboard alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from loopd.queries import run_view
from loopd.queries.current_members import CurrentMember
from loopd.queries.run_view import MemberView
from loopd.statemachine import states
from loopd.statemachine.kinds import MemberStatus
from loopd.storage import run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


@dataclass(frozen=True)
class Membership:
    """The integration that a run belongs to, and what has become of the run there."""

    id: str
    name: str
    status: MemberStatus
    reason: str | None
    next: str | None

    @property
    def is_carried(self) -> bool:
        """Whether the integration lands the run, so that nobody should merge it by itself."""
        return self.status != "left_out"


def integrations_of(home: Home, rows: Sequence[RunRow]) -> list[RunRow]:
    """Return the integrations among the rows, and the newest one of each other row, newest first.

    A cancelled one does not count, since it lands nothing.
    """
    if not rows:
        return []
    reported = {row.id for row in rows}
    unplaced = set(reported)
    oldest = min(row.created_at for row in rows)
    found = []
    for row in reversed(run_queries.integrations(home, since=oldest)):
        if row.status != states.CANCELLED and (row.id in reported or unplaced & {*row.member_ids}):
            found.append(row)
            unplaced -= {*row.member_ids}
    return found


def of_runs(rows: Sequence[RunRow], integrations: Sequence[RunRow]) -> dict[str, Membership]:
    """Return each run's place in the first of these integrations that has it, by the run's id.

    One whose pull request was closed has given its members back.
    """
    places = {
        member.id: (row, member)
        for row in reversed(integrations)
        if row.pr_state != "closed"
        for member in run_view.members_of(row)
    }
    return {row.id: _place(row, *places[row.id]) for row in rows if row.id in places}


def _place(run: RunRow, integration: RunRow, member: MemberView) -> Membership:
    """Return the run's place in the integration, as far as that still holds."""
    place = Membership(integration.id, integration.name, member.status, member.reason, member.next)
    is_settled = member.status == "left_out" or integration.status == states.DONE
    if is_settled and CurrentMember(integration, member, run).has_changed:
        resume = f"loopd resume {integration.id}"
        place = replace(place, status="left_out", reason="it has changed since", next=resume)
    return place
