"""What is merged into a run's branch, and what agents have written for that."""

from typing import Literal

from loopd.statemachine.masked_paths import MaskedPath
from loopd.statemachine.records import Record


class Incoming(Record):
    """A commit that is to be merged into the run's branch."""

    kind: Literal["member", "parent", "base", "pushed"]
    """`parent` is for the start of a run. Later, a parent's new commits are a moved `base`."""
    branch: str
    commit: str
    run: str | None = None
    """The run that has made it."""
    replaces_base: bool = False
    """It has the work of the run's base in other commits, as after a squash merge."""


class Resolution(Record):
    """Conflicts that no merge commit records: those of a rebase, or of a coder's draft."""

    branch: str
    """The other side."""
    paths: tuple[MaskedPath, ...]
    marked: str
    """The commit with the conflict marks."""
    tree: str = ""
    """The tree once they are resolved."""


class Addition(Record):
    """A merge on the branch, or on an integration's branch also a repair or an edit by hand."""

    merged: Incoming | None = None
    member: str | None = None
    """The member that it merges or repairs."""
    parent: str
    """The branch's commit before it."""
    commit: str
    tree: str
    automatic: str
    """The tree as loopd alone has made it, with any conflict marks."""
    conflicts: tuple[MaskedPath, ...] = ()
    approved: bool = False
    permanent: bool = False
    """Neither it nor any earlier one is taken off the branch, as when it is pushed."""

    @property
    def source(self) -> str | None:
        return self.merged.commit if self.merged else None

    @property
    def is_for_no_member(self) -> bool:
        """Whether it is a change on top of the merges, which loopd could not make again."""
        return not (self.merged or self.member)

    @property
    def is_written(self) -> bool:
        """Whether an agent or a person has had a hand in it."""
        return bool(self.conflicts) or self.tree != self.automatic
