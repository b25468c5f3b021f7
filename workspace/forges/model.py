"""What a forge has, in the same terms for all forges. Times are ISO 8601 in UTC, and so sort."""

from dataclasses import dataclass, field
from typing import Literal

from loopd.statemachine.kinds import CheckState, PullState

ReviewVerdict = Literal["approved", "changes_requested", "dismissed"]


@dataclass(frozen=True)
class HostedRepository:
    id: int
    path: str
    default_branch: str | None
    parent: "HostedRepository | None"
    """The repository that it is a fork of."""
    targets_itself: bool = False
    """A fork's own settings on the forge say that its pull requests stay in it."""


@dataclass(frozen=True)
class Account:
    login: str
    is_bot: bool = False
    id: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Issue:
    number: int
    url: str
    title: str
    body: str
    is_open: bool
    labels: tuple[str, ...]
    author: Account
    updated_at: str
    api_path: str = field(default="", compare=False)

    def has_label(self, name: str) -> bool:
        """Return whether it has the label, in any case of letters."""
        return name.lower() in map(str.lower, self.labels)


@dataclass(frozen=True)
class IssueChange:
    """Someone has added a label to an issue, or has edited its title or its body."""

    by: Account
    at: str
    label: str | None = None
    """None for an edit."""


@dataclass(frozen=True)
class PullRequest:
    number: int
    url: str
    state: PullState
    head: str
    base: str
    body: str
    api_path: str = field(default="", compare=False)
    title: str = ""
    """Without the prefix that marks a draft."""
    author: Account = Account("")
    branch: str = ""
    is_from_fork: bool = False
    fork_url: str | None = None
    """Where git finds that fork, unless it is deleted. Only `Forge.pull` always has it."""
    is_draft: bool = False
    has_conflict: bool | None = None
    """None if the forge does not know yet, or does not say so in a list."""
    updated_at: str = field(default="", compare=False)


@dataclass(frozen=True)
class Comment:
    """A comment on the whole or on a line, or a submitted review with its own text."""

    id: str
    """Unique among all kinds of comment on one issue or pull request."""
    author: Account
    body: str
    url: str
    created_at: str
    path: str | None = None
    line: int | None = None
    code: str = ""
    """The part of the diff that ends at the line, if the forge has it."""
    thread: str | None = None
    """The same for all comments of one thread."""
    is_resolved: bool = False
    verdict: ReviewVerdict | None = None
    """For a review. It may have no body."""


@dataclass(frozen=True)
class ForgeCheck:
    """The latest result of one check, status or job on a commit. A skipped one has passed."""

    name: str
    state: CheckState
    id: str
    """A check that is run again gets a new one."""
    description: str = ""
    url: str = ""
    log_path: str = ""
    """Where the forge's API has its log, if anywhere."""
