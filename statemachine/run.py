"""A run's state. Only the fold makes one."""

from collections.abc import Collection, Iterable
from typing import Self

from loopd.common.cost import Cost
from loopd.common.urls import is_url
from loopd.statemachine.event_parts import ConfigFile, QueueEntry, Stop
from loopd.statemachine.events import RunCreated, StepStarted
from loopd.statemachine.forge_parts import Adoption, FollowUp, PullStatus
from loopd.statemachine.kinds import PhaseKind
from loopd.statemachine.pipeline import Budget, FrozenInputs, Pipeline
from loopd.statemachine.progress import Progress
from loopd.statemachine.records import Record
from loopd.statemachine.results import Conversation, Proof, Usage
from loopd.statemachine.states import PLAN_REVIEW, PREPARE, QUEUED, STOPPED


class FailureCounts(Record):
    """Failures in a row. They outlast crashes and pauses; resuming a blocked run clears them."""

    transient_errors: int = 0
    malformed: int = 0
    usage_limits: int = 0
    refusals: int = 0
    interruptions: int = 0
    outages: int = 0
    """The steps that outages have interrupted, and the waits for them."""
    exhausted_engines: tuple[str, ...] = ()
    """The engines that have used up their retries in this phase, each with its model."""
    adoptions: int = 0
    lost_workspaces: int = 0
    idle_scopes: int = 0
    protected: bool = False
    red_gates: dict[str, int] = {}


class LastSetup(Record):
    """The last setup that passed."""

    step: int
    tree: str
    made: tuple[str, ...]
    slot: int | None


class SideStep(Record):
    """A step that has begun before its phase's turn, and has no outcome yet."""

    start: StepStarted
    started_at: str = ""
    guidance: int
    """How many of the user's messages it was given."""


class Following(Record):
    """What loopd has done about its pull request."""

    handled: tuple[str, ...] = ()
    """The keys of all that it has acted on, and of its own comments."""
    count: int = 0
    """The follow-ups since a person last commented or resumed."""
    is_under_way: bool = False
    postponed: FollowUp | None = None
    """The follow-up that waits for a person, since `max_follow_ups` is reached."""
    when_done: "tuple[Progress, Following] | None" = None
    """What the run goes back to if a follow-up is dropped before it has begun."""

    def having_handled(self, keys: Iterable[str]) -> Self:
        return self.replace(handled=(*self.handled, *keys))


