"""Properties of the table and the fold, over random sequences of events."""

import itertools
import logging
import random
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config
from loopd.statemachine import events, guards, side_steps, table
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events import Entry
from loopd.statemachine.events import forge as forge_events
from loopd.statemachine.events.checks import (
    BaselineChecked,
    CheckFailedOnce,
    GateChangedFiles,
    SetupOutdated,
    SideStepDropped,
)
from loopd.statemachine.events.messages import MessageReceived
from loopd.statemachine.fold import fold
from loopd.statemachine.forge_parts import Feedback, FollowUp, ReviewComment
from loopd.statemachine.limits import limit_reached
from loopd.statemachine.pipeline import FrozenInputs
from loopd.statemachine.plans.parser import parse_plan
from loopd.statemachine.results import (
    Coded,
    Conversation,
    Delivered,
    Gated,
    Planned,
    Prepared,
    Proof,
    Proposal,
    Reviewed,
    Withheld,
    Work,
)
from loopd.statemachine.states import SUSPENDED
from loopd.statemachine.table import InvalidTransition, next_state
from loopd.statemachine.verdict import Finding, Verdict
from support.plans import queue

APPROVAL = Verdict(verdict="APPROVED")
REJECTION = Verdict(verdict="CHANGES_REQUESTED", blocking=(Finding(issue="wrong"),))
CUSTOM = {"lint": {"kind": "gate"}, "security": {"kind": "review"}, "tidy": {"kind": "agent"}}
LIMITS = {"gate": ["true"], "phase": CUSTOM, "max_rounds": 2, "max_gate_fixes": 1}
PIPELINES = [
    pipeline_of(
        Config.model_validate(
            LIMITS | {"phases": phases.split(), "prove_tests": "security" in phases}
        ),
        product,
    )
    for product, phases in (
        ("branch", "implement gate review address docs git"),
        ("branch", "implement gate review"),
        ("branch", "implement tidy lint gate review security address docs git"),
        ("branch", "implement gate review address docs security lint"),
        ("branch", "plan implement gate review security address docs git"),
        ("branch", "plan implement gate"),
        ("plan", "review"),
        ("review", "review"),
    )
]
PIPELINES += [PIPELINES[n].replace(escalates=True, max_rounds=1) for n in (2, 4)]
PLAN = parse_plan(queue("true", None))
PROPOSAL = Proposal(text=PLAN.text, plan=PLAN)
MALFORMED = Proposal(text="?", errors=REJECTION)
FOLLOW_UP = FollowUp(feedback=Feedback(comments=(ReviewComment(id="1", author="a", body="b"),)))
# A tree is (code, docs). With few values, old trees recur, which tests for stale evidence.
TREES = [f"{code}.{docs}" for code in "abc" for docs in "xy"]


@pytest.fixture(autouse=True, scope="module")
def quiet_library():
    """The library logs each event that the table refuses, and a walk tries many thousands."""
    logging.getLogger("transitions").setLevel(logging.ERROR)
    yield
    logging.getLogger("transitions").setLevel(logging.NOTSET)


