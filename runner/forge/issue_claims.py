"""Says which runs have had an issue, from the database and from loopd's comments on the issue."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

from loopd.runner.forge import posts
from loopd.runner.forge.trust import Trust
from loopd.statemachine import states
from loopd.storage.rows import RunRow
from loopd.workspace.forges.model import Comment

_HELD = "issue"
_WITHDRAWN = "issue-withdrawn"
_CANCELLED = "issue-cancelled@"


@dataclass(frozen=True)
class Claim:
    """A run's claim to its issue. Its key is in the marker of loopd's comment, for other homes."""

    run: str
    key: str

    @classmethod
    def of(cls, row: RunRow) -> Self:
        if row.state != states.CANCELLED:
            return cls(row.id, _HELD)
        # loopd itself cancels only a run that has not started.
        is_withdrawn = row.withdrawal and not row.phase
        return cls(row.id, _WITHDRAWN if is_withdrawn else _CANCELLED + row.updated_at)

    @property
    def is_held(self) -> bool:
        return self.key == _HELD

    @property
    def cancelled_at(self) -> str | None:
        """When the user cancelled the run."""
        return self.key.removeprefix(_CANCELLED) if self.key.startswith(_CANCELLED) else None


def in_comments(comments: Iterable[Comment], trust: Trust) -> Iterator[tuple[Claim, Comment]]:
    """Yield the claims that loopd has posted, oldest first. A stranger's imitation is none."""
    for comment in comments:
        marker = posts.marker_of(comment)
        if marker and marker[1].startswith(_HELD) and comment.author in trust:
            yield Claim(*marker), comment
