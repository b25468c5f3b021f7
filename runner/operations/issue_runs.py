"""Drafts the run for an issue, unless the issue must not get one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from loopd.common.errors import InputError
from loopd.common.text import listing
from loopd.config import loader, repos
from loopd.queries import run_view
from loopd.runner.forge import issue_claims, issue_forge, issue_task
from loopd.runner.forge.issue_claims import Claim
from loopd.runner.forge.trust import Trust
from loopd.runner.operations import create
from loopd.runner.operations.drafts import RunDraft, RunRequest
from loopd.statemachine import states
from loopd.statemachine.forge_parts import IssueLink
from loopd.storage import forge_queries
from loopd.storage.home import Home
from loopd.storage.rows import RunRow
from loopd.workspace.forges import PullRequest, references
from loopd.workspace.forges.forge import ForgeError, ForgeNotFound, ForgeUnavailable
from loopd.workspace.forges.model import Comment, Issue, IssueChange
from loopd.workspace.forges.references import IssueAddress


class IssueSkipped(InputError):
    """The issue gets no run now."""

    def __init__(self, issue: Issue, reason: str, advice: str = "") -> None:
        super().__init__(f"issue #{issue.number} is skipped: {reason}. {advice}".strip())
        self.reason = reason


class Tracker:
    """The issues of the repository that a request names. Each run gets that request's options."""

    def __init__(self, home: Home, request: RunRequest) -> None:
        self._home, self._request = home, request
        repository = repos.find(home, request.repo, allow_stale=not request.online)
        values = loader.from_files(repository.root, request.config, request.flags.preset)
        config = loader.validate(loader.for_url(values) if repository.url else values, "the config")
        self.forge = issue_forge.connect(repository.git, config)
        self._trust = Trust(self.forge, config.trusted)

    def find(self, reference: str) -> Issue:
        """Return the issue that the user has named as N, as #N or by its URL."""
        address = IssueAddress.of(reference.strip())
        typed = re.fullmatch(r"#?([0-9]{1,9})", reference.strip())
        number = int(typed[1]) if typed else address and address.number
        if not number:
            raise InputError(f"--issue takes an issue's number or its URL, not {reference!r}.")
        path = self.forge.target.path
        elsewhere = InputError(
            f"{reference} is not an issue of {path}. Give the repository that has it with --repo."
        )
        if address and address.path.lower() != path.lower():
            raise elsewhere
        try:
            issue = self.forge.issue(number)
        except ForgeNotFound:
            raise InputError(
                f"{path} has no issue #{number}. If that is a pull request, use --pr {number}."
            ) from None
        if address and not address.is_same(IssueAddress.of(issue.url)):
            raise elsewhere
        return issue

    def draft(self, issue: Issue, label: str | None = None) -> RunDraft:
        """Return the issue's run, or raise `IssueSkipped`. With no label, the user has named it."""
        rows = forge_queries.of_issue(self._home, issue.url)
        self._require_free(issue, rows)
        comments = self.forge.comments(issue)
        claims = [*map(Claim.of, rows), *self._claims_of_other_homes(issue, rows, comments)]
        changes = self.forge.changes(issue)
        by_stranger = issue_task.is_by_stranger(issue, changes, self._trust)
        if label:
            _require_new_label(issue, claims, changes, label)
        if label and by_stranger:
            objection = issue_task.why_not_approved(changes, label, self._trust)
            if objection:
                raise IssueSkipped(issue, objection)
        task = issue_task.task_of(issue, comments, self._trust, by_stranger=by_stranger)
        ids = tuple(comment.id for comment in comments)
        link = IssueLink(url=issue.url, number=issue.number, label=label, comments=ids)
        draft = create.draft_run(self._home, replace(self._request, task=task, issue=link))
        strangers = {each.author.login for each in comments if each.author not in self._trust}
        if any(strangers):
            logins = listing(sorted(filter(None, strangers)))
            note = f"issue #{issue.number}: comments by {logins} are left out, as not trusted."
            draft = replace(draft, notes=(*draft.notes, note))
        if by_stranger and draft.inputs.config.sandbox.kind == "none":
            warning = (
                f"a stranger has written issue #{issue.number}, and the agents that follow it run "
                "without a sandbox. Set `kind` under [sandbox] in loopd.toml."
            )
            return replace(draft, warnings=(*draft.warnings, warning))
        return draft

    def _require_free(self, issue: Issue, rows: Sequence[RunRow]) -> None:
        for row in reversed(rows):
            if row.state == states.DONE and row.pr_url and not self._is_open(row.pr_url):
                again = f'loopd resume {row.id} --onto {row.base_branch} --message "..."'
                reason = f"run {row.id} has it, and its pull request is no longer open"
                raise IssueSkipped(issue, f"{reason}. For a new one: {again}")
            if row.state != states.CANCELLED:
                raise IssueSkipped(issue, f"run {row.id} has it", _how_to_continue(row))
        if not issue.is_open:
            raise IssueSkipped(issue, "it is closed", "Reopen it first.")
        address = IssueAddress.of(issue.url)
        for pull in self._open_pulls:
            if address and _closes(pull, address):
                reason = f"it has the open pull request {pull.url}"
                raise IssueSkipped(issue, reason, f"To work on that: loopd run --pr {pull.number}")

    def _claims_of_other_homes(
        self, issue: Issue, rows: Sequence[RunRow], comments: Sequence[Comment]
    ) -> list[Claim]:
        """Return the claims of cancelled runs elsewhere, and raise if another one has the issue."""
        known = {row.id for row in rows}
        found = issue_claims.in_comments(comments, self._trust)
        others = {claim: comment for claim, comment in found if claim.run not in known}
        for claim, comment in others.items():
            if claim.is_held:
                advice = f"Resume or cancel it there, or else delete its comment: {comment.url}"
                raise IssueSkipped(issue, f"run {claim.run} on another machine has it", advice)
        return list(others)

    def _is_open(self, pull_url: str) -> bool:
        return any(pull.url == pull_url for pull in self._open_pulls)

    @cached_property
    def _open_pulls(self) -> list[PullRequest]:
        return self.forge.open_pulls()