class Simulation:
    """Applies events to a run, and tracks gates and approvals independently of the fold."""

    def __init__(self, pipeline):
        created = events.RunCreated(
            **dict.fromkeys(["id", "name", "repo", "worktree", "branch", "base_branch"], "x"),
            base="a.x",
            base_tree="a.x",
            pipeline=pipeline,
            frozen_inputs=FrozenInputs(task="task"),
        )
        self.run = fold(None, Entry(1, "", created, "queued", "queued", "", ""))
        self.tree = "a.x"
        self.gates = {}
        self.approvals = {}
        self.scopes = []
        self.last_event = created

    def apply(self, event):
        source = self.run.state
        dest = next_state(self.run, event)
        self.run = fold(self.run, Entry(self.run.seq + 1, "", event, source, dest, "", ""))
        self.last_event = event
        source = getattr(event, "phase", None) or source
        work = getattr(event, "work", None)
        if work:
            self.tree = work.tree
        result = getattr(event, "result", None)
        if isinstance(result, Gated):
            self.gates[source] = result.tree if result.passed else None
        if isinstance(result, Reviewed):
            self.approvals[source] = result.tree if result.verdict == APPROVAL else None
        if isinstance(event, events.ScopeCompleted):
            self.check_evidence(self.run.pipeline.per_scope)
            self.scopes.append(event.label)
            self.approvals = {}
            if self.run.progress.scope:  # the next scope adds its own commands to the gate
                self.gates = {}
        if dest == "done":
            assert not self.run.pipeline.scoped or {"1", "2"} <= {s[0] for s in self.scopes}
            self.check_evidence(self.run.pipeline.names())
            assert not (self.run.progress.withheld or self.run.progress.open_feedback)
            assert self.run.tests_proven or not self.run.pipeline.proves_tests
            if self.run.pipeline.clean_check_name:
                assert self.gates.get("clean_check") == self.tree

    def check_evidence(self, phases):
        for gate in set(self.run.pipeline.names("gate")) & set(phases):
            assert self.gates.get(gate) == self.tree
        for review in set(self.run.pipeline.names("review")) & set(phases):
            assert (self.approvals.get(review) or "-")[0] == self.tree[0]

    def work(self, tree):
        return Work(head=tree, tree=tree, docs_only=tree[0] == self.tree[0])

    def good_event(self):
        """Return the next event for a run in which every agent and gate succeeds."""
        run = self.run
        if run.state == "queued":
            return events.RunStarted()
        is_starting = isinstance(self.last_event, events.StepStarted)
        for phase in side_steps.candidates(run) if is_starting else ():
            return events.StepStarted(step=run.steps + 1, phase=phase.name, is_side=True)
        if run.step is None and run.side_steps:
            return self.out_of_turn(run.side_starts[0], self.tree, is_good=True)
        if run.step is None and run.state == "next_scope":
            return events.ScopeCompleted(label=run.progress.scope.label, title="")
        if run.step is None and run.state == "plan_review" and run.progress.is_approved(run.state):
            return events.PlanAccepted(plan=PLAN)
        if run.step is None:
            return limit_reached(run) or events.StepStarted(step=run.steps + 1, phase=run.state)
        if run.kind == "gate" and run.progress.is_red(run.state):
            return BaselineChecked(passed=True)
        if run.kind in ("agent", "address"):
            changed = "b.x" if run.pipeline.scoped and self.tree == "a.x" else self.tree
            return events.PhaseCompleted(result=Coded(), work=self.work(changed))
        approval = Reviewed(tree=self.tree, head=self.tree, verdict=APPROVAL)
        results = {
            "prepare": Prepared(),
            "gate": Gated(tree=self.tree, passed=True),
            "clean_check": Gated(tree=self.tree, passed=True, inputs=self.tree),
            "prove_tests": Proof(tree=self.tree, base=run.review_base, outcome="proven"),
            "plan": Planned(proposal=PROPOSAL),
            **dict.fromkeys(("plan_review", "review", "opinion"), approval),
            **dict.fromkeys(("git", "deliver"), Delivered(tree=self.tree)),
        }
        return events.PhaseCompleted(result=results[run.kind])

    def out_of_turn(self, step, tree, *, is_good):
        """Return the outcome of a side step that is collected. A red check is dropped."""
        own = {"step": step.step, "phase": step.phase, "is_out_of_turn": True}
        if step.phase != "clean_check":
            result = Reviewed(tree=tree, head=tree, verdict=APPROVAL if is_good else REJECTION)
            return events.PhaseCompleted(result=result, **own)
        if is_good:
            return events.PhaseCompleted(result=Gated(tree=tree, passed=True, inputs=tree), **own)
        return SideStepDropped(detail="red", **own)

    def random_event(self, rng):
        """Return any event at all, whether or not it makes sense in this state."""
        tree = rng.choice(TREES)
        judged = rng.choice([self.tree, self.tree, *TREES])
        stop = Stop(reason="fault")
        phase = rng.choice([None, *self.run.pipeline.names()])
        protected_work = self.work(tree).replace(protected=("Makefile",))
        withheld = Withheld(phase="implement", problem="a secret", paths=("a",))
        withheld_work = self.work(self.tree).replace(withheld=withheld)
        # The runner, not the table, ensures that only a planner plans and who may split a scope.
        proposal = rng.choice([PROPOSAL, MALFORMED])
        proposals = []
        if self.run.kind == "plan":
            proposals.append(Planned(proposal=proposal))
        if guards.may_split(self.run):
            proposals.append(Coded(split=proposal))
        transient, message = rng.random() < 0.5, rng.choice([None, "more"])
        makers = [
            *(partial(events.PhaseCompleted, result=result) for result in proposals * 4),
            lambda: events.PhaseCompleted(result=Coded(), work=self.work(tree)),
            lambda: events.PhaseCompleted(result=Coded(), work=protected_work),
            lambda: events.PhaseCompleted(
                result=Coded(refusal="no"), work=self.work(tree).replace(draft="d")
            ),
            lambda: events.PhaseCompleted(result=Gated(tree=judged, passed=False)),
            lambda: events.PhaseCompleted(result=Gated(tree=judged, passed=True)),
            lambda: events.PhaseCompleted(result=Reviewed(tree=judged, head="", verdict=REJECTION)),
            lambda: events.PhaseCompleted(result=Reviewed(tree=judged, head="", verdict=APPROVAL)),
            lambda: events.PhaseCompleted(result=Delivered(tree=judged)),
            lambda: events.PhaseCompleted(result=Coded(refusal="no"), work=withheld_work),
            lambda: CheckFailedOnce(result=Gated(tree=judged, passed=False)),
            lambda: GateChangedFiles(work=self.work(tree), committed=("a",)),
            lambda: SetupOutdated(detail="why"),
            lambda: events.StepInterrupted(work=self.work(tree).replace(lost=True)),
            lambda: events.ChangesAdopted(work=self.work(tree)),
            lambda: events.StepInterrupted(work=self.work(tree)),
            lambda: events.StepFailed(stop=stop, transient=transient),
            lambda: events.QuestionAsked(stop=stop),
            lambda: events.VerdictMalformed(problem="x"),
            lambda: events.UsageLimitHit(wake_at="later"),
            lambda: events.RunBlocked(stop=stop),
            lambda: events.RunResumed(from_phase=phase, message=message),
            lambda: events.RunResumed(from_phase="git"),
            lambda: MessageReceived(message="more"),
            lambda: forge_events.FollowUpQueued(follow_up=FOLLOW_UP, queue=True),
            lambda: forge_events.FollowUpLimitHit(follow_up=FOLLOW_UP, stop=stop),
            lambda: forge_events.ChangesRequested(
                feedback=FOLLOW_UP.feedback, queue=rng.random() < 0.5
            ),
            forge_events.FollowUpDropped,
            events.PhaseSkipped,
            events.WorktreeLost,
            events.RunPaused,
        ]
        for step in self.run.side_starts:
            own = {"step": step.step, "phase": step.phase, "is_out_of_turn": True}
            makers += 3 * [
                partial(self.out_of_turn, step, judged, is_good=rng.random() < 0.5),
                partial(SideStepDropped, detail="it failed", **own),
            ]
        return rng.choice(makers)()

    def random_walk(self, rng, length=80):
        """Apply a mix of good and random events, and yield the run after each valid one."""
        share_of_random_events = rng.choice([0.1, 0.3, 0.7])
        for _ in range(length):
            if rng.random() < share_of_random_events:
                event = self.random_event(rng)
            else:
                event = self.remedy() if self.run.stopped else self.good_event()
            if self.run.pipeline.product != "branch" and _is_about_a_worktree(event):
                continue
            try:
                self.apply(event)
            except InvalidTransition:
                continue
            yield self.run

    def remedy(self):
        """Return the resume that the stop's `next` command asks for."""
        match self.run.stop.remedy.split():
            case ["--max-rounds", rounds]:
                return events.RunResumed(pipeline=self.run.pipeline.replace(max_rounds=int(rounds)))
            case ["--from", phase]:
                return events.RunResumed(from_phase=phase)
        return events.RunResumed()


