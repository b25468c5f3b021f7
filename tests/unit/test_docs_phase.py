"""When the reviewers' word saves the `docs` step, with no repository or process."""

import json

import pytest

from loopd.config.pipelines import pipeline_of
from loopd.config.schema import Config
from loopd.providers.codex import _strict_schema
from loopd.runner.prompts.rules import verdict_schema
from loopd.statemachine import docs_phase, events
from loopd.statemachine.fold import fold
from loopd.statemachine.pipeline import FrozenInputs
from loopd.statemachine.results import Coded, Delivered, Prepared, Reviewed, Work
from loopd.statemachine.table import next_state
from loopd.statemachine.verdict import parse_verdict

TWO_REVIEWS = ["implement", "review", "security", "address", "docs", "git"]
SKIP = events.PhaseSkipped(by_reviewers=True)


def after(run, *happenings):
    for event in happenings:
        dest = next_state(run, event) if run else "queued"
        run = fold(run, events.Entry(1, "", event, "", dest, "", ""))
    return run


def coded(tree):
    return events.PhaseCompleted(result=Coded(), work=Work(head=tree, tree=tree))


def reviewed(tree="new", verdict="APPROVED", **fields):
    given = parse_verdict(json.dumps({"verdict": verdict, **fields}))
    return events.PhaseCompleted(result=Reviewed(tree=tree, head=tree, verdict=given))


def implemented(phases=TWO_REVIEWS):
    created = events.RunCreated(
        **dict.fromkeys(["id", "name", "repo", "worktree", "branch", "base_branch"], "x"),
        base="old",
        base_tree="old",
        pipeline=pipeline_of(Config.model_validate({"phases": phases, "gate": []})),
        frozen_inputs=FrozenInputs(task="task"),
    )
    prepared = events.PhaseCompleted(result=Prepared())
    return after(None, created, events.RunStarted(), prepared, coded("new"))


@pytest.mark.parametrize("word", [False, True, None, "false", 0])
def test_every_reviewer_must_say_false(word):
    for words in ((False, word), (word, False)):
        run = after(implemented(), *(reviewed(docs_needed=each) for each in words))
        assert (run.state, docs_phase.may_be_skipped(run)) == ("docs", word is False)


def test_later_verdicts_decide_anew_and_the_user_can_insist():
    unneeded = reviewed(docs_needed=False)
    delivered = events.PhaseCompleted(result=Delivered(tree="new"))
    done = after(implemented(), unneeded, unneeded, SKIP, delivered)
    assert done.state == "done"
    assert after(done, events.RunResumed(from_phase="git")).state == "git"

    insisted = after(done, events.RunResumed(from_phase="docs"))
    assert insisted.state == "docs" and not docs_phase.may_be_skipped(insisted)
    assert not docs_phase.is_skipped(after(insisted, coded("new")))

    one_again = after(done, events.RunResumed(from_phase="security"))
    assert docs_phase.depends_on(one_again, "security")
    assert docs_phase.may_be_skipped(after(one_again, unneeded))
    changed_mind = after(one_again, reviewed(docs_needed=True))
    assert changed_mind.state == "docs" and not docs_phase.may_be_skipped(changed_mind)


def test_a_waived_rejection_saves_nothing():
    blocking = [{"id": "F1", "issue": "Wrong."}]
    rejection = reviewed(verdict="CHANGES_REQUESTED", blocking=blocking, docs_needed=False)
    run = after(implemented(), reviewed(docs_needed=False), rejection)
    run = after(run, events.RunResumed(waive=("F1",)))
    assert run.state == "docs" and not docs_phase.may_be_skipped(run)


def test_only_a_review_before_docs_has_the_key_and_may_leave_it_open():
    run = implemented(["implement", "review", "address", "docs", "security", "git"])
    strict = _strict_schema(verdict_schema(run, "review"))
    assert "null" in strict["properties"]["docs_needed"]["type"]
    assert "docs_needed" not in verdict_schema(run, "security")["properties"]
    assert not docs_phase.depends_on(implemented(["implement", "review"]), "review")

    run = after(run, reviewed(docs_needed=False), SKIP, reviewed())
    assert run.state == "git"
