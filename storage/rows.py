"""The rows that `run_queries` and `liveness` return. This module stays light, for `status`."""

import json
from dataclasses import dataclass
from typing import Literal, NamedTuple

from loopd.common.cost import Cost
from loopd.statemachine.kinds import (
    BRANCH_PRODUCTS,
    ChecksState,
    IssueState,
    Product,
    PullState,
    ReviewState,
    StopReason,
)
from loopd.statemachine.states import RunStatus
from loopd.storage import clock

RefusalReason = Literal["usage_limit", "outage", "login", "no_worker"]
BatchLimit = Literal["--at", "--until", "--budget-usd"]
# The end of `owner`, for `loopd attach`.
ATTACHED = ", attached"


class BatchRow(NamedTuple):
    """A row of `batches`, with what its runs have spent in it."""

    id: str
    name: str
    path: str
    schedule: str | None
    jobs: int | None
    budget_usd: float | None
    opens_at: str | None
    closes_at: str | None
    created_at: str
    ended_at: str | None
    host: str
    recurs: bool
    """Its schedule is there and not paused, so a later batch will carry its runs over."""
    spent: float | None
    unpriced_calls: int = 0

    @property
    def cost(self) -> Cost:
        # The database adds in binary, where ten times 0.1 is less than a budget of 1.
        return Cost(self.spent and round(self.spent, 8), self.unpriced_calls)

    def reached_limits(self) -> list[BatchLimit]:
        reached: list[BatchLimit] = []
        if self.opens_at and clock.stamp() < self.opens_at:
            reached.append("--at")
        if self.closes_at and clock.stamp() >= self.closes_at:
            reached.append("--until")
        if self.budget_usd and (self.cost.usd or 0) >= self.budget_usd:
            reached.append("--budget-usd")
        return reached


class Prerequisite(NamedTuple):
    """A run that another may have to wait for: its parent, or its member."""

    id: str
    name: str
    state: str
    remedy: str
    continues: bool
    """It is at work, or will be without a person. Only known to an integration or a begun run."""
    attended: bool
    """It is running, or a foreground command will continue it."""


class WorkerRow(NamedTuple):
    """A daemon, or on PostgreSQL also a command that owns a run."""

    id: int
    host: str
    pid: int
    started_at: str
    timeout: float | None
    jobs: int | None
    """How many runs it drives at once. None for a command."""
    engines: str
    silent_seconds: float | None
    alive: bool


class RefusalRow(NamedTuple):
    """Why the worker on a host leaves a run to the others."""

    host: str
    reason: RefusalReason
    detail: str
    until: str | None