def _is_about_a_worktree(event):
    return (
        isinstance(event, SetupOutdated | forge_events.ForgeEvent | forge_events.ChangesRequested)
        or getattr(event, "work", None)
        or isinstance(getattr(event, "result", None), Gated)
    )


walks = given(st.sampled_from(PIPELINES), st.randoms(use_true_random=True))


@settings(max_examples=400)
@walks
def test_done_needs_a_green_gate_and_an_approval_of_the_final_tree(pipeline, rng):
    simulation = Simulation(pipeline)
    for run in simulation.random_walk(rng):
        assert run.progress.tree == simulation.tree
        assert len({step.phase for step in run.open_steps}) == len(run.open_steps)


@settings(max_examples=200)
@walks
def test_every_stopped_run_can_be_cancelled_or_finished(pipeline, rng):
    simulation = Simulation(pipeline)
    for run in simulation.random_walk(rng, rng.randrange(10, 60)):
        if run.state in SUSPENDED:
            assert next_state(run, events.RunCancelled()) == "cancelled"
            assert next_state(run, simulation.remedy()) in (
                "prepare",
                "clean_check",
                "prove_tests",
                *pipeline.names(),
            )
    # Following the advice of each stop must end in done.
    simulation.apply(events.RunResumed())
    for _ in range(100):
        if simulation.run.state == "done":
            break
        if (
            simulation.run.progress.has_unfinished_work
            and not simulation.run.stopped
            and not simulation.run.open_steps
        ):
            simulation.apply(events.ChangesAdopted(work=simulation.work(simulation.tree)))
        simulation.apply(simulation.remedy() if simulation.run.stopped else simulation.good_event())
    assert simulation.run.state == "done"


