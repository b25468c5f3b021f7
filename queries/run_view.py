"""A run as the commands show it. It imports little, because `status` loads it."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loopd.common.cost import Cost
from loopd.common.digest import file_digest
from loopd.common.urls import is_url
from loopd.queries import edits, merge_command, wait_reasons
from loopd.queries.wait_reasons import Explanation
from loopd.statemachine import states
from loopd.statemachine.kinds import (
    NO_SUCH_FILE,
    ChecksState,
    FindingStatus,
    IssueState,
    MemberStatus,
    Product,
    PullState,
    ReviewState,
    StopReason,
)
from loopd.statemachine.states import RunStatus
from loopd.storage.home import Home
from loopd.storage.rows import RunRow

_EXIT_CODES: dict[RunStatus, int] = {"done": 0, "interrupted": 1, "blocked": 3, "running": 5}


@dataclass(frozen=True)
class FindingView:
    """A reviewer's finding, and what has become of it."""

    id: str
    status: FindingStatus
    phase: str
    file: str | None
    line: int | None
    issue: str
    no_such_file: bool = False

    @property
    def mark(self) -> str:
        return f" {NO_SUCH_FILE}" if self.no_such_file else ""


@dataclass(frozen=True)
class MemberView:
    """A member of an integration."""

    id: str
    name: str
    status: MemberStatus
    reason: str | None
    next: str | None
    summary: str
    head: str | None

    @property
    def is_included(self) -> bool:
        """Whether the integration's branch has its work."""
        return self.status in ("merged", "repaired")


@dataclass(frozen=True)
class BranchStatus:
    """How a run's branch relates to the branch that it is meant for."""

    trunk: str
    merged: bool
    behind: int
    conflicts: list[str] | None
    """None if this version of git cannot find them."""


@dataclass(frozen=True)
class PullView:
    """What the forge has last said of a pull request. None: it has not been asked yet."""

    state: PullState
    checks: ChecksState | None
    review: ReviewState | None


@dataclass(frozen=True)
class EscalationView:
    """What a run would have blocked with, and the engines that have taken over."""

    reason: StopReason
    detail: str
    engines: list[str]


@dataclass(frozen=True)
class CitationView:
    file: str
    """A path in the base commit, a linked file, or `task`."""
    line: int | None
    quote: str


@dataclass(frozen=True)
class SettledQuestionView:
    """A coder's question that the consultant has answered, and no person."""

    question: str
    consultant: str
    answer: str
    citations: list[CitationView]


@dataclass(frozen=True)
class RunView:
    """The fields are the keys of a run in JSON, so none is ever renamed or removed."""

    id: str
    name: str
    status: RunStatus
    phase: str | None
    round: int
    reason: StopReason | None
    detail: str | None
    next: str | None
    unchecked: list[str]
    repo: str
    worktree: str | None
    branch: str | None
    base: str
    head: str
    batch: str | None
    tokens: int | None
    cost_usd: float | None
    pr_url: str | None
    wake_at: str | None
    created_at: str
    updated_at: str
    step_alive: bool
    owner: str | None
    pr_description: str | None
    product: Product
    scope: int | None
    scopes: int | None
    scope_title: str | None
    plan: str | None
    review: str | None
    findings: list[FindingView]
    priority: int
    after: str | None
    edited: bool
    standing: BranchStatus | None
    cleaned: bool
    bound: bool
    """Whether the run is pinned to its host."""
    host: str | None
    refused_hosts: list[str]
    after_all: list[str]
    members: list[MemberView]
    merge_command: str | None
    """For a done integration, the command that merges it into its base branch."""
    issue_url: str | None
    issue_state: IssueState | None
    """What the forge said of the issue when it was last read."""
    pr: PullView | None
    pr_note: str | None
    """What loopd has seen on the pull request, and leaves to a person."""
    pr_needs_you: bool
    docs_skipped: bool | None
    """Whether the reviewers have saved a done run its `docs` step. None in a list of runs."""
    escalation: EscalationView | None
    """None in a list of runs, as `settled_questions` is."""
    tests_proven: bool | None
    """Whether the gate is red on the base plus only the change's test files, if that is known."""
    settled_questions: list[SettledQuestionView] | None
    pending_messages: int
    """The messages from `loopd tell` with which no agent has finished a step."""
    attached: str | None
    """Who works in its workspace through `loopd attach`."""
    unpriced_calls: int
    """The agents' calls that `cost_usd` leaves out, since their cost is unknown."""

    @property
    def cost(self) -> Cost:
        return Cost(self.cost_usd, self.unpriced_calls)

    @property
    def is_merged(self) -> bool:
        """Whether git or the forge says so. git does not know of it before a fetch."""
        in_git = bool(self.standing and self.standing.merged)
        return in_git or bool(self.pr and self.pr.state == "merged")

    @property
    def open_pull_url(self) -> str | None:
        """The pull request through which the work is to be merged, if there is one."""
        return self.pr_url if self.pr and self.pr.state == "open" else None

    @property
    def open_findings(self) -> list[FindingView]:
        return [finding for finding in self.findings if finding.status == "open"]

    @property
    def exit_code(self) -> int:
        if self.product == "review" and self.status == states.DONE and self.open_findings:
            return 3
        return _EXIT_CODES.get(self.status, 4)


