"""`loopd stats`."""

import pytest

from support import plans, plugin_example
from support.project import answer, approve, reject


@pytest.mark.each_database
def test_stats_count_rounds_findings_stops_and_cost_for_each_engine_and_phase(project):
    assert project.loopd("stats", "--json").json == []
    plugin_example.install(project)  # a dollar and 500,000 tokens for each call
    engines = {"default": {"name": "scripted"}, "review": {"name": "acme", "model": "big"}}
    project.configure(engines=engines, max_rounds=2, phases=["implement", "review", "address"])
    project.script(
        address="echo $$ >> app.txt",
        review=[approve(), reject("One"), answer("?"), approve(), reject("Two"), reject("Other")],
    )
    project.run()
    project.run()
    project.run(code=3)

    lines = {line["phase"]: line for line in project.loopd("stats", "--json").json}
    assert lines["review"] == lines["review"] | {
        "engine": "acme", "model": "big", "runs": 3, "calls": 6, "verdicts": 5, "malformed": 1,
        "judged": 3, "approved": 2, "first_round_share": 0.3333, "rounds_to_approval": 1.5,
        "findings": {"fixed": 2, "rebutted": 0, "waived": 0, "open": 1}, "tokens": 3_000_000,
        "cost_usd": 6, "cost_per_verdict": 1.2, "cost_per_fixed_finding": 3,
        "stops": {"round_limit": 1},
    }  # fmt: skip
    coder = ("first_round_share", "rounds_to_approval", "cost_usd", "unpriced_calls")
    assert [lines["implement"][key] for key in coder] == [0.3333, 1.5, None, 3]
    assert [lines["address"][key] for key in coder] == [0.5, 1, None, 2]
    output = project.loopd("stats").out
    assert "acme/big\n  review" in output
    assert max(map(len, output.splitlines())) <= 80
    assert project.loopd("stats", "--repo", project.root, "--json").json == []


def test_stats_count_a_coder_as_approved_only_once_all_reviewers_agree(project):
    project.configure(phases=["implement", "review", "security", "address"])
    project.script(
        address="echo $$ >> app.txt",
        review=[approve(), reject("One"), approve()],
        security=[reject("Other"), approve()],
    )
    project.run()
    lines = {line["phase"]: line for line in project.loopd("stats", "--json").json}
    phases = ("implement", "address", "review", "security")
    assert [lines[phase]["rounds_to_approval"] for phase in phases] == [3, 2, 1, 2]


def test_stats_judge_each_scope_and_the_plan_apart(project):
    project.configure(phases=["implement", "review", "address"])
    project.script(
        plan=answer(plans.queue(None, None)),
        plan_review=[plans.findings("Too vague."), approve()],
        implement=plans.WRITE_SCOPE,
    )
    project.run("--plan")
    lines = {line["phase"]: line for line in project.loopd("stats", "--json").json}
    figures = {phase: (line["judged"], line["rounds_to_approval"]) for phase, line in lines.items()}
    assert (figures["plan"], figures["plan_review"], figures["implement"]) == (
        (1, 2),
        (1, 2),
        (2, 1),
    )