# Each generated method of such a wide class slows the start of `status`.
@dataclass(frozen=True, eq=False, repr=False)
class StoredRun:
    """A row of `runs`, with the facts from other rows that can keep it waiting."""

    id: str
    name: str
    state: str
    phase: str | None
    round: int
    reason: StopReason | None
    detail: str
    remedy: str
    unchecked: str
    tests_proven: bool | None
    repo: str
    worktree: str
    branch: str
    base: str
    base_branch: str
    head: str
    tokens: int | None
    cost_usd: float | None
    unpriced_calls: int
    wake_at: str | None
    description: str | None
    created_at: str
    updated_at: str
    seq: int
    hash: str
    epoch: int
    owner: str | None
    worker: int | None
    product: Product
    scope: int | None
    scopes: int | None
    scope_title: str | None
    findings: str | None
    managed: bool
    """It has a queue entry, so a daemon resumes it."""
    priority: int
    after_run: str | None
    also_after: str | None
    """Its further parents, with commas between them."""
    members: str | None
    """For an integration, its members as JSON."""
    refused_hosts: str | None
    """With commas between them."""
    exempt_from: str | None
    max_jobs: int | None
    batch: str | None
    pr_url: str | None
    pr_state: PullState | None
    pr_checks: ChecksState | None
    pr_review: ReviewState | None
    pr_note: str | None
    issue_url: str | None
    config_path: str | None
    config_digest: str | None
    cleaned: bool
    host: str
    portable: bool
    """It can continue on another host. The column is `mobile`."""
    unheard_messages: int

    stored_messages: int
    """Those from `loopd tell` that are not journaled yet."""
    withdrawal: str | None
    """Why its issue has stopped it, such as that the issue was closed."""
    issue_state: IssueState | None
    """What the forge said of its issue when that was last read."""
    limited_until: str | None
    """When the last usage limit on its host ends."""
    logged_out: bool
    """Some engine on its host is logged out."""
    has_outage: bool
    """Something on its host is unavailable for another reason."""
    host_outage: str | None
    """What is unavailable, if all runs on its host need it."""

    @property
    def cost(self) -> Cost:
        return Cost(self.cost_usd, self.unpriced_calls)

    @property
    def has_branch(self) -> bool:
        return self.product in BRANCH_PRODUCTS

    @property
    def is_evaluated(self) -> bool:
        """It is a run of `loopd eval`. Its repository may be in the home from before a restore."""
        return self.repo.endswith(f"/scratch/{self.id}")

    @property
    def pending_messages(self) -> int:
        """The messages from `loopd tell` with which no agent has finished a step."""
        return 0 if self.state == "cancelled" else self.stored_messages + self.unheard_messages

    @property
    def pull_needs_user(self) -> bool:
        """It is done, and its open pull request has a failed check or a note."""
        is_open = self.state == "done" and self.pr_state == "open" and not self.cleaned
        return is_open and (self.pr_checks == "failed" or bool(self.pr_note))

    @property
    def parents(self) -> list[str]:
        """The runs that its `after` names."""
        return list(filter(None, [self.after_run, *(self.also_after or "").split(",")]))

    @property
    def member_ids(self) -> list[str]:
        return [member["id"] for member in json.loads(self.members)] if self.members else []


@dataclass(frozen=True, repr=False)
class RunRow(StoredRun):
    """A stored run, with what is true of its processes and its workers now."""

    status: RunStatus
    owned: bool
    """A living process owns it."""
    elsewhere: bool
    """Its files are on another host."""
    step_alive: bool
    active_batch: BatchRow | None
    """The batch whose limits apply to it, while it is unfinished."""
    has_foreground: bool
    """A foreground command will continue it, so no daemon takes it."""
    has_daemon: bool
    """A living daemon could take it."""
    any_host: bool
    """It is in the queue and portable, so a worker on any host may take it."""
    reserved: bool
    """It has begun on another host, which has a daemon that will take it."""
    host_silent: bool
    """It has begun on another host, where a process has stopped sending heartbeats."""
    refusal: RefusalRow | None
    """Set if every worker has declined it."""
    plan_file: str | None
    prerequisites: tuple[Prerequisite, ...] = ()
    """Its parents and members, while it is queued or has not begun."""

    @property
    def attached(self) -> str | None:
        """The person and the process, if `loopd attach` holds it."""
        owner = self.owner if self.owned and self.owner else ""
        return owner.removesuffix(ATTACHED) if owner.endswith(ATTACHED) else None

    def batch_limits(self, *, for_agent: bool = False) -> list[BatchLimit]:
        """Return the limits of its batch that hold it now. `for_agent`: its next step is paid.

        An integration delivers what the batch has done. So the end of the window does not stop it,
        and the budget only once it has come to an agent.
        """
        batch = self.active_batch
        if batch is None:
            return []
        reached = batch.reached_limits()
        limits = [each for each in reached if f"{batch.id}:{each}" not in (self.exempt_from or "")]
        if self.product != "integration":
            return limits
        needs_agent = for_agent or self.reason == "batch_budget"
        return [
            each for each in limits if each == "--at" or (each == "--budget-usd" and needs_agent)
        ]
