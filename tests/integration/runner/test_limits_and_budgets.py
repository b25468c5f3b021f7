"""Usage limits, logins, fallbacks and budgets, across runs and restarts."""

from datetime import datetime

import pytest

from loopd.providers import prices
from loopd.providers.engine import Adapter, Usage
from support import plugin_example
from support.harnesses.claude import error
from support.project import WAIT_FOR_RELEASE, answer, approve, wait_until

LIMITED = answer('{"retry_at": "2099-01-01T00:00:00Z"}') + "; exit 75"
WORK = [{"shell": "echo two > app.txt"}, {"text": "Done."}]


def configure_engines(project, **engines):
    """Add the adapters a, b and c, which run the same scripts and record which was called."""
    adapter = project.config["adapters"]["scripted"]
    adapters = {name: adapter | {"env": {"WHO": name}} for name in "abc"}
    project.configure(adapters=adapters, engines=engines)
    record_call = "echo $WHO >> $CONTROL/who"
    if_limited = "if [ -e $CONTROL/limited-$WHO ]; then"
    project.script(
        implement=f"{record_call}; {if_limited} touch half; {LIMITED}; fi; echo two > app.txt",
        review=f"{record_call}; {if_limited} {LIMITED}; fi; {approve()}",
    )
    project.configure(phases=["implement", "review"])


def set_usage_limit(project, *names):
    for name in names:
        (project.control / f"limited-{name}").touch()


def engines_called(project):
    return "".join((project.control / "who").read_text().split())


def test_other_runs_do_not_call_an_engine_at_its_limit(project):
    configure_engines(project, default={"name": "a"})
    set_usage_limit(project, "a")
    first = project.run("--no-wait", code=4)
    second = project.run("--no-wait", code=4)
    assert engines_called(project) == "a"
    assert (second["reason"], second["wake_at"]) == ("usage_limit", first["wake_at"])
    project.run("--engine", "b")

    (project.control / "limited-a").unlink()
    project.loopd("resume", first["id"], "--now")
    project.run()


def test_a_wait_survives_a_restart_and_ends_by_itself(project):
    soon = 'echo "{\\"retry_at\\": $(($(date +%s) + 3))}" > $LOOPD_RESULT_FILE; exit 75'
    project.configure(retries=0)
    project.script(implement=[soon, "echo two > app.txt"])
    wake_at = project.run("--no-wait", code=4)["wake_at"]
    project.resume()
    starts = [entry for entry in project.history() if entry["event"] == "step_started"]
    assert starts[2]["at"] >= wake_at


def test_with_no_reset_time_the_wait_grows(project):
    project.script(implement="exit 75")
    runs = [
        project.run("--no-wait", code=4),
        *(project.resume("--now", "--no-wait", code=4) for _ in range(2)),
    ]
    waits = [
        datetime.fromisoformat(r["wake_at"]) - datetime.fromisoformat(r["updated_at"]) for r in runs
    ]
    assert [round(wait.total_seconds() / 60) for wait in waits] == [1, 2, 4]


def test_a_fallback_takes_over_with_the_partial_work(project):
    configure_engines(project, default={"name": "a", "fallback": ["b"]}, reviewer={"name": "c"})
    set_usage_limit(project, "a")
    project.run()
    assert "was cut short" in project.prompt("implement", 2)
    assert "half" in project.files()
    project.run()
    assert engines_called(project) == "abc" + "bc"


@pytest.mark.parametrize(("independent", "calls"), [(True, "a"), (False, "abb")])
def test_a_fallback_does_not_make_one_engine_coder_and_reviewer(project, independent, calls):
    configure_engines(
        project, default={"name": "a", "fallback": [{"name": "b"}]}, reviewer={"name": "b"}
    )
    project.configure(independent_review=independent)
    set_usage_limit(project, "a")
    project.run("--no-wait", code=4 if independent else 0)
    assert engines_called(project) == calls


