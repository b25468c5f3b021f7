"""The result of `history --commit`. The fields are the keys of its JSON, so none is removed."""

from dataclasses import dataclass
from typing import Literal

from loopd.statemachine.kinds import MemberStatus
from loopd.statemachine.states import RunStatus

# What links the commit to the run: its id, an equal patch, or only the trailer of its message.
MatchKind = Literal["id", "patch", "trailer"]


@dataclass(frozen=True)
class ReviewView:
    phase: str
    round: int
    reviewer: str
    tree: str
    verdict: Literal["APPROVED", "CHANGES_REQUESTED"]
    summary: str


@dataclass(frozen=True)
class ReceiptView:
    command: str
    exit_code: int
    seconds: float


@dataclass(frozen=True)
class GateView:
    phase: str
    tree: str
    passed: bool
    receipts: list[ReceiptView]


@dataclass(frozen=True)
class HumanEditView:
    by: str
    at: str
    head: str
    commits: list[str]


@dataclass(frozen=True)
class GuidanceView:
    by: str
    at: str
    message: str


@dataclass(frozen=True)
class WaiverView:
    by: str
    issue: str
    file: str | None
    line: int | None
    id: str | None


@dataclass(frozen=True)
class AllowedPathView:
    by: str
    path: str


@dataclass(frozen=True)
class TracedMemberView:
    id: str
    name: str
    status: MemberStatus
    head: str | None
    approved: bool
    """Whether the commit that was merged had the approval of all the member's reviewers."""


@dataclass(frozen=True)
class TracedMergeView:
    """The integration that has made a member's merge commit."""

    id: str
    name: str
    done: bool
    conflicts: list[str]
    """The paths whose conflicts a coder or a person has resolved in that commit."""


@dataclass(frozen=True)
class Provenance:
    """Which run made a commit, and who asked for, wrote, checked and changed it."""

    commit: str
    match: MatchKind
    run: str
    name: str
    status: RunStatus
    done: bool
    """Whether the run was ever done with this commit on its branch."""
    approved: bool
    head: str
    branch: str
    pr_url: str | None
    task: str
    asked_by: str
    asked_at: str
    schedule: str | None
    forked_from: str | None
    written_by: list[str]
    reviews: list[ReviewView]
    gates: list[GateView]
    unchecked: list[str]
    human_edits: list[HumanEditView]
    guidance: list[GuidanceView]
    waivers: list[WaiverView]
    allowed: list[AllowedPathView]
    damage: list[str]
    integration: TracedMergeView | None
    members: list[TracedMemberView]
    merged_by_loopd: bool
    """Whether the run is an integration in which no agent and no person has written anything."""
    adopted: bool
    """Whether the commit was there before the run, which has only checked it."""
