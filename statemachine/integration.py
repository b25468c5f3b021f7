"""An integration: the runs that it merges, and how far it has come with each."""

from typing import Any, Self

from loopd.statemachine.kinds import MemberStatus
from loopd.statemachine.merges import Addition
from loopd.statemachine.records import MaskedText, Record
from loopd.statemachine.results import Gated


class Member(Record):
    """A run that an integration is to merge."""

    id: str
    name: str
    status: MemberStatus = "pending"
    reason: MaskedText | None = None
    """Why it is left out or repaired, or what else the user should know of its merge."""
    next: str | None = None
    """For one that is left out, the command that brings it up to date."""
    summary: MaskedText = ""
    head: str | None = None
    """Its commit that was merged, or that did not fit."""


class Repair(Record):
    """What a coder is to make green, before anything more is merged."""

    tree: str
    member: str | None = None
    """The first member with which the branch is red. With None, no member is to blame."""
    rewind_to: str | None = None
    """The commit at which the branch is to end for now, as long as it has later ones."""
    base_is_red: bool = False


class Integration(Record):
    members: tuple[Member, ...]
    """In the order in which they are merged."""
    is_current: bool = False
    """The base and the members were looked at since the last resume."""
    discarded: tuple[Addition, ...] = ()
    """Resolutions and repairs that are off the branch. They are used again where they apply."""
    repair: Repair | None = None
    question: MaskedText | None = None
    """What the coder has asked."""
    denial: MaskedText | None = None
    """Why no agent may work for the members that now need one."""

    green: tuple[str, ...] = ()
    red: dict[str, Gated] = {}
    confirmed: tuple[str, ...] = ()
    """The trees that have passed in a fresh checkout, have failed, and have failed twice."""

    def member(self, id: str) -> Member:
        return next(member for member in self.members if member.id == id)

    def with_status(self, *statuses: MemberStatus) -> list[Member]:
        return [member for member in self.members if member.status in statuses]

    def with_member(self, id: str, **changes: Any) -> Self:
        """Return the integration with some fields of one member changed."""
        members = (each.replace(**changes) if each.id == id else each for each in self.members)
        return self.replace(members=tuple(members))

    def with_repaired(self, id: str) -> Self:
        reason = "the checks failed with it, until that was repaired"
        return self.with_member(id, status="repaired", reason=reason)
