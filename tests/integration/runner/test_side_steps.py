"""`parallel_checks`: a round's reviewers side by side, and the clean check beside them."""

import json
import shutil
import signal
import time

import pytest

from support import harnesses, team
from support.integration import KEEP_BOTH, Landing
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


def test_a_new_file_in_the_workspace_voids_the_verdict_of_the_reviewer_that_made_it(project):
    project.script(
        review=f"{after_the_end_of(5)}; {approve()}",
        security=f'echo x > "$(echo "$LOOPD_HOME"/worktrees/*)/new.txt"; {approve()}',
    )
    assert project.run(code=3)["reason"] == "reviewer_wrote"
    assert ("security", "side_step_dropped") in steps(project)


def test_a_supervisor_that_is_killed_alone_is_noticed_while_the_others_run(project):
    hold = WAIT_FOR_RELEASE.partition("; ")[2]
    project.script(
        review=[f"{after_the_end_of(7)}; {WAIT_FOR_RELEASE}; {approve()}", approve()],
        security=f"{hold}; {approve()}",
    )
    process = project.run_until_waiting()
    [supervisor] = (
        each
        for each, words in project.command_lines().items()
        if any(word.endswith("steps/004") for word in words)
    )
    supervisor.kill()
    wait_until(lambda: "step_interrupted" in project.events(), seconds=30)
    project.release()
    assert process.wait() == 0
    assert count_calls(project) == {"review": 2, "security": 1, "api-compat": 1}


@pytest.mark.parametrize(
    "config",
    [{"parallel_checks": False}, {"phases": ["implement", "gate", "security", "review"]}],
)
def test_a_new_config_does_not_give_a_running_reviewer_the_verdict_of_another(project, config):
    project.configure(phases=["implement", "gate", "review", "security"])
    project.script(
        review=f"{after_the_end_of(5)}; {WAIT_FOR_RELEASE}; {approve()}", security=reject()
    )
    project.crash_while_waiting()
    project.release()
    project.configure(**config)
    run = project.resume("--config", "loopd.toml", code=3)
    assert [each["phase"] for each in run["findings"]] == ["security"]
    assert count_calls(project) == {"review": 1, "security": 1, "api-compat": 0}


def test_a_login_that_is_lost_out_of_turn_is_still_notified(project, model):
    model.steps = harnesses.load("anthropic").attach(project, model).login_failure() * 2
    project.configure(
        notify=[{"command": ["true"]}],
        engines={"default": {"name": "scripted"}, "security": {"name": "anthropic"}},
    )
    project.script(review=[answer("Hm."), approve()])
    assert project.run(code=3)["reason"] == "login"
    assert ("security", "side_step_dropped") in steps(project)
    assert project.sql("SELECT kind FROM notices") == [("login",)]


def test_the_reviewers_share_what_is_left_of_the_budget(project, model):
    harness = harnesses.load("anthropic").attach(project, model)
    project.configure(engines={"coder": {"name": "scripted"}, "reviewer": {"name": "anthropic"}})
    # Its first reply uses up a reviewer's third of the budget.
    verdict = {"text": json.dumps({"verdict": "APPROVED", "summary": "Fine."})}
    model.steps = [{"tool": "read_file", "input": {"path": "app.txt"}}] * 3 + [verdict] * 3
    run = project.run("--budget-tokens", "3000", code=3)
    assert (run["reason"], run["tokens"]) == ("budget", 3 * harness.tokens_per_reply)
    assert project.resume("--budget-tokens", "30000")["status"] == "done"
    project.loopd("verify")


def test_a_reviewer_that_needs_more_than_its_part_of_the_dollars_is_called_again(project, model):
    harnesses.load("anthropic").attach(project, model)
    adapters = project.config["adapters"]
    adapters["anthropic"]["rates"] = dict.fromkeys(
        ["input", "cached", "cache_write", "output"], 1000
    )
    project.configure(engines={"default": {"name": "scripted"}, "security": {"name": "anthropic"}})
    verdict = {"text": json.dumps({"verdict": "APPROVED", "summary": "Fine."})}
    model.steps = [{"tool": "read_file", "input": {"path": "app.txt"}}, verdict]  # $1.25 each
    assert project.run("--budget-usd", "3")["cost_usd"] == 2.5
    ended = [event for phase, event in steps(project) if phase == "security"]
    assert ended == ["step_interrupted", "phase_completed"]
    assert count_calls(project) == {"review": 1, "security": 0, "api-compat": 1}


