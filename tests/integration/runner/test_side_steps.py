"""`parallel_checks`: a round's reviewers side by side, and the clean check beside them."""

import json

import pytest

from support.night import limit_once
from support.project import WAIT_FOR_RELEASE, answer, approve, reject, wait_until

REVIEWERS = ["review", "security", "api-compat"]
IS_CLEAN_CHECK = '[ "${PWD##*/}" = checkout ]'


def arrive(name="$LOOPD_PHASE"):
    return f'touch "$CONTROL/arrived.{name}"'


def wait_for(*names):
    missing = " || ".join(f'[ ! -e "$CONTROL/arrived.{name}" ]' for name in names)
    return f"while {missing}; do sleep 0.02; done"


def after_the_end_of(step):
    return f'until [ -e "$LOOPD_RUN_DIR/../../steps/{step:03}/exit.json" ]; do sleep 0.02; done'


def steps(project):
    """Return each step's phase with the event that ended it, in the order of those events."""
    entries = (entry for entry in project.history() if "usage" in entry["data"])
    return [(entry["data"]["phase"], entry["event"]) for entry in entries if entry["data"]["step"]]


def count_calls(project):
    return {phase: project.calls().count(phase) for phase in REVIEWERS}


@pytest.fixture(autouse=True)
def three_reviewers(project):
    project.configure(parallel_checks=None, phases=["implement", "gate", *REVIEWERS, "address"])
    project.script(**dict.fromkeys(REVIEWERS, approve()))


@pytest.mark.each_database
def test_all_are_at_work_at_once_and_docs_that_are_not_needed_cost_nothing(project):
    project.configure(phases=["implement", "gate", *REVIEWERS, "address", "docs"])
    meet = wait_for(*REVIEWERS, "check")
    project.script(
        **dict.fromkeys(REVIEWERS, f"{arrive()}; {meet}; {approve(docs_needed=False)}"),
        gate=f"if {IS_CLEAN_CHECK}; then {arrive('check')}; {meet}; fi",
    )
    assert project.run()["status"] == "done"
    phases = ["prepare", "implement", "gate", *REVIEWERS, "clean_check", "git"]
    assert steps(project) == [(phase, "phase_completed") for phase in phases]
    assert sorted(project.calls()) == sorted(["implement", "gate", "gate", *REVIEWERS])
    project.loopd("verify")
    [line] = (line for line in project.loopd("stats", "--json").json if line["phase"] == "security")
    assert (line["calls"], line["verdicts"]) == (1, 1)


def test_ids_follow_the_phases_and_a_rejection_does_not_wait_for_the_clean_check(project):
    hang_once = (
        f'if {IS_CLEAN_CHECK} && mkdir "$CONTROL/hung"; then {arrive("check")}; sleep 600; fi'
    )
    project.script(
        review=[f"{after_the_end_of(5)}; {reject('The first.')}", approve()],
        security=[f"{after_the_end_of(6)}; {reject('The second.')}", approve()],
        gate=hang_once,
        address="echo three > app.txt",
        **{"api-compat": [f"{wait_for('check')}; {reject('The third.')}", approve()]},
    )
    run = project.run()
    assert [(each["id"], each["phase"]) for each in run["findings"]] == [
        ("F1", "review"),
        ("F2", "security"),
        ("F3", "api-compat"),
    ]
    assert project.calls().count("address") == 1
    checks = [event for phase, event in steps(project) if phase == "clean_check"]
    assert checks == ["side_step_dropped", "phase_completed"]
    assert "clean_check" in project.loopd("history", "job").out.partition("side_step_dropped")[2]


def test_a_usage_limit_of_one_reviewer_holds_up_no_other(project):
    limited = project.config["adapters"]["scripted"] | {"env": {"ACCOUNT": "other"}}
    project.configure(
        adapters=project.config["adapters"] | {"limited": limited},
        engines={"default": {"name": "scripted"}, "review": {"name": "limited"}},
    )
    project.script(review=f"{limit_once('review', '2099-01-01T00:00:00Z')}; {approve()}")
    assert project.run("--no-wait", code=4)["reason"] == "usage_limit"
    ended = steps(project)
    assert ended[3:5] == [("security", "phase_completed"), ("api-compat", "phase_completed")]
    assert ended[-1] == ("review", "usage_limit_hit")

    # The limit is known by now, so the next run does not call that reviewer at all.
    second = project.loopd("run", "-t", "Two", "-n", "two", "-y", "--no-wait", "--json", code=4)
    assert second.json["reason"] == "usage_limit"
    assert count_calls(project) == {"review": 1, "security": 2, "api-compat": 2}

    assert project.resume("--now")["status"] == "done"
    assert count_calls(project) == {"review": 2, "security": 2, "api-compat": 2}
    project.loopd("verify")