def test_the_walks_reach_every_state_and_catch_a_missing_guard(monkeypatch):
    def walk():
        pairs = itertools.product(PIPELINES, range(60))
        return {
            state
            for pipeline, seed in pairs
            for run in Simulation(pipeline).random_walk(random.Random(seed))
            for state in (run.state, run.step and run.step.is_side and f"side {run.state}")
        }

    assert walk() >= {
        "done",
        "clean_check",
        "side clean_check",
        "side security",
        *SUSPENDED,
        *(name for p in PIPELINES for name in p.names()),
    }
    unguarded = [
        table.Transition(r.event, r.sources, r.dest) if r.guard is guards.proven else r
        for r in table.TABLE
    ]
    monkeypatch.setattr(table, "TABLE", unguarded)
    monkeypatch.setattr(table, "_router", table.lru_cache(table._Router))
    with pytest.raises(AssertionError):
        walk()


def test_a_reviewer_does_not_continue_a_conversation_about_code_that_has_changed():
    simulation = Simulation(pipeline_of(Config(phases=["review"])))
    while simulation.run.state != "review" or not simulation.run.step:
        simulation.apply(simulation.good_event())
    simulation.apply(events.StepInterrupted(conversation=Conversation(engine="x", id="1")))
    assert simulation.run.conversation
    simulation.apply(events.ChangesAdopted(work=simulation.work("b.x")))
    assert (simulation.run.state, simulation.run.conversation) == ("review", None)


def test_rounds_count_from_when_all_reviewers_last_approved_the_same_tree():
    def last_round(*verdicts):
        run = Simulation(PIPELINES[2]).run
        progress = run.progress
        for phase, tree, verdict in verdicts:
            progress = progress.reviewed(phase, Reviewed(tree=tree, head=tree, verdict=verdict))
        return run.replace(progress=progress).last_round

    first = [("review", "a", APPROVAL), ("security", "a", REJECTION)]
    second = [("review", "b", REJECTION), ("security", "b", APPROVAL), ("review", "c", APPROVAL)]
    assert last_round(*first, *second) == 2
    assert last_round(*first, *second, ("security", "c", APPROVAL)) == 3 + 2


def test_a_cancelled_run_accepts_nothing():
    simulation = Simulation(PIPELINES[0])
    simulation.apply(events.RunCancelled())
    with pytest.raises(InvalidTransition):
        simulation.apply(events.RunResumed())


def test_replay_applies_the_recorded_state_and_does_not_decide_again():
    run = Simulation(PIPELINES[0]).run
    assert next_state(run, events.RunStarted()) == "prepare"
    assert fold(run, Entry(2, "", events.RunStarted(), "queued", "docs", "", "")).state == "docs"


def test_a_request_for_changes_starts_the_count_of_follow_ups_anew_even_in_the_queue():
    def count_after(event):
        simulation = Simulation(PIPELINES[0])
        run = simulation.run
        simulation.run = run.replace(following=run.following.replace(count=2))
        simulation.apply(event)
        return simulation.run.following.count

    assert count_after(events.RunResumed(queue=True)) == 2
    assert count_after(forge_events.ChangesRequested(feedback=FOLLOW_UP.feedback, queue=True)) == 0
