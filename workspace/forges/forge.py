"""The interface of a forge."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache, cached_property

from loopd.common.errors import LoopdError
from loopd.common.log import get_logger
from loopd.workspace.forges.model import (
    Account,
    Comment,
    ForgeCheck,
    HostedRepository,
    Issue,
    IssueChange,
    PullRequest,
)
from loopd.workspace.forges.remote_urls import Address
from loopd.workspace.git import Git
from loopd.workspace.remotes import RemoteUnavailable

_log = get_logger(__name__)

MAX_TITLE_LENGTH = 255


class ForgeError(LoopdError):
    """The forge has refused, or its program is missing."""


class ForgeUnavailable(ForgeError, RemoteUnavailable):
    """The forge has given no answer, has failed, or has limited the rate of requests."""

    def __init__(self, message: str, retry_at: str | None = None) -> None:
        super().__init__(message)
        self.retry_at = retry_at
        """When the forge takes requests again, if it has said so. It is ISO 8601 in UTC."""


class ForgeForbidden(ForgeError):
    """The token lacks a permission."""


class ForgeNotFound(ForgeError):
    """The forge has no such thing, or hides it."""


@cache  # a daemon asks again at each poll
def warn_of_unknown_rights(login: str, path: str) -> None:
    _log.warning(
        "the forge does not tell loopd's token whether %s can write to %s, so loopd takes them "
        "for a stranger. To trust that login, add it to `trusted`.",
        login,
        path,
    )


class Forge(ABC):
    _program: str
    knows_bots = True
    """Whether `Account.is_bot` is true of every bot."""

    def __init__(self, git: Git, remote: str, address: Address | None) -> None:
        """Create a client. With no address, `gh` or `glab` chooses the repository."""
        self._git, self._remote, self._address = git, remote, address

    def check(self) -> HostedRepository:
        """Return the target, or raise unless the program is installed, logged in and sees it."""
        return self.target

    @cached_property
    def source(self) -> HostedRepository:
        """The repository that branches are pushed to. Its URL may have an outdated name."""
        return self._get_repository(self._address.path if self._address else None)

    @cached_property
    def target(self) -> HostedRepository:
        """The repository that new pull requests open in."""
        source = self.source
        # With no address, the program has already chosen.
        if not source.parent or not self._address:
            return source
        chosen = self._chosen
        if not chosen:
            return source if source.targets_itself else source.parent
        try:
            return self._get_repository(chosen)
        except ForgeNotFound:
            raise ForgeError(
                f"pull requests from the fork {source.path} would open in {chosen}, which "
                f"{self._program} cannot see. Correct that remote, or {self.how_to_stay_in_fork}."
            ) from None

    @property
    def is_across_forks(self) -> bool:
        return self.target.id != self.source.id

    @property
    def is_target_chosen(self) -> bool:
        """Whether the user has named the target, as a default or as a remote."""
        return self._chosen is not None

    @property
    @abstractmethod
    def how_to_stay_in_fork(self) -> str: ...

    @cached_property
    @abstractmethod
    def _chosen(self) -> str | None:
        """The path of the repository that the user has named for a fork's pull requests."""

    def target_has(self, branch: str) -> bool:
        with suppress(ForgeNotFound):
            # GitHub also answers for the former name of a branch.
            return branch == self.target.default_branch or self._branch_name(branch) == branch
        return False

    def find(self, branch: str) -> list[PullRequest]:
        """Return the pull requests of the source's branch in any state, newest first.

        The target's come first. One that was opened when the target was another still counts.
        """
        places = {one.id: one for one in (self.target, self.source, self.source.parent) if one}
        return [pull for place in places.values() for pull in self._find(place, branch)]

    def create(self, branch: str, base: str, title: str, body: str) -> PullRequest:
        """Open a pull request, as a draft if possible, or return the one that is already open."""
        try:
            return self._create(branch, base, title, body)
        except ForgeError as error:
            if "already exists" in str(error):
                for pull in self.find(branch):
                    if (pull.state, pull.base) == ("open", base):
                        return pull
            raise

    @cached_property
    @abstractmethod
    def login(self) -> str | None:
        """The login that loopd posts under, if its token may ask for that."""

    @abstractmethod
    def can_write(self, account: Account) -> bool:
        """Return whether an account can write to the target, as far as the token may know."""

    @abstractmethod
    def issues(self, label: str) -> list[Issue]:
        """Return the target's open issues with this label, oldest first."""

    def issue(self, number: int) -> Issue:
        """Return an issue of the target, or raise ForgeNotFound, also for a pull request."""
        target = self.target
        with suppress(ForgeNotFound):
            issue = self._get_issue(number)
            if issue:
                return issue
        raise ForgeNotFound(f"{target.path} has no issue {number}. Check the number.")

    @abstractmethod
    def changes(self, issue: Issue) -> list[IssueChange]:
        """Return who has labelled and edited an issue, oldest first."""

    @abstractmethod
    def open_pulls(self) -> list[PullRequest]:
        """Return the target's open pull requests."""

    @abstractmethod
    def pull(self, reference: int | str) -> PullRequest:
        """Return the target's pull request with this number, or the one with this URL."""

    @abstractmethod
    def comments(self, subject: Issue | PullRequest) -> list[Comment]:
        """Return all comments and reviews, oldest first, without the forge's own notes."""

    @abstractmethod
    def post(self, subject: Issue | PullRequest, body: str, thread: str | None = None) -> str:
        """Add a comment, in a thread if one is given, and return its id."""

    @abstractmethod
    def edit(self, subject: Issue | PullRequest, comment: str, body: str) -> None:
        """Replace the text of a comment that is in no thread, or raise ForgeNotFound."""

    @abstractmethod
    def checks(self, pull: PullRequest, commit: str) -> list[ForgeCheck]:
        """Return the checks of the pull request's head, or of a commit of its base."""

    @abstractmethod
    def log(self, check: ForgeCheck) -> str:
        """Return the end of a check's log, or nothing if the forge does not have it."""

    @abstractmethod
    def mark_ready(self, pull: PullRequest) -> None:
        """Take a pull request out of draft."""

    @abstractmethod
    def retarget(self, pull: PullRequest, base: str) -> None:
        """Change the branch that a pull request is for."""

    @abstractmethod
    def describe(self, pull: PullRequest, body: str) -> None:
        """Replace the pull request's description."""

    @abstractmethod
    def close(self, pull: PullRequest) -> None: ...

    @abstractmethod
    def _get_repository(self, path: str | None) -> HostedRepository: ...

    @abstractmethod
    def _get_issue(self, number: int) -> Issue | None:
        """Return an issue of the target, or None if the number is something else's."""

    @abstractmethod
    def _branch_name(self, branch: str) -> str:
        """Return the name of a branch of the target, or raise ForgeNotFound."""

    @abstractmethod
    def _find(self, place: HostedRepository, branch: str) -> list[PullRequest]: ...

    @abstractmethod
    def _create(self, branch: str, base: str, title: str, body: str) -> PullRequest: ...
