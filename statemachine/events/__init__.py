"""Everything that can happen to a run. Each docstring's first line goes into the manual."""

import json
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

from pydantic import Field

from loopd.statemachine.event_parts import ConfigFile, Origin, QueueEntry, RunBase, Stop
from loopd.statemachine.forge_parts import Adoption, IssueLink
from loopd.statemachine.masked_paths import MaskedPath
from loopd.statemachine.merges import Incoming
from loopd.statemachine.pipeline import FrozenInputs, Pipeline
from loopd.statemachine.plans.model import Plan
from loopd.statemachine.progress import Conflict, Progress
from loopd.statemachine.records import MaskedTable, MaskedText, Record
from loopd.statemachine.results import Conversation, PhaseResult, Proof, Usage, Work
from loopd.statemachine.shared_base import SharedBaseResult
from loopd.statemachine.states import PREPARE

EVENTS: dict[str, type["Event"]] = {}


class Event(Record):
    type: ClassVar[str]
    v: int = 1
    """When a shape must change, raise this and upgrade old data in a before-validator."""
    artifacts: dict[str, str] = {}
    """The SHA-256 of each file that belongs to the event, by its path in the run's folder."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "type" in vars(cls):
            EVENTS[cls.type] = cls


class RunCreated(Event):
    """The task, config and prompts are frozen. A fork also names the point that it comes from."""

    type = "run_created"
    id: str
    name: str
    repo: str
    """A path or a git URL."""
    worktree: str
    branch: str
    base: str
    base_tree: str
    base_branch: str
    git_dir: str | None = None
    """The repository itself, which outlives `repo` if that is a linked worktree."""
    interactive: bool = False
    pipeline: Pipeline
    frozen_inputs: Annotated[FrozenInputs, Field(alias="brief")]
    origin: Origin | None = None
    inherited: Progress | None = None
    """What the run starts with: a fork's past, a plan given as the task, or commits to review."""
    queue_entry: Annotated[QueueEntry | None, Field(alias="ticket")] = None
    """With one, the base is provisional until the run starts."""
    config_file: ConfigFile | None = None
    host: str = ""
    """In a team, the host that the run is created on."""
    issue: IssueLink | None = None
    adoption: Adoption | None = None
    stands_in_for: tuple[str, ...] = ()
    """If `repo` is an evaluation's scratch repository: the user's checkout and git directory."""


class RunStarted(Event):
    """An owner has taken the run from the queue. A queued run gets its base now."""

    type = "run_started"
    new_base: Annotated[RunBase | None, Field(alias="footing")] = None
    to_merge: tuple[Incoming, ...] = ()
    """Its further parents."""
    warning: MaskedText | None = None


class RunDeferred(Event):
    """The run waits for its engine, an outage's end, its batch's window or budget, or a worker."""

    type = "run_deferred"
    stop: Stop
    wake_at: str | None = None
    resource: MaskedText | None = None
    """In an outage, the key of what the run waits for."""


class StepStarted(Event):
    """loopd is about to start an agent, a gate or setup."""

    type = "step_started"
    step: int
    phase: str
    engine: str | None = None
    adapter: str | None = None
    """The kind of engine, which is all that is needed to read the step's output."""
    login: str | None = None
    """Identifies the engine's account. A usage limit or a failed login is recorded for it."""
    instead_of: MaskedText | None = None
    """Why the first choice was skipped."""
    escalated: bool = False
    model: str | None = None
    effort: str | None = None
    continues: str | None = None
    """The id of the conversation that the step picks up."""
    baseline: bool = False
    shared_base: SharedBaseResult | None = None
    """Another run's check of the base. The step takes its result, and runs nothing."""
    proof: Proof | None = None
    """For `prove_tests`, what is known before the step."""
    fingerprint: str | None = None
    """A digest of the files that a reviewer must leave alone, or of a check's inputs."""
    slot: int | None = None
    """For setup, its `LOOPD_SLOT`."""
    probes: str | None = None
    """In a bisection, the commit that is checked."""
    moves_to: str | None = None
    """For a merge step, the commit that it puts the branch at."""
    consults: bool = False
    is_side: bool = False
    """It starts before its phase's turn, beside another step."""
    folder_suffix: str = ""
    """What sets its folders apart from those of the round's first reviewer."""

    @property
    def actor(self) -> str:
        return "/".join(filter(None, (self.engine, self.model))) or "driver"


class WorkEvent(Event):
    """An event that may say where the code now stands."""

    work: Work | None = None


class StepEnded(WorkEvent):
    """The outcome of a step."""

    step: int | None = None
    phase: str | None = None
    """Both as in `StepStarted`. If they are missing, it is the step in flight."""
    is_out_of_turn: bool = False
    """It ends a side step whose phase the run has not entered."""
    seconds: float = 0
    usage: Usage = Usage()
    model: str | None = None
    """The model that answered, if the engine says."""
    conversation: Conversation | None = None
    fallback: str | None = None
    """The engine that takes over, if this one is unavailable or has used up its retries."""
    set_aside: tuple[str, ...] = ()
    """The folder and the ref that keep what loopd undid after the step."""
    refused_hosts: tuple[MaskedText, ...] = ()
    """What the step has asked for, and `sandbox.network` lacks."""
    hosts_are_unneeded: bool = False
    """A check is green without them, so they cannot be why a later one is red."""
    heard: tuple[int, ...] = ()
    """The numbers of the user's messages that the engine has taken in mid-turn."""
    recovered: bool = False
    """The owner that journals this has not started the step."""

    def in_place_of(self, other: "StepEnded") -> Self:
        """Return this outcome with the other's work, cost and all else that any outcome has."""
        return self.replace(**{name: getattr(other, name) for name in StepEnded.model_fields})

    def as_failure(self, stop: Stop, *, transient: bool = False) -> "StepFailed":
        return StepFailed(stop=stop, transient=transient).in_place_of(self)