def test_a_fallback_that_has_coded_does_not_review(project):
    configure_engines(project, default={"name": "a", "fallback": ["b", "c"]})
    set_usage_limit(project, "a")
    project.run()
    assert engines_called(project) == "abc"


def test_a_fallback_that_cannot_start_is_a_warning_and_a_misspelt_one_an_error(project):
    configure_engines(project, default={"name": "a", "fallback": ["anthropic"]})
    assert "a fallback is left out" in project.loopd("run", "-t", "x", "--dry-run").err
    project.configure(engines={"default": {"name": "a", "fallback": ["antropic"]}})
    assert "Did you mean `anthropic`?" in project.loopd("run", "-t", "x", "-y", code=2).err


@pytest.mark.parametrize("cleared_by", ["resume", "doctor"])
def test_a_lost_login_disables_the_engine_for_every_run(claude, model, cleared_by):
    claude.configure(phases=["implement"])
    model.steps = [error(401, "authentication_error")]
    assert "/login" in claude.run(code=3)["detail"]
    calls = len(model.requests)
    assert claude.run(code=3)["reason"] == "login"
    assert len(model.requests) == calls

    command = ["resume", "job"] if cleared_by == "resume" else ["doctor"]
    claude.loopd(*command, code=3 if cleared_by == "resume" else 1)
    assert len(model.requests) > calls
    assert claude.sql("SELECT engine FROM holds") == [("claude",)]
    model.steps = list(WORK) if cleared_by == "resume" else [{"text": "Hello."}]
    claude.loopd(*command)
    model.steps = list(WORK)
    claude.run()


def test_a_fallback_takes_over_from_a_lost_login(claude, model):
    claude.configure(
        phases=["implement"], engines={"default": {"name": "claude", "fallback": "scripted"}}
    )
    model.steps = [error(401, "authentication_error")]
    assert "scripted takes over" in claude.loopd("run", "-t", "x", "-y").out


def test_the_manuals_python_adapter_works_in_both_roles(project):
    project.with_docs()
    plugin_example.install(project)
    run = project.run("--engine", "acme")
    assert (run["tokens"], run["cost_usd"]) == (1_500_000, 3.0)
    assert project.loopd("logs", "job", "--step", "2").out.splitlines()[1:] == [
        "thinking hard",
        "finished",
    ]


def test_a_dollar_budget_applies_across_restarts(project):
    plugin_example.install(project)
    project.configure(
        engines={"coder": {"name": "scripted"}, "reviewer": {"name": "acme"}}, verdict_retries=50
    )
    project.script(review=f"{WAIT_FOR_RELEASE}; rm $CONTROL/released")
    process = project.run_until_waiting("--budget-usd", "2.50")
    for _ in range(2):
        process.kill()
        process.wait()
        project.release()
        process = project.fork("resume", "job")
        project.wait_for_step(process)
    project.release()
    assert process.wait() == 3
    run = project.resume(code=3)
    assert (run["reason"], run["cost_usd"], project.calls().count("review")) == ("budget", 3.0, 3)


def test_a_token_budget_blocks_and_a_budget_with_no_price_warns(project):
    plugin_example.install(project)
    project.configure(adapters={"acme": {"write": [str(project.control)]}})
    result = project.loopd(
        "run",
        "-t",
        "x",
        "-y",
        "-e",
        "acme",
        "--budget-tokens",
        "1000",
        "--budget-usd",
        "1",
        "--json",
        code=3,
    )
    assert "knows no price" in result.err
    assert (result.json["reason"], result.json["cost_usd"]) == ("budget", None)