class Run(Record):
    created: RunCreated
    pipeline: Pipeline
    frozen_inputs: FrozenInputs
    interactive: bool
    progress: Progress

    queue_entry: QueueEntry | None = None
    needs_base: bool = False
    """It was queued, and has not got its base yet."""

    state: str = QUEUED
    phase: str | None = None
    """The working state that the run is in, or was in last."""
    stop: Stop = Stop()
    wake_at: str | None = None
    awaited: str | None = None
    """In an outage, the key of what the run waits for."""

    checked_out: bool = False
    """The workspace was once complete, so it may contain work."""
    prepared: bool = False
    leftovers: tuple[str, ...] = ()
    """What setup has left in the workspace."""
    last_setup: LastSetup | None = None
    refused_hosts: tuple[str, ...] = ()
    """What the sandbox has refused since the config last changed."""
    unneeded_hosts: tuple[str, ...] = ()
    """Those of them for which a red check is not stopped."""
    description: str | None = None
    """The file with the pull request's text, the plan or the review."""
    config_file: ConfigFile | None = None
    delivered: bool = False
    """Its branch was once done, so someone may have built on its commits."""
    pr_url: str | None = None
    pr: PullStatus | None = None
    following: Following = Following()
    may_be_pushed: bool = False
    """A `git` step has begun, which may have pushed the branch even if it has failed."""
    remote_tips: dict[str, str] = {}
    """The commit that each of its branches was last seen to have on the remote."""
    former_branches: tuple[str, ...] = ()
    base_has_moved: bool = False
    """Its branch has taken in a newer base."""
    cleaned: bool = False

    steps: int = 0
    step: StepStarted | None = None
    """The step that has begun and has no outcome yet."""
    step_started_at: str = ""
    step_guidance: int = 0
    """How many of the user's messages that step was given."""
    step_feedback: int = 0
    """How much of the feedback it was given."""
    side_steps: tuple[SideStep, ...] = ()
    side_tries: tuple[str, ...] = ()
    """The phases that have had a side step in this round. After a failure they wait their turn."""
    is_answered: bool = False
    """A message has answered the question that it is blocked on."""
    conversation: Conversation | None = None
    verdict_problem: str | None = None
    """Why the reviewer's previous answer in this phase was malformed."""
    failures: FailureCounts = FailureCounts()
    usage: Usage = Usage()
    unpriced_calls: int = 0
    """The agents' calls that `usage` has no cost for."""
    seconds: float = 0

    seq: int = 0
    hash: str = ""
    created_at: str = ""
    updated_at: str = ""

    def having_heard(self, numbers: Collection[int]) -> Self:
        """Return the run with the messages that its step has taken in mid-turn, up to a gap."""
        given = self.step_guidance
        while given < len(self.progress.guidance) and given + 1 in numbers:
            given += 1
        return self if given == self.step_guidance else self.replace(step_guidance=given)

    def as_if_in(self, phase: str) -> Self:
        """Return the run as that phase sees it, with its side step as the one in flight."""
        own = next((each for each in self.side_steps if each.start.phase == phase), None)
        if own is None and phase == self.state:
            return self
        others = [each for each in self.side_steps if each != own]
        if self.step:
            at, guidance = self.step_started_at, self.step_guidance
            others.insert(0, SideStep(start=self.step, started_at=at, guidance=guidance))
        run = self.replace(step=None, side_steps=tuple(others))
        if phase != self.state:
            run = run.replace(
                state=phase,
                phase=phase,
                conversation=None,
                verdict_problem=None,
                failures=FailureCounts(red_gates=self.failures.red_gates),
            )
        if own is None:
            return run
        return run.replace(
            step=own.start, step_started_at=own.started_at, step_guidance=own.guidance
        )

    @property
    def side_starts(self) -> list[StepStarted]:
        return [each.start for each in self.side_steps]

    @property
    def open_steps(self) -> list[StepStarted]:
        """The step in flight and the side steps."""
        return [*filter(None, [self.step]), *self.side_starts]

    def side_step(self, number: int | None) -> SideStep | None:
        return next((each for each in self.side_steps if each.start.step == number), None)

    @property
    def id(self) -> str:
        return self.created.id

    @property
    def adopted(self) -> Adoption | None:
        """The existing branch that the run publishes to. A fork or a rebase has one of its own."""
        return None if self.former_branches or self.created.origin else self.created.adoption

    @property
    def remote_branch(self) -> str:
        """The name of the run's branch on the remote."""
        return self.adopted.branch if self.adopted else self.created.branch

    @property
    def has_strangers_code(self) -> bool:
        """Whether it has started from a pull request that comes from a fork."""
        return bool(self.created.adoption and self.created.adoption.trusted_base)

    @property
    def host(self) -> str:
        """In a team, the host that has the run's files."""
        return self.created.host

    @property
    def portable(self) -> bool:
        """Whether the run can continue on another host."""
        return bool(self.host) and is_url(self.created.repo) and not self.frozen_inputs.pinned

    @property
    def stopped(self) -> bool:
        return self.state in STOPPED

    @property
    def review_base(self) -> str:
        """The commit that a review's diff starts at: where the scope began, or else the base."""
        active_plan = self.progress.active_plan
        return active_plan.base if active_plan and active_plan.scope else self.created.base

    @property
    def proof(self) -> Proof | None:
        """The result of `prove_tests` for the change that a review would get now."""
        proof = self.progress.proof if self.pipeline.proves_tests else None
        if proof is None or proof.needs_step:
            return None
        return proof if (proof.tree, proof.base) == (self.progress.tree, self.review_base) else None

    @property
    def tests_proven(self) -> bool | None:
        """Whether the tests of the whole change fail without the rest of it, if that is known."""
        proof = self.proof
        return proof.is_proven if proof and proof.base == self.created.base else None

    @property
    def approved_round(self) -> int:
        """The last round after which all reviewers had approved one tree."""
        reviews = self.pipeline.names("review")
        approved: dict[str, str | None] = {}
        found = highest = 0
        for round in self.progress.rounds:
            highest = max(highest, round.number)
            approved[round.phase] = round.review.tree if round.verdict.approved else None
            if reviews and all(approved.get(name) == round.review.tree for name in reviews):
                found = highest
        return found

    @property
    def uncounted_rounds(self) -> int:
        """The rounds up to the last approval or the escalation. `max_rounds` counts from there."""
        before = (
            round.number
            for round in self.progress.rounds
            if round.is_before_escalation or (round.phase == PLAN_REVIEW and round.verdict.approved)
        )
        return max([self.approved_round, *before])

    @property
    def last_round(self) -> int:
        """The number of the round in which a rejection blocks the run."""
        return self.uncounted_rounds + self.pipeline.max_rounds

    @property
    def cost(self) -> Cost:
        return Cost(self.usage.cost_usd, self.unpriced_calls)

    @property
    def budget_left(self) -> Budget:
        budget = self.pipeline.budget
        return Budget(
            usd=budget.usd and budget.usd - (self.usage.cost_usd or 0),
            tokens=budget.tokens and budget.tokens - (self.usage.tokens or 0),
            seconds=budget.seconds and budget.seconds - self.seconds,
        )

    @property
    def kind(self) -> PhaseKind | None:
        """The kind of the current state, if it is a working one."""
        if self.state == PREPARE:
            return "prepare"
        phase = self.pipeline.phase(self.state)
        return phase.kind if phase else None