def test_a_failure_counts_as_it_would_in_turn(project):
    project.script(security=answer("Fine by me."), review=[answer("Hm."), approve()])
    project.script(gate=f"! {IS_CLEAN_CHECK}")
    run = project.run(code=3)
    assert (run["reason"], run["phase"]) == ("verdict_malformed", "security")
    # Its side step was dropped while the first reviewer was asked again.
    assert count_calls(project) == {"review": 2, "security": 3, "api-compat": 1}
    project.script(security=approve())
    project.configure(max_gate_fixes=0)
    run = project.resume("--config", "loopd.toml", code=3)
    assert (run["reason"], run["phase"]) == ("gate_failed", "clean_check")


def test_a_reviewer_that_writes_voids_the_verdicts_beside_it(project):
    project.script(
        review=f"{after_the_end_of(5)}; {approve()}", security=f"echo x >> app.txt; {approve()}"
    )
    assert project.run(code=3)["reason"] == "reviewer_wrote"
    assert not any(phase in REVIEWERS and "completed" in event for phase, event in steps(project))
    project.script(review=approve(), security=approve())
    assert project.resume()["status"] == "done"


@pytest.mark.parametrize("ending", ["crash", "pause", "pause now", "tell", "cancel"])
def test_what_happens_in_the_middle_of_a_round(project, ending):
    project.script(
        review=f"{after_the_end_of(5)}; {wait_for('api-compat')}; {WAIT_FOR_RELEASE}; {approve()}",
        address="echo three > app.txt",
        **{"api-compat": f"{arrive()}; {WAIT_FOR_RELEASE.partition('; ')[2]}; {approve()}"},
    )
    process = project.run_until_waiting()
    expected = dict.fromkeys(REVIEWERS, 1)
    if ending == "crash":
        wait_until(lambda: project.calls().count("gate") == 2)
        process.kill()
    elif ending == "pause":
        project.loopd("pause", "job")
    elif ending == "tell":
        project.loopd("tell", "job", "Make it three")
        wait_until(lambda: "message_received" in project.events())
        expected = dict.fromkeys(REVIEWERS, 2)
    else:
        project.loopd(*(["cancel"] if ending == "cancel" else ["pause", "--now"]), "job")
        process.wait()
        assert not project.processes()
        assert ("security", "phase_completed") in steps(project)
        expected = {"review": 2, "security": 1, "api-compat": 2}
    project.release()
    process.wait()
    if ending != "cancel":
        assert project.resume()["status"] == "done"
        assert count_calls(project) == expected
    assert len(steps(project)) == project.events().count("step_started")
    project.loopd("verify")


def test_a_new_gate_ends_only_the_clean_check_of_a_crashed_run(project):
    project.configure(phases=["implement", "gate", "review"])
    project.script(
        review=f"{wait_for('check')}; {WAIT_FOR_RELEASE}; {approve()}",
        gate=f"if {IS_CLEAN_CHECK}; then {arrive('check')}; sleep 600; fi",
    )
    project.crash_while_waiting()
    project.configure(gate=["true"])
    project.resume("--queue", "--config", "loopd.toml")
    assert steps(project)[-1] == ("clean_check", "side_step_dropped")
    project.release()
    assert project.resume()["status"] == "done"
    assert project.calls().count("review") == 1


@pytest.mark.parametrize(
    ("config", "side_steps"),
    [
        ({"parallel_checks": False}, []),
        ({"limits": {"processes": 500}}, []),
        ({"phases": ["implement", "gate", "review", "address", "security"]}, ["clean_check"]),
    ],
)
def test_which_steps_wait_for_their_turn(project, config, side_steps):
    project.configure(**config)
    project.run()
    started = (json.loads(data) for [data] in project.sql("SELECT data FROM journal"))
    assert [each["phase"] for each in started if each.get("is_side")] == side_steps