def test_each_token_has_its_own_price():
    usage = Usage.of(input=1_000_000, cached=2_000_000, output=3_000_000)
    rated = Adapter(rates={"input": 1, "cached": 0.1, "output": 10})
    assert prices.with_cost(usage, "gpt-5.5", rated).cost_usd == 31.2
    assert prices.with_cost(usage.replace(cost_usd=7), "gpt-5.5", rated).cost_usd == 7
    listed = prices.rates_for("gpt-5.5", Adapter())
    assert 0 < listed.cached < listed.input < listed.output
    local = Adapter(kind="openai-compatible", base_url="http://127.0.0.1:1/v1")
    assert prices.with_cost(usage, "gpt-5.5", local).cost_usd is None
    assert prices.with_cost(Usage(), "gpt-5.5", rated).cost_usd is None


def test_an_adapter_whose_parser_raises_blocks_the_run_and_keeps_the_work(project):
    plugin_example.install(project)
    (project.root / "bin/acme").write_text("""#!/bin/sh\ntouch half; echo '{"event": "done"}'""")
    assert "KeyError('input')" in project.run("--engine", "acme", code=3)["detail"]
    assert "half" in project.loopd("diff", "job").out


def test_a_coder_that_keeps_losing_its_worktree_is_billed_and_stopped(project):
    plugin_example.install(project)
    project.script(implement="rm -rf .git")
    run = project.run("--engine", "acme", code=3)
    assert (run["reason"], run["cost_usd"]) == ("git_failed", 3.0)
    project.script(implement="echo two > app.txt")
    project.resume()


def test_a_limit_is_waited_out_even_if_the_fallback_has_lost_its_login(claude, model):
    claude.configure(
        phases=["implement"], engines={"default": {"name": "scripted", "fallback": "claude"}}
    )
    claude.script(implement=LIMITED)
    model.steps = [error(401, "authentication_error")]
    assert claude.run("--no-wait", code=4)["wake_at"].startswith("2099")
    model.steps = list(WORK)
    assert "since scripted is at a usage limit" in claude.loopd("resume", "job", "--no-wait").out


def test_a_sleeping_run_wakes_when_its_usage_limit_is_cleared(project):
    configure_engines(project, default={"name": "a"})
    set_usage_limit(project, "a")
    project.run("--no-wait", code=4)
    sleeper = project.fork("run", "-t", "x", "-y")
    wait_until(lambda: "waiting until" in sleeper.log.read_text())
    (project.control / "limited-a").unlink()
    project.resume("--now")
    assert sleeper.wait() == 0


def test_time_that_was_spent_before_a_reboot_counts(project):
    project.script(implement=f"sleep 1.2; echo still here; sleep 0.3; {WAIT_FOR_RELEASE}")
    project.run_until_waiting()
    project.reboot()
    assert project.resume("--budget-time", "1s", code=3)["reason"] == "budget"
    assert project.calls() == ["implement"]


def test_a_usage_limit_is_a_wait_that_spends_no_attempt(project):
    project.with_docs()
    project.configure(retries=0)
    limited = answer('{"retry_at": "2099-01-01T02:00:00+02:00"}') + "; exit 75"
    soon = answer('{"retry_at": 1}') + "; exit 75"
    project.script(implement=[limited, "echo two > app.txt"], review=[soon, approve()])
    run = project.run("--no-wait", code=4)
    assert (run["status"], run["reason"]) == ("waiting", "usage_limit")
    assert run["wake_at"].startswith("2099-01-01T00:00:00")
    project.resume("--no-wait", code=4)
    assert project.calls() == ["implement"]
    assert project.resume("--now")["status"] == "done"
    assert project.calls() == ["implement", "implement", "gate", "review", "review", "docs", "gate"]
    assert "step_failed" not in project.events()


def test_a_time_budget_ends_the_agent_and_applies_across_resumes(project):
    project.script(implement=["touch half; sleep 300", "echo two > app.txt"])
    run = project.run("--budget-time", "2s", code=3)
    assert run["reason"] == "budget"
    project.resume(code=3)
    assert project.calls() == ["implement"]
    project.loopd(*run["next"].split()[1:])
    assert "half" in project.files()