def draft_named(home: Home, request: RunRequest, reference: str) -> RunDraft:
    """Return the run for `--issue`."""
    with refusals_as_input_errors():
        tracker = Tracker(home, request)
        return tracker.draft(tracker.find(reference))


@contextmanager
def refusals_as_input_errors() -> Iterator[None]:
    """Treat a forge's refusal, such as of a login, as the user's to fix. An outage stays one."""
    try:
        yield
    except ForgeUnavailable:
        raise
    except ForgeError as error:
        raise InputError(str(error)) from None


def _how_to_continue(row: RunRow) -> str:
    if row.state == states.DONE:
        return f'That run is done. To ask for more: loopd resume {row.id} --message "..."'
    command = run_view.view(row).next or f"loopd status {row.id}"
    return f"That run is {row.status}. Next: {command}"


def _require_new_label(
    issue: Issue, claims: Sequence[Claim], changes: Sequence[IssueChange], label: str
) -> None:
    """Raise if the user has cancelled a run for the issue since it was last labelled."""
    labelling = issue_task.last_labelling(changes, label)
    for claim in claims:
        if claim.cancelled_at and not (labelling and _is_later(labelling.at, claim.cancelled_at)):
            raise IssueSkipped(issue, f"run {claim.run} was cancelled. To retry, label it again")


def _is_later(time: str, other: str) -> bool:
    try:
        return datetime.fromisoformat(time) > datetime.fromisoformat(other)
    except (ValueError, TypeError):  # someone has edited the marker of loopd's comment
        return False


def _closes(pull: PullRequest, issue: IssueAddress) -> bool:
    if str(issue.number) not in f"{pull.title} {pull.body}":  # saves parsing nearly all of them
        return False
    text = f"{pull.title}\n\n{pull.body}"
    found = references.closing_references(text, on_gitlab=issue.is_on_gitlab)
    return any(references.refers_to(reference, issue) for reference in found)
