"""What a run keeps of its issue, its pull request and what people have said there."""

from loopd.statemachine.kinds import ChecksState, DiffSide, PullState, ReviewState
from loopd.statemachine.records import MaskedText, Record


class IssueLink(Record):
    """The issue that a run's task comes from."""

    url: str
    number: int
    label: MaskedText | None = None
    """The label for which it was taken. None if the user has named the issue."""
    comments: tuple[str, ...] = ()
    """The ids of the comments that it had then."""


class Adoption(Record):
    """An existing branch that a run works on. The run has a local branch of its own for it."""

    branch: str
    head: str
    pr_url: str | None = None
    remote_tip: str | None = None
    """The commit that the branch had on the remote, if it was there."""
    description: MaskedText | None = None
    """What its author says of it. None if that is the run's task, and so nothing is to be added."""
    pull_ref: str | None = None
    """The pull request's ref in its own repository, if the branch is not on the run's remote."""
    fork: str | None = None
    """With `pull_ref`, the path of the repository that has the branch, unless that is deleted."""
    upstream: str | None = None
    """The path of the pull request's repository, if the run's remote is a fork of that."""
    trusted_base: str | None = None
    """For a stranger's code, the commit that the config and the prompts come from."""


class ReviewComment(Record):
    """A comment that the coder is to deal with."""

    id: str
    author: MaskedText
    body: MaskedText
    url: str = ""
    path: MaskedText | None = None
    line: int | None = None
    """The last line that it is on."""
    code: MaskedText = ""
    thread: str | None = None
    earlier: MaskedText = ""
    """What trusted people and loopd have said before in its thread."""
    is_local: bool = False
    """The user has given it to loopd directly, so no forge has it. Only then is the rest set."""
    start_line: int | None = None
    """The first line, if it is on several."""
    base: str = ""
    commit: str = ""
    """The two ends of the diff that it was written on."""
    side: DiffSide = "new"
    """Whether its lines are those of `base` or of `commit`."""


class FailedCheck(Record):
    name: MaskedText
    description: MaskedText = ""
    log: MaskedText = ""
    """The end of its log."""


class Feedback(Record):
    """What the coder gets in one round, from outside the run."""

    comments: tuple[ReviewComment, ...] = ()
    checks: tuple[FailedCheck, ...] = ()
    answer: MaskedText | None = None
    """What the coder has written about it. None until it has."""
    head: str = ""
    """For the user's own request for changes, the run's newest commit at that time."""


class FollowUp(Record):
    """The reasons to reopen a run whose pull request is open."""

    feedback: Feedback | None = None
    pushed: str | None = None
    """The commit that someone else has pushed."""
    update: bool = False
    is_from_a_person: bool = False
    """A person, and not only a bot, has commented. That starts the count of follow-ups anew."""
    keys: tuple[str, ...] = ()
    """Identify what it acts on, so that nothing is acted on twice."""


class PullStatus(Record):
    """What the forge has last said of the pull request."""

    state: PullState = "open"
    checks: ChecksState | None = None
    review: ReviewState | None = None
    note: MaskedText = ""
    """What loopd has seen and leaves to a person, such as a check that is also red on the base."""
