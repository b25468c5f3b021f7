"""What a run has achieved: its plan, its code and the evidence for that code."""

from typing import Annotated, Self

from pydantic import Field

from loopd.statemachine.change_summary import ChangeSummary
from loopd.statemachine.consultation import Consultation
from loopd.statemachine.event_parts import CoderAttempt, Escalation, EscalationRequest
from loopd.statemachine.forge_parts import Feedback
from loopd.statemachine.integration import Integration
from loopd.statemachine.masked_paths import MaskedPath, stands_for
from loopd.statemachine.merges import Addition, Incoming, Resolution
from loopd.statemachine.plans.model import ActivePlan, Scope
from loopd.statemachine.records import MaskedText, Record
from loopd.statemachine.results import Gated, Proof, Proposal, Reviewed, TakenOut, Withheld
from loopd.statemachine.states import PLAN_REVIEW, REVIEW_DRAFT, REVIEW_JUDGE
from loopd.statemachine.verdict import Finding, Verdict


class Round(Record):
    """One valid verdict, and the coder's answer to it."""

    phase: str
    number: int
    review: Reviewed
    answer: MaskedText | None = None
    waived: tuple[str, ...] = ()
    """The ids of its findings that the user has overruled."""
    guidance: int | None = None
    """How many messages the user had sent by then."""
    is_before_escalation: bool = False

    @property
    def verdict(self) -> Verdict:
        """The reviewer's verdict, without the findings that the user has waived."""
        given = self.review.verdict
        left = tuple(finding for finding in given.blocking if finding.id not in self.waived)
        return given.replace(blocking=left, verdict=given.verdict if left else "APPROVED")

    @property
    def is_open(self) -> bool:
        """Whether the round has findings that the coder has not answered yet."""
        return not self.verdict.approved and self.answer is None


class Waiver(Record):
    """A finding that the user has overruled."""

    finding: Finding
    by: str


class Conflict(Record):
    """The conflicts of a merge or a rebase, for the coder to resolve."""

    paths: tuple[MaskedPath, ...]
    message: Annotated[MaskedText, Field(alias="said")]


class Stage(Record):
    """A part of the run that is over: a scope, or the rounds about a plan or a split."""

    rounds: tuple[Round, ...]
    scope: Scope | None = None
    head: str = ""
    summary: MaskedText = ""


class Flake(Record):
    """The red result of a check that is run once more."""

    phase: str
    result: Gated


class CheckNotes(Record):
    """What the run has learnt about its gates, beyond their latest results."""

    first_failure: Flake | None = None
    flaky: tuple[Flake, ...] = ()
    """The first failures after which the same tree was green."""
    have_committed: tuple[str, ...] = ()
    """The gates whose own changes were committed since a coder or the user last made any."""
    always_rewritten: tuple[MaskedText, ...] = ()
    """Tracked files that a gate changes each time, so that committing them would not help."""
    made: tuple[MaskedText, ...] = ()
    """New files that a gate has made. They are ignored from then on."""
    taken_out: dict[str, TakenOut] = {}
    """For each gate, the binary files that were taken out after its last run."""
    green_clean_checks: dict[str, Gated] = {}
    """By their inputs."""
    base_failures: dict[str, Gated] = {}
    """How each gate failed on the base commit, when it last did."""
    repairs: tuple[MaskedText, ...] = ()
    repaired_files: tuple[MaskedText, ...] = ()
    """Both as in `Coded`, for the whole run."""


