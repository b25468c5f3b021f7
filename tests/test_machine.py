"""Properties of the table and the fold, over random sequences of events."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopd.runner.config import Config
from loopd.runner.pipelines import pipeline_of
from loopd.statemachine import events, guards, table
from loopd.statemachine.events import Entry, Stop
from loopd.statemachine.fold import fold
from loopd.statemachine.limits import limit_reached
from loopd.statemachine.pipeline import Brief
from loopd.statemachine.results import (
    Coded,
    Conversation,
    Delivered,
    Gated,
    Prepared,
    Reviewed,
    Work,
)
from loopd.statemachine.states import RESTING
from loopd.statemachine.table import Refused, next_state
from loopd.statemachine.verdict import Finding, Verdict

APPROVAL = Verdict(verdict="APPROVED")
REJECTION = Verdict(verdict="CHANGES_REQUESTED", blocking=(Finding(issue="wrong"),))
CUSTOM = {"lint": {"kind": "gate"}, "security": {"kind": "review"}, "tidy": {"kind": "agent"}}
PIPELINES = [
    pipeline_of(
        Config.model_validate(
            {
                "gate": ["true"],
                "phase": CUSTOM,
                "phases": phases.split(),
                "max_rounds": 2,
                "max_gate_fixes": 1,
            }
        )
    )
    for phases in (
        "implement gate review address docs git",
        "implement gate review",
        "implement tidy lint gate review security address docs git",
        "implement gate review address docs security lint",
    )
]
# A tree is (code, docs). With few values, old trees come back and stale evidence gets a chance.
TREES = [f"{code}.{docs}" for code in "abc" for docs in "xy"]


class Witness:
    """Applies events, and keeps its own simple account of the evidence, apart from the fold's."""

    def __init__(self, pipeline):
        created = events.RunCreated(
            **dict.fromkeys(["id", "name", "repo", "worktree", "branch", "base_branch"], "x"),
            base="a.x",
            base_tree="a.x",
            pipeline=pipeline,
            brief=Brief(task="task"),
        )
        self.run = fold(None, Entry(1, "", created, "queued", "queued", "", ""))
        self.tree, self.gates, self.approvals = "a.x", {}, {}

    def apply(self, event):
        source, dest = self.run.state, next_state(self.run, event)
        self.run = fold(self.run, Entry(self.run.seq + 1, "", event, source, dest, "", ""))
        if work := getattr(event, "work", None):
            self.tree = work.tree
        result = getattr(event, "result", None)
        if isinstance(result, Gated):
            self.gates[source] = result.tree if result.passed else None
        if isinstance(result, Reviewed):
            self.approvals[source] = result.tree if result.verdict == APPROVAL else None
        if dest == "done":
            self.check_evidence()

    def check_evidence(self):
        for gate in self.run.pipeline.names("gate"):
            assert self.gates.get(gate) == self.tree
        for review in self.run.pipeline.names("review"):
            assert (self.approvals.get(review) or "-")[0] == self.tree[0]

    def work(self, tree):
        return Work(head=tree, tree=tree, docs_only=tree[0] == self.tree[0])

    def good_event(self):
        """What happens next if every agent and gate does well."""
        run = self.run
        if run.state == "queued":
            return events.RunStarted()
        if run.step is None:
            return limit_reached(run) or events.StepStarted(step=run.steps + 1, phase=run.state)
        if run.kind == "gate" and run.progress.is_red(run.state):
            return events.BaselineChecked(passed=True)
        if run.kind in ("agent", "address"):
            return events.PhaseCompleted(result=Coded(), work=self.work(self.tree))
        results = {
            "prepare": Prepared(),
            "gate": Gated(tree=self.tree, passed=True),
            "review": Reviewed(tree=self.tree, head=self.tree, verdict=APPROVAL),
            "git": Delivered(tree=self.tree),
        }
        return events.PhaseCompleted(result=results[run.kind])

    def random_event(self, dice):
        """Any event at all, whether or not it makes sense here."""
        tree, judged = dice.choice(TREES), dice.choice([self.tree, self.tree, *TREES])
        stop, phase = Stop(reason="x"), dice.choice([None, *self.run.pipeline.names()])
        spoiled = self.work(tree).but(protected=("Makefile",))
        return dice.choice(
            [
                events.PhaseCompleted(result=Coded(), work=self.work(tree)),
                events.PhaseCompleted(result=Coded(), work=spoiled),
                events.PhaseCompleted(
                    result=Coded(refusal="no"), work=self.work(tree).but(draft="d")
                ),
                events.PhaseCompleted(result=Gated(tree=judged, passed=False)),
                events.PhaseCompleted(result=Gated(tree=judged, passed=True)),
                events.PhaseCompleted(result=Reviewed(tree=judged, head="", verdict=REJECTION)),
                events.PhaseCompleted(result=Reviewed(tree=judged, head="", verdict=APPROVAL)),
                events.PhaseCompleted(result=Delivered(tree=judged)),
                events.ChangesAdopted(work=self.work(tree)),
                events.StepInterrupted(work=self.work(tree)),
                events.StepFailed(stop=stop, passing=dice.random() < 0.5),
                events.QuestionAsked(stop=stop),
                events.VerdictMalformed(problem="x"),
                events.UsageLimitHit(wake_at="later"),
                events.RunBlocked(stop=stop),
                events.RunResumed(from_phase=phase, message=dice.choice([None, "more"])),
                events.RunResumed(from_phase="git"),
                events.PhaseSkipped(),
                events.WorktreeLost(),
                events.RunPaused(),
            ]
        )

    def wander(self, dice, length=80):
        chaos = dice.choice([0.1, 0.3, 0.7])
        for _ in range(length):
            if dice.random() < chaos:
                event = self.random_event(dice)
            else:
                event = self.remedy() if self.run.stopped else self.good_event()
            try:
                self.apply(event)
            except Refused:
                continue
            yield self.run

    def remedy(self):
        """The resume that the stop's own `next` command asks for."""
        match self.run.stop.remedy.split():
            case ["--max-rounds", rounds]:
                return events.RunResumed(pipeline=self.run.pipeline.but(max_rounds=int(rounds)))
            case ["--from", phase]:
                return events.RunResumed(from_phase=phase)
        return events.RunResumed()