def test_ctrl_c_stops_the_others_while_an_outage_keeps_a_finished_reviewer_open(project):
    verdict = approve(nits=[{"file": "other.txt", "issue": "Odd."}])  # git must look for that file
    project.script(
        review=f"{after_the_end_of(7)}; {wait_for('security')}; {WAIT_FOR_RELEASE}; {verdict}",
        security=[f"{arrive()}; sleep 600", approve()],
    )
    process = project.run_until_waiting()
    away = project.repo.rename(project.root / "away")
    project.release()
    wait_until(lambda: any(project.home.glob("runs/*/steps/004/exit.json")))
    time.sleep(0.5)  # for the driver to stop following that step
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 4
    assert not project.processes()
    away.rename(project.repo)
    assert project.resume()["status"] == "done"
    assert (count_calls(project)["review"], count_calls(project)["security"]) == (1, 2)


def test_a_fork_and_a_backup_from_the_middle_of_a_round_are_finished(project):
    project.script(review=f"{after_the_end_of(5)}; {WAIT_FOR_RELEASE}; {approve()}")
    process = project.run_until_waiting()
    wait_until(lambda: project.events().count("step_started") == 7)
    process.kill()
    process.wait()
    seq, archive = str(len(project.history())), project.root / "backup.tar.gz"
    project.loopd("backup", archive)
    project.reboot()
    project.release()
    project.script(review=approve())
    assert project.loopd("fork", "job", "--at", seq, "--json").json["status"] == "done"
    project.git("branch", "-D", "loopd/job-fork")
    shutil.rmtree(project.home)
    project.loopd("restore", archive)
    assert project.resume()["status"] == "done"
    project.loopd("verify")


@pytest.mark.parametrize("command", ["cancel", "--from", "--onto", "--update", "serve", "restore"])
def test_what_follows_a_crash_in_the_middle_of_a_round(project, command):
    hold = WAIT_FOR_RELEASE.partition("; ")[2]
    project.script(
        review=[f"{wait_for('security', 'check')}; {WAIT_FOR_RELEASE}; {approve()}", approve()],
        security=[f"{arrive()}; {hold}; {approve()}", approve()],
        gate=f'if {IS_CLEAN_CHECK} && mkdir "$CONTROL/hung"; then {arrive("check")}; {hold}; fi',
    )
    project.crash_while_waiting()
    if command == "cancel":
        project.loopd("cancel", "job")
    elif command == "serve":
        project.resume("--queue")
        project.release()
        project.loopd("serve", "--until-idle")
        assert count_calls(project) == dict.fromkeys(REVIEWERS, 1)
    elif command == "restore":
        project.resume("--queue")
        project.loopd("backup", project.root / "backup.tar.gz")
        project.reboot()
        shutil.rmtree(project.home)
        project.loopd("restore", project.root / "backup.tar.gz")
        project.release()
        project.resume()
    elif command == "--update":
        project.commit({"other.txt": "on main\n"})
        project.release()
        project.resume(command)
        assert "other.txt" in project.files()
        assert count_calls(project) == dict.fromkeys(REVIEWERS, 1)
    else:
        project.commit({"other.txt": "on main\n"})
        project.resume(command, "gate" if command == "--from" else "main")
    assert project.status()["status"] == ("cancelled" if command == "cancel" else "done")
    assert not project.processes()
    assert len(steps(project)) == project.events().count("step_started")
    project.loopd("verify")


def test_an_integration_has_its_resolution_reviewed_side_by_side(night, project):
    landing = Landing(night)
    landing.task("first", "echo uno > app.txt")
    landing.task("second", "echo dos > app.txt")
    landing.work()
    project.configure(phases=["implement", "gate", *REVIEWERS, "address"])
    meet = f"{arrive()}; {wait_for(*REVIEWERS)}; {approve()}"
    project.script(address=KEEP_BOTH, **dict.fromkeys(REVIEWERS, meet))
    assert landing.integrate()["status"] == "done"
    assert sorted(landing.agent_calls()) == sorted(["address", *REVIEWERS])
    project.loopd("verify")


@pytest.mark.team
def test_another_host_repeats_the_round_and_the_first_ends_all_its_steps(project):
    project.script(
        review=[f"{wait_for('security')}; {WAIT_FOR_RELEASE}", approve()],
        security=[f"{arrive()}; sleep 600", approve()],
    )
    team.queue(project, "--repo", team.on_a_remote(project))
    late = project.host("late", **team.SHORT_TIMEOUT).serve()
    team.wait_for_step(project)
    late.daemon.kill()
    project.host("other", **team.SHORT_TIMEOUT).loopd("serve", "--until-idle")
    assert project.status()["status"] == "done"
    assert team.agents_of(late)
    late.loopd("serve", "--until-idle")
    assert not team.agents_of(late)
    project.loopd("verify")