class Progress(Record):
    """The work and the evidence so far. A fork inherits exactly this."""

    head: str
    tree: str
    draft: str | None = None
    withheld: Withheld | None = None
    blank: tuple[MaskedText, ...] = ()
    """Files of a lost step that have no content."""
    change: ChangeSummary | None = None
    """The latest summary, which may be for an earlier tree or base."""
    settled: str | None = None
    """The newest commit that a reviewer has judged or the user has made. It is never rewritten."""
    active_plan: Annotated[ActivePlan | None, Field(alias="agenda")] = None
    proposal: Proposal | None = None
    """A plan, or a split of the current scope, that is not accepted yet."""
    stages: tuple[Stage, ...] = ()
    unfinished_phase: Annotated[str | None, Field(alias="pinned")] = None
    """A coder's phase that has begun, or was asked for, and has not completed."""
    finished: tuple[str, ...] = ()
    """Coders' phases that are not to be repeated."""
    docs_skipped: bool = False
    """The latest verdicts have saved the `docs` step. The next one decides anew."""
    summaries: dict[str, MaskedText] = {}
    """The coders' current accounts of the change, by phase."""
    rounds_before_rework: int | None = None
    """How many rounds there were when the change last took another course, if it has."""
    refusal: MaskedText | None = None
    gates: dict[str, Gated] = {}
    check_notes: CheckNotes = CheckNotes()
    baselines: dict[str, bool | None] = {}
    """Whether each gate passes on the base commit. Known once it has been red."""
    proof: Proof | None = None
    """The latest result of `prove_tests`, which may be for an earlier tree."""
    rounds: tuple[Round, ...] = ()
    """The rounds of the current stage. Each stage starts again at round 1."""
    rounds_before_resume: Annotated[int, Field(alias="excused")] = 0
    """How many of them the user has seen and resumed from. They do not count towards `stuck`."""
    judged: dict[str, str] = {}
    """For each review phase, the tree that its latest verdict stands for."""
    coders: tuple[str, ...] = ()
    reviewers: tuple[str, ...] = ()
    """The engines that have been started in each role."""
    attempts: tuple[CoderAttempt, ...] = ()
    """The latest coder's phase and its repairs, for the account that an escalation gets."""
    escalation: Escalation | None = None
    escalation_request: EscalationRequest | None = None
    protected: tuple[MaskedPath, ...] = ()
    allowed: tuple[MaskedPath, ...] = ()
    allowed_by: dict[MaskedPath, str] = {}
    waivers: tuple[Waiver, ...] = ()
    rebase_onto: Annotated[str | None, Field(alias="moving")] = None
    """The branch onto which the run's commits are to be replayed."""
    conflict: Conflict | None = None
    resolutions: tuple[Resolution, ...] = ()
    """Those that have no approval yet."""
    wants_update: bool = False
    """`--update` has asked for the moved base to be merged."""
    to_merge: tuple[Incoming, ...] = ()
    merging: Addition | None = None
    """The merge that has a conflict, until a merge step has seen it resolved."""
    additions: tuple[Addition, ...] = ()
    """The merges on the branch, oldest first. In an integration, all that is on it."""
    integration: Integration | None = None
    guidance: tuple[MaskedText, ...] = ()
    guidance_seen: Annotated[int, Field(alias="heard")] = 0
    """How much of the guidance an agent has acted on."""
    guidance_told: int = 0
    """How much there was after the last `loopd tell`. That is for a coder, not for a reviewer."""
    feedback: tuple[Feedback, ...] = ()
    feedback_delivered: int = 0
    """How much of the feedback the run had dealt with when it was last done."""
    question: MaskedText | None = None
    """With a consultant: what the coder has asked, until it has an answer."""
    consultations: tuple[Consultation, ...] = ()
    consultations_seen: int = 0
    """How many there were when a coder last finished."""

    @property
    def round(self) -> int:
        return max((round.number for round in self.rounds), default=0)

    @property
    def newest(self) -> str:
        """The commit with all the work, finished or not."""
        return self.draft or self.head

    @property
    def has_unfinished_work(self) -> bool:
        """Whether the workspace has work that is not on the branch."""
        return bool(self.draft or self.withheld)

    @property
    def merge_head(self) -> str | None:
        """The commit whose merge has a conflict."""
        return self.merging.source if self.merging else None

    @property
    def has_pending_merges(self) -> bool:
        integration = self.integration
        if integration and (integration.with_status("pending") or not integration.is_current):
            return True
        return bool(self.wants_update or self.to_merge or self.merging)

    @property
    def removable_additions(self) -> tuple[Addition, ...]:
        """The additions after the last permanent one."""
        ends = (n + 1 for n, each in enumerate(self.additions) if each.permanent)
        return self.additions[max(ends, default=0) :]

    @property
    def unreviewed(self) -> list[Addition]:
        """The additions that are not loopd's alone, and that have no approval yet."""
        return [each for each in self.additions if each.is_written and not each.approved]

    @property
    def is_merge_of_approved(self) -> bool:
        """Whether loopd alone has made the current tree, by merging approved changes."""
        is_known = bool(self.additions) and self.additions[-1].tree == self.tree
        return self.integration is not None and is_known and not self.unreviewed

    @property
    def scope(self) -> Scope | None:
        return self.active_plan.scope if self.active_plan else None

    @property
    def has_new_guidance(self) -> bool:
        """Whether the user has sent a message that no agent has acted on yet."""
        return self.guidance_seen < len(self.guidance)

    @property
    def unheard_messages(self) -> int:
        """How much of the guidance up to the last message for the coder is not acted on yet."""
        return max(self.guidance_told - self.guidance_seen, 0)

    @property
    def is_consulting(self) -> bool:
        """Whether the consultant has been started on the open question, and has no outcome."""
        return bool(self.consultations) and not self.consultations[-1].is_over

    @property
    def settled_questions(self) -> list[Consultation]:
        return [each for each in self.consultations if each.advice]

    @property
    def open_feedback(self) -> list[Feedback]:
        """The comments and failed checks that no coder has worked on yet."""
        return [each for each in self.feedback if each.answer is None]

    @property
    def violations(self) -> list[str]:
        """The protected paths that a coder has changed, and the user has not allowed."""
        return [
            path
            for path in self.protected
            if not any(stands_for(path, allowed) for allowed in self.allowed)
        ]

    @property
    def red_on_base(self) -> dict[str, Gated | None]:
        """The gates that are red on the base commit, with their result there if it is known."""
        red = (gate for gate, passed in self.baselines.items() if passed is False)
        return {gate: self.check_notes.base_failures.get(gate) for gate in red}

    def latest(self, phase: str) -> Round | None:
        """Return the last round of this review phase, if there is one."""
        return next((round for round in reversed(self.rounds) if round.phase == phase), None)

    def shown_to(self, phase: str) -> list[Round]:
        """Return the rounds that a reviewer sees.

        Those are its own, so that it stays independent. A judge also sees the draft.
        """
        shared = phase in (REVIEW_DRAFT, REVIEW_JUDGE)
        return [round for round in self.rounds if shared or round.phase == phase]

    def reviewed(self, phase: str, review: Reviewed, guidance: int | None = None) -> Self:
        """Return the progress with one more round, whose reviewer had so much of the guidance."""
        latest = self.latest(phase)
        number = latest.number + 1 if latest else 1
        known = len(self.guidance) if guidance is None else guidance
        round = Round(phase=phase, number=number, review=review, guidance=known)
        return self.replace(
            rounds=(*self.rounds, round),
            judged=self.judged | {phase: review.tree},
            settled=review.head,
        )

    def finishing(self, *phases: str) -> Self:
        """Return the progress with these phases finished, and none unfinished."""
        return self.replace(
            unfinished_phase=None, finished=tuple(dict.fromkeys((*self.finished, *phases)))
        )

    def answered(self, answer: str) -> Self:
        """Return the progress with this answer to each open round."""
        return self.replace(
            rounds=tuple(r.replace(answer=answer) if r.is_open else r for r in self.rounds)
        )

    def gate(self, phase: str) -> Gated | None:
        """Return this gate's result, if it is for the current tree."""
        result = self.gates.get(phase)
        return result if result and result.tree == self.tree else None

    def first_failure(self, phase: str) -> Gated | None:
        """Return this check's red result on the current tree, if it is still to be confirmed."""
        first = self.check_notes.first_failure
        is_current = first is not None and (first.phase, first.result.tree) == (phase, self.tree)
        return first.result if first and is_current else None

    def verdict(self, phase: str) -> Verdict | None:
        """Return this review's verdict, if it stands for the current tree."""
        if phase == PLAN_REVIEW and self.proposal and self.proposal.errors:
            return self.proposal.errors  # on any tree: no approval could make a plan of it
        latest = self.latest(phase)
        return latest.verdict if latest and self.judged.get(phase) == self.tree else None

    def is_green(self, phase: str) -> bool:
        result = self.gate(phase)
        return result is not None and result.passed

    def is_red(self, phase: str) -> bool:
        result = self.gate(phase)
        return result is not None and not result.passed

    def needs_baseline(self, phase: str) -> bool:
        """Return whether a red gate is still to be tried on the base commit.

        A plan's own commands test new work, so the base commit says nothing about them. Nor
        does it about a clean check, whose gates have passed in the workspace.
        """
        result = self.gate(phase)
        if result is None or result.passed or result.scope:
            return False
        return not result.is_clean_check and phase not in self.baselines

    def is_approved(self, phase: str) -> bool:
        verdict = self.verdict(phase)
        return verdict is not None and verdict.approved

    def is_rejected(self, phase: str) -> bool:
        verdict = self.verdict(phase)
        return verdict is not None and not verdict.approved