def views(home: Home, rows: Sequence[RunRow]) -> list[RunView]:
    """Return the views for a list. `branch_status.detailed_view` finds out more about one run."""
    edited = edits.with_new_commits(home, rows)
    return [view(row, edited=row.id in edited) for row in rows]


def view(row: RunRow, *, edited: bool = False, standing: BranchStatus | None = None) -> RunView:
    """Return the view of a row, given what git says of its branch."""
    why = wait_reasons.explain(row) or _explain_state(row, edited)
    has_branch = row.has_branch
    result = row.description if row.status == states.DONE else None
    finished_plan = result if row.product == "plan" else None
    has_host = row.phase or not row.any_host
    return RunView(
        id=row.id,
        name=row.name,
        status=row.status,
        phase=row.phase,
        round=row.round,
        reason=why.reason,
        detail=why.detail or None,
        next=None if row.attached else why.next,
        unchecked=[name for name in row.unchecked.split(",") if name],
        repo=row.repo,
        worktree=row.worktree if has_branch else None,
        branch=row.branch if has_branch else None,
        base=row.base,
        head=row.head,
        batch=row.batch,
        tokens=row.tokens,
        cost_usd=row.cost_usd,
        pr_url=row.pr_url,
        wake_at=why.until,
        created_at=row.created_at,
        updated_at=row.updated_at,
        step_alive=row.step_alive,
        owner=row.owner if row.status == states.RUNNING else None,
        pr_description=result if has_branch else None,
        product=row.product,
        scope=row.scope,
        scopes=row.scopes,
        scope_title=row.scope_title,
        plan=finished_plan or row.plan_file,
        review=result if row.product == "review" else None,
        findings=[FindingView(**finding) for finding in json.loads(row.findings or "[]")],
        priority=row.priority,
        after=row.after_run,
        edited=edited,
        standing=standing,
        cleaned=row.cleaned,
        bound=bool(row.host) and not row.portable,
        host=row.host if row.host and has_host else None,
        refused_hosts=row.refused_hosts.split(",") if row.refused_hosts else [],
        after_all=row.parents,
        members=members_of(row),
        merge_command=merge_command.of(row),
        issue_url=row.issue_url,
        issue_state=row.issue_state,
        pr=PullView(row.pr_state, row.pr_checks, row.pr_review) if row.pr_state else None,
        pr_note=row.pr_note,
        docs_skipped=None,
        tests_proven=row.tests_proven,
        pr_needs_you=row.pull_needs_user and not (standing and standing.merged),
        escalation=None,
        settled_questions=None,
        pending_messages=row.pending_messages,
        attached=row.attached,
        unpriced_calls=row.unpriced_calls,
    )


def members_of(row: RunRow) -> list[MemberView]:
    return [MemberView(**member) for member in json.loads(row.members or "[]")]


def repo_named(location: str) -> str:
    """Return a repository as the runs store it, given its URL or any folder in it."""
    if is_url(location) and not Path(location).exists():
        return location.rstrip("/")
    path = Path(location).expanduser().resolve()
    for folder in (path, *path.parents):
        if (folder / ".git").exists():
            return str(folder)
    return str(path)


def _explain_state(row: RunRow, edited: bool) -> Explanation:
    detail, command = row.detail, _next_command(row)
    if row.status == states.INTERRUPTED:
        detail = _explain_interruption(row)
    elif row.withdrawal and row.status in (states.PAUSED, states.CANCELLED):
        detail = row.withdrawal
        if row.status == states.CANCELLED and not row.phase:  # it has no work to fork
            command = None
    elif row.status == states.DONE and row.pending_messages:
        detail, command = (
            "it has a message, which a resume reopens it with",
            f"loopd resume {row.id}",
        )
    elif row.status == states.DONE and edited:
        detail = "it was changed by hand since, so the approval is out of date"
        command = f"loopd resume {row.id}"
    return Explanation(row.reason, detail, command, row.wake_at)


def _explain_interruption(row: RunRow) -> str:
    if row.elsewhere:
        return f"its loopd process on {row.host} has died, or is silent"
    if row.step_alive:
        return (
            f"its loopd process has died; the {row.phase} step is still running, and a resume "
            "attaches to it"
        )
    return "its loopd process has died; no step is running"


def _next_command(row: RunRow) -> str | None:
    if row.status in (states.DONE, states.RUNNING):
        return None
    if row.status == states.CANCELLED:
        return wait_reasons.on_its_host(row, f"loopd fork {row.id} --at {row.seq}")
    is_answered = row.pending_messages and row.remedy.startswith("--message")
    words = ["loopd resume", row.id, "" if is_answered else row.remedy]
    if row.elsewhere:
        words.append("--queue")
    elif row.status in (states.BLOCKED, states.PAUSED) and row.config_path:
        digest = file_digest(Path(row.config_path))
        if digest not in ("", row.config_digest):
            words.append(f"--config {shlex.quote(row.config_path)}")
    return " ".join(filter(None, words))