walks = given(st.sampled_from(PIPELINES), st.randoms(use_true_random=True))


@settings(max_examples=400)
@walks
def test_done_needs_a_green_gate_and_an_approval_of_the_final_tree(pipeline, dice):
    witness = Witness(pipeline)
    for run in witness.wander(dice):
        assert run.progress.tree == witness.tree


@settings(max_examples=200)
@walks
def test_every_resting_state_has_a_way_out(pipeline, dice):
    witness = Witness(pipeline)
    for run in witness.wander(dice, dice.randrange(10, 60)):
        if run.state in RESTING:
            assert next_state(run, events.RunCancelled()) == "cancelled"
            assert next_state(run, witness.remedy()) in ("prepare", *pipeline.names())
    # And that way leads somewhere: following each stop's advice ends in done.
    witness.apply(events.RunResumed())
    for _ in range(100):
        if witness.run.state == "done":
            break
        if witness.run.progress.draft and not witness.run.stopped and not witness.run.step:
            witness.apply(events.ChangesAdopted(work=witness.work(witness.tree)))
        witness.apply(witness.remedy() if witness.run.stopped else witness.good_event())
    assert witness.run.state == "done"


def test_the_walks_reach_every_state_and_catch_a_missing_guard(monkeypatch):
    def walk():
        pairs = itertools.product(PIPELINES, range(60))
        return {
            run.state
            for pipeline, seed in pairs
            for run in Witness(pipeline).wander(random.Random(seed))
        }

    assert walk() >= {"done", *RESTING, *PIPELINES[2].names()}
    unguarded = [
        table.Row(r.event, r.sources, r.dest) if r.guard is guards.proven else r
        for r in table.TABLE
    ]
    monkeypatch.setattr(table, "TABLE", unguarded)
    monkeypatch.setattr(table, "_router", table.lru_cache(table._Router))
    with pytest.raises(AssertionError):
        walk()


def test_a_reviewer_does_not_continue_a_conversation_about_code_that_has_changed():
    witness = Witness(pipeline_of(Config(phases=["review"])))
    while witness.run.state != "review" or not witness.run.step:
        witness.apply(witness.good_event())
    witness.apply(events.StepInterrupted(conversation=Conversation(engine="x", id="1")))
    assert witness.run.conversation
    witness.apply(events.ChangesAdopted(work=witness.work("b.x")))
    assert (witness.run.state, witness.run.conversation) == ("review", None)


def test_a_cancelled_run_accepts_nothing():
    witness = Witness(PIPELINES[0])
    witness.apply(events.RunCancelled())
    with pytest.raises(Refused):
        witness.apply(events.RunResumed())


def test_replay_applies_the_recorded_state_and_does_not_decide_again():
    run = Witness(PIPELINES[0]).run
    assert next_state(run, events.RunStarted()) == "prepare"
    assert fold(run, Entry(2, "", events.RunStarted(), "queued", "docs", "", "")).state == "docs"
