"""The driver's choice of its next action, with no repository, database or process."""

from dataclasses import dataclass, field

import pytest

from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config
from loopd.runner.driver import decision
from loopd.statemachine import events
from loopd.statemachine.event_parts import Stop
from loopd.statemachine.events.checks import SetupOutdated
from loopd.statemachine.fold import apply_event
from loopd.statemachine.pipeline import Budget, FrozenInputs
from loopd.statemachine.plans.parser import parse_plan
from loopd.storage.stop_requests import StopRequest
from support.plans import queue

CREATED = events.RunCreated(
    id="a", name="a", repo="/repo", worktree="/worktree", branch="loopd/a", base="c",
    base_tree="t", base_branch="main", frozen_inputs=FrozenInputs(task="Do it"),
    pipeline=pipeline_of(Config.model_validate({"gate": ["true"]})),
)  # fmt: skip
READY = apply_event(None, CREATED).replace(state="implement", checked_out=True, prepared=True)
STEP = events.StepStarted(step=1, phase="implement")
PAUSE = StopRequest("pause", "someone")
SCOPE_DONE = events.ScopeCompleted(label="1", title="First")
PLAN_ACCEPTED = events.PlanAccepted(plan=parse_plan(queue("true")))
WINDOW_CLOSED = Stop(reason="window_closed")
OUTAGE = events.RunDeferred(stop=Stop(reason="outage"))
RATE_LIMITED = events.UsageLimitHit(wake_at="2030-01-01T00:00:00+00:00")

NOTHING_IN_THE_WAY = {
    "stop_request": None,
    "outage": None,
    "workspace_exists": True,
    "files_are_synced": True,
    "remote_is_checked": True,
    "can_rebase": True,
    "why_setup_is_outdated": None,
    "plan_milestone": None,
    "reason_to_defer": None,
    "engine": None,
    "side_steps": [],
    "phase_is_confirmed": True,
}


@dataclass
class GivenFacts:
    answers: dict
    asked: list = field(default_factory=list)

    def __getattr__(self, name):
        self.asked.append(name)
        return lambda: (NOTHING_IN_THE_WAY | self.answers)[name]


def choose(run, **answers):
    return decision.next_action(run, GivenFacts(answers))


def test_a_step_in_flight_is_finished_without_a_look_at_anything():
    facts = GivenFacts({"stop_request": PAUSE, "workspace_exists": False})
    assert decision.next_action(READY.replace(step=STEP), facts) == decision.FinishStep(STEP)
    assert facts.asked == []


def test_a_queued_run_with_an_open_step_starts_even_if_it_is_to_pause():
    queued = READY.replace(state="queued")
    assert choose(queued, stop_request=PAUSE) == decision.HonourRequest(PAUSE)
    assert choose(queued.replace(step=STEP), stop_request=PAUSE) == decision.LeaveQueue()


def test_each_rule_wins_over_all_those_after_it():
    run = READY.replace(
        interactive=True,
        progress=READY.progress.replace(rebase_onto="main"),
        pipeline=READY.pipeline.replace(budget=Budget(seconds=1)),
    )
    rules = [
        ("stop_request", PAUSE, decision.HonourRequest(PAUSE)),
        ("outage", OUTAGE, decision.RecordEvent(OUTAGE)),
        ("workspace_exists", False, decision.RecordEvent(events.WorktreeLost())),
        ("files_are_synced", False, decision.SyncFiles()),
        ("can_rebase", True, decision.Rebase()),
        ("why_setup_is_outdated", "why", decision.RecordEvent(SetupOutdated(detail="why"))),
        ("plan_milestone", SCOPE_DONE, decision.RecordEvent(SCOPE_DONE)),
        (
            "reason_to_defer",
            WINDOW_CLOSED,
            decision.RecordEvent(events.RunDeferred(stop=WINDOW_CLOSED)),
        ),
        ("engine", RATE_LIMITED, decision.RecordEvent(RATE_LIMITED)),
        ("phase_is_confirmed", False, decision.AskAboutPhase()),
    ]
    for first, (_, _, action) in enumerate(rules):
        answers = {"can_rebase": False} | {name: answer for name, answer, _ in rules[first:]}
        assert choose(run, **answers) == action
    assert choose(run, can_rebase=False) == decision.StartStep(((run.state, None),))

    over_budget = choose(run.replace(seconds=2), can_rebase=False, reason_to_defer=WINDOW_CLOSED)
    assert over_budget.event.stop.reason == "budget"


@pytest.mark.parametrize(
    ("interactive", "action"),
    [(True, decision.AskAboutPlan()), (False, decision.RecordEvent(PLAN_ACCEPTED))],
)
def test_only_an_interactive_run_asks_about_its_plan(interactive, action):
    assert choose(READY.replace(interactive=interactive), plan_milestone=PLAN_ACCEPTED) == action


def test_a_run_that_has_no_worktree_yet_neither_misses_it_nor_asks():
    new = READY.replace(state="prepare", checked_out=False, interactive=True)
    assert choose(new, workspace_exists=False, phase_is_confirmed=False) == decision.StartStep(
        ((new.state, None),)
    )