class PhaseCompleted(StepEnded):
    """A phase has its result: a plan, a commit, a green or red gate, a verdict, a ready branch."""

    type = "phase_completed"
    result: PhaseResult


class VerdictMalformed(StepEnded):
    """The reviewer gave no valid verdict. It is asked again, up to `verdict_retries` times."""

    type = "verdict_malformed"
    problem: MaskedText


class StepFailed(StepEnded):
    """The step has no result. A transient error is retried, up to `retries` times."""

    type = "step_failed"
    stop: Stop
    transient: Annotated[bool, Field(alias="passing")] = False


class QuestionAsked(StepFailed):
    """The coder or the planner cannot continue without an answer."""

    type = "question_asked"


class StepInterrupted(StepEnded):
    """The step was stopped, was lost in a reboot, or failed in an outage. Its work is kept."""

    type = "step_interrupted"
    detail: MaskedText = ""
    unexpected: bool = False
    """loopd had launched the step, and had not asked it to stop. Only then does it count."""
    outage: bool = False


class UsageLimitHit(StepEnded):
    """The engine's login has reached a usage limit. A fallback takes over, or the run waits."""

    type = "usage_limit_hit"
    detail: MaskedText = ""
    wake_at: str
    estimated: bool = False
    """The engine has named no end, as when its credit is spent."""


class PlanAccepted(Event):
    """A plan, or the split of a scope, is now the one to follow. The user may have edited it."""

    type = "plan_accepted"
    plan: Plan
    edited: bool = False


class ScopeCompleted(Event):
    """A scope is green and approved. The next one starts with a fresh coder, at round 1."""

    type = "scope_completed"
    label: str
    title: MaskedText
    fulfilled: bool = False
    """The reviewer has confirmed the completion condition of a recurring scope."""


class PhaseSkipped(Event):
    """The user chose to skip an optional phase, or the reviewers found `docs` unneeded."""

    type = "phase_skipped"
    by_reviewers: bool = False


class ChangesAdopted(WorkEvent):
    """The user's own commits or edits are now part of the run, and void its evidence."""

    type = "changes_adopted"
    work: Work
    new_base: RunBase | None = None
    """Set if they have merged a newer base, or have rebased on one."""


class BranchMoved(WorkEvent):
    """The run's own commits are replayed on another base, on a new branch. The old one stays."""

    type = "branch_moved"
    work: Work
    new_base: Annotated[RunBase, Field(alias="footing")]
    branch: str
    conflict: Conflict | None = None
    warning: MaskedText | None = None


class HostChanged(Event):
    """Another host continues from the last commit. A step that was in flight is done again."""

    type = "host_changed"
    host: str
    worktree: str


class RunCleaned(Event):
    """The workspace and the run's files are deleted, and its branch if that is merged."""

    type = "run_cleaned"
    branch_deleted: bool = False


class WorktreeLost(StepEnded):
    """The workspace is gone, and is made again from the last commit."""

    type = "worktree_lost"


class RunBlocked(WorkEvent):
    """The run needs a person."""

    type = "run_blocked"
    stop: Stop


class RoundLimitHit(RunBlocked):
    """The last allowed round ended with blocking findings."""

    type = "round_limit_hit"


class RunPaused(WorkEvent):
    """The user paused the run."""

    type = "run_paused"


class RunCancelled(WorkEvent):
    """The user cancelled the run. Its branch and workspace stay."""

    type = "run_cancelled"


class RunResumed(Event):
    """A new owner continues the run, or the run is queued, with whatever the user changed."""

    type = "run_resumed"
    message: MaskedText | None = None
    for_coder: bool = False
    """The message asks for a change, so it goes to the coder even if a review is due."""
    from_phase: str | None = None
    allow: tuple[MaskedPath, ...] = ()
    waive: tuple[str, ...] = ()
    by: str = ""
    """Who gave `allow` and `waive`."""
    onto: str | None = None
    update: bool = False
    config_file: ConfigFile | None = None
    changed: MaskedTable = {}
    """The flags that changed the pipeline or the frozen inputs."""
    pipeline: Pipeline | None = None
    frozen_inputs: Annotated[FrozenInputs | None, Field(alias="brief")] = None
    new_gate: bool = False
    new_setup: bool = False
    interactive: bool | None = None
    queue_entry: Annotated[QueueEntry | None, Field(alias="ticket")] = None
    queue: bool = False

    def voids(self, step: StepStarted) -> bool:
        """Return whether these changes make a step in flight pointless, so that it must end."""
        if step.moves_to:  # the workspace may be half moved
            return False
        runs_old_commands = (self.new_setup or self.new_gate) and step.engine is None
        is_outdated = (self.message and step.consults) or (self.config_file and step.proof)
        if self.from_phase or self.onto or runs_old_commands or is_outdated:
            return True
        if self.pipeline is None or step.phase == PREPARE:
            return False
        return self.pipeline.phase(step.phase) is None


def parse_event(name: str, data: str) -> Event:
    return EVENTS[name].model_validate(json.loads(data))


@dataclass(frozen=True)
class Entry:
    """An event in its place in the journal."""

    seq: int
    at: str
    event: Event
    source: str
    dest: str
    actor: str
    hash: str
