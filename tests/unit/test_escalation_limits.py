"""When the state machine hands a run to the escalation, and what allowance that gets."""

import pytest

from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config
from loopd.runner.base import engine_choice
from loopd.runner.base.context import Context
from loopd.runner.outages import needs
from loopd.runner.prompts.escalation import account
from loopd.statemachine import events
from loopd.statemachine.events import Entry
from loopd.statemachine.events.checks import BaselineChecked
from loopd.statemachine.events.escalation import RunEscalated
from loopd.statemachine.fold import fold
from loopd.statemachine.limits import limit_reached
from loopd.statemachine.pipeline import Budget, FrozenInputs
from loopd.statemachine.plans.parser import parse_plan
from loopd.statemachine.results import (
    Coded,
    Gated,
    Planned,
    Prepared,
    Proposal,
    Receipt,
    Reviewed,
    Usage,
    Work,
)
from loopd.statemachine.table import next_state
from loopd.statemachine.verdict import Finding, Verdict
from loopd.storage.home import Home
from support.plans import queue

REJECTION = Verdict(verdict="CHANGES_REQUESTED", blocking=(Finding(id="F1", issue="wrong"),))
PLAN = parse_plan(queue("true", None))
SETTINGS = {
    "gate": ["check"],
    "adapters": {name: {"command": ["true", name]} for name in ("cheap", "strong", "judge")},
    "engines": {
        "coder": {"name": "cheap"},
        "reviewer": {"name": "judge", "fallback": ["strong"]},
        "docs": {"name": "cheap"},
        "escalation": {"name": "strong", "fallback": ["judge"]},
    },
    "sandbox": {"reviewer": "off"},
}


def advance(run, event):
    dest = next_state(run, event) if run else "queued"
    return fold(run, Entry(0, "", event, "", dest, "", ""))


def outcome(run, red):
    """Return the end of a step in a run that is never approved. With `red`, the gate fails."""
    tree = run.progress.tree
    if run.kind in ("agent", "address"):
        work = Work(head=str(run.steps), tree=str(run.steps))
        return events.PhaseCompleted(result=Coded(), work=work, usage=Usage(cost_usd=1))
    if run.progress.needs_baseline(run.state):
        return BaselineChecked(passed=False)
    results = {
        "prepare": Prepared(),
        "plan": Planned(proposal=Proposal(text=PLAN.text, plan=PLAN)),
        "gate": Gated(tree=tree, passed=not red, **red),
    }
    rejection = Reviewed(tree=tree, head=tree, verdict=REJECTION)
    return events.PhaseCompleted(result=results.get(run.kind, rejection))


def until_blocked(red=None, **settings):
    """Return the blocked run, a letter for each coder's call, and the run at the hand-over."""
    values = SETTINGS | settings
    created = events.RunCreated(
        **dict.fromkeys(["id", "name", "repo", "worktree", "branch", "base_branch"], "x"),
        **dict.fromkeys(["base", "base_tree"], "base"),
        pipeline=pipeline_of(Config.model_validate(values)),
        frozen_inputs=FrozenInputs(task="task", config=values),
    )
    return driven(advance(advance(None, created), events.RunStarted()), red)


def driven(run, red):
    calls, due = "", None
    while not run.stopped:
        limit = limit_reached(run)
        if limit:
            due = run if isinstance(limit, RunEscalated) else due
            run = advance(run, limit)
            continue
        step = events.StepStarted(step=run.steps + 1, phase=run.state)
        if run.kind in ("agent", "address"):
            step = step.replace(escalated=run.progress.escalation is not None)
            calls += "s" if step.escalated else "c"
        run = advance(run, step)
        run = advance(run, outcome(run, red or {}))
    return run, calls, due


def failure(code, tail=""):
    return {"receipts": (Receipt(command="check", exit_code=code, seconds=0),), "tail": tail}


@pytest.mark.parametrize(
    ("red", "settings", "reason", "calls"),
    [
        (None, {"max_rounds": 2}, "round_limit", "ccss"),
        (None, {"max_rounds": 9}, "stuck", "cccsss"),
        (None, {"budget": {"usd": 3}, "max_rounds": 9}, "budget", "ccc"),
        (failure(1), {"max_gate_fixes": 2}, "gate_failed", "cccss"),
        (failure(1), {"max_gate_fixes": 0}, "gate_failed", "cs"),
        (failure(1), {"budget": {"usd": 4}}, "budget", "cccc"),
        (failure(1), {"budget": {"usd": 5}}, "budget", "ccccs"),
        (failure(127, "sh: 1: ./new.sh: not found"), {}, "gate_failed", "ccccsss"),
        (failure(127, "bash: line 1: tox: command not found"), {}, "gate_failed", "cccc"),
        (failure(127, "cannot start tox: No such file or directory"), {}, "gate_failed", "cccc"),
        (failure(1), {"phases": ["implement", "gate"]}, "gate_failed", "c"),
        (None, {"plan": True, "max_rounds": 2}, "round_limit", ""),
    ],
)
def test_the_escalation_gets_one_fresh_allowance(red, settings, reason, calls):
    run, made, _ = until_blocked(red, **settings)
    assert (run.stop.reason, made) == (reason, calls)
    assert ("was tried" in run.stop.detail) == ("s" in calls and reason != "budget")


def test_one_that_waits_for_a_budget_still_gets_its_repair_and_no_stale_account():
    run, calls, _ = until_blocked(failure(1), max_gate_fixes=0, budget={"usd": 1})
    assert (run.stop.reason, calls) == ("budget", "c")
    run = advance(run, events.RunResumed(pipeline=run.pipeline.replace(budget=Budget())))
    assert driven(run, failure(1))[1] == "s"
    # If the gate is green by now, the next coder has nothing to take over.
    told = [phase for phase in ("address", "docs") if account(run.replace(state=phase))]
    assert told == ["address"]


@pytest.mark.parametrize(("waive", "takes_over"), [((), True), (("F1",), False)])
def test_one_that_is_added_to_a_blocked_run_takes_over_unless_the_block_is_settled(
    waive, takes_over
):
    run, _, _ = until_blocked(max_rounds=9, engines={"default": {"name": "cheap"}})
    pipeline = run.pipeline.replace(escalates=True)
    run = advance(run, events.RunResumed(pipeline=pipeline, waive=waive, message="Also this"))
    assert run.state == "address"
    assert isinstance(limit_reached(run), RunEscalated) == takes_over


def test_the_engines_before_and_after_the_hand_over(tmp_path):
    after, _, due = until_blocked()
    config = Config.model_validate(SETTINGS)

    def names(run, phase):
        found = engine_choice.candidates(config, run, run.pipeline.phase(phase))
        return [each.name for each in found]

    assert (names(due, "address"), names(due, "review")) == (["cheap"], ["judge", "strong"])
    after = after.replace(progress=after.progress.replace(coders=("cheap", "strong")))
    assert [names(after, phase) for phase in ("implement", "address", "review", "docs")] == [
        ["strong"], ["strong"], ["judge"], ["cheap"]
    ]  # fmt: skip
    # After a crash just before the hand-over, the scheduler must not wait for the reviewer.
    [(login, _server)] = needs.of_next_step(Context(Home(tmp_path), due)).engines
    assert login.startswith("strong:")
