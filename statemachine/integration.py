"""An integration: the runs that it merges, and how far it has come with each."""

from loopd.statemachine.kinds import MemberStatus
from loopd.statemachine.records import MaskedText, Record


class Member(Record):
    """A run that an integration is to merge."""

    id: str
    name: str
    status: MemberStatus = "pending"
    reason: MaskedText | None = None
    """Why it is left out, or why it has no merge commit."""
    next: str | None = None
    """For one that is left out, the command that brings it up to date."""
    summary: MaskedText = ""
    head: str | None = None
    """Its commit that was merged, or that did not fit."""


class Integration(Record):
    members: tuple[Member, ...]
    """In the order in which they are merged."""
