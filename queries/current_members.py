"""Relates an integration to its members as they are now, from either side."""

from dataclasses import dataclass

from loopd.queries import run_view
from loopd.queries.run_view import MemberView
from loopd.statemachine import states
from loopd.storage import integration_queries, run_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow


@dataclass(frozen=True)
class CurrentMember:
    integration: RunRow
    member: MemberView
    """What the integration has journaled of the run."""
    run: RunRow

    @property
    def is_included(self) -> bool:
        return self.member.is_included

    @property
    def has_changed(self) -> bool:
        """Whether the run is done at a commit that the integration has not tried."""
        if self.run.state != states.DONE or self.member.status == "pending":
            return False
        if self.member.head:
            return self.run.head != self.member.head
        return self.run.updated_at > self.integration.updated_at

    @property
    def is_given_back(self) -> bool:
        """Whether the integration will land nothing, since its pull request was closed."""
        return self.integration.pr_state == "closed"

    @property
    def is_carried(self) -> bool:
        """Whether merging the integration lands the run as it is now."""
        return self.is_included and not (self.has_changed or self.is_given_back)

    @property
    def is_reopened(self) -> bool:
        """Whether the integration has the run's earlier work, and the run is not done again yet."""
        return self.is_included and self.run.state not in states.ENDED


def of_integration(home: Home, integration: RunRow) -> list[CurrentMember]:
    rows = run_queries.by_id(home, integration.member_ids)
    members = run_view.members_of(integration)
    return [CurrentMember(integration, each, rows[each.id]) for each in members if each.id in rows]


def of_member(home: Home, run: RunRow) -> list[CurrentMember]:
    """Return the run in each of its integrations that is not cancelled, newest first."""
    found = integration_queries.with_member(home, run.id) if run.product == "branch" else []
    return [
        CurrentMember(integration, member, run)
        for integration in sorted(found, key=lambda row: row.created_at, reverse=True)
        for member in run_view.members_of(integration)
        if member.id == run.id and integration.state != states.CANCELLED
    ]
