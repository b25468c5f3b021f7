"""The events of merging into a run's branch. Each docstring's first line goes into the manual."""

from loopd.statemachine.event_parts import RunBase
from loopd.statemachine.events import Event, StepEnded
from loopd.statemachine.integration import Integration, Repair
from loopd.statemachine.masked_paths import MaskedPath
from loopd.statemachine.merges import Addition, Incoming
from loopd.statemachine.progress import Conflict
from loopd.statemachine.records import MaskedText
from loopd.statemachine.results import Gated, Work


class BranchFetched(Event):
    """The run's branch is at a new commit on the remote. What others have pushed is taken in."""

    type = "branch_fetched"
    commit: str
    is_to_be_merged: bool = False
    """Both sides have new commits. Otherwise the remote's are adopted like the user's own."""


class BranchMerged(StepEnded):
    """loopd has merged members, parents, a moved base or pushed commits, up to any conflict."""

    type = "branch_merged"
    work: Work
    merged: tuple[str, ...] = ()
    """The branches that this step has merged."""
    additions: tuple[Addition, ...] = ()
    """The evidence of what loopd alone has made: each has the tree from before any coder."""
    merging: Addition | None = None
    conflict: Conflict | None = None
    to_merge: tuple[Incoming, ...] = ()
    new_base: RunBase | None = None
    parents_are_merged: bool = False
    """The trunk has the work of the run's parents, and is its base from now on."""
    same_change: bool = False
    """The run's own diff is what it was, so its verdicts still stand."""
    integration: Integration | None = None
    left_out: tuple[str, ...] = ()
    """The members that the coder could not make fit."""
    allowed_by: dict[MaskedPath, str] = {}
    """The paths that people have allowed in the members."""
    warning: MaskedText | None = None


class CommitProbed(StepEnded):
    """Setup and the gates have run on an earlier commit of an integration whose tip is red."""

    type = "commit_probed"
    result: Gated


class CulpritFound(Event):
    """The bisection is over. A coder repairs the first member with which the branch is red."""

    type = "culprit_found"
    repair: Repair
    name: str = ""
    """That member's name."""


class AgentDenied(Event):
    """The batch's budget is spent, so an integration leaves out the members that need an agent."""

    type = "agent_denied"
    detail: MaskedText


MergeEvent = AgentDenied | BranchFetched | BranchMerged | CommitProbed | CulpritFound
