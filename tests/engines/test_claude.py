"""The real Claude Code CLI, pointed at the model stand-in."""

import json

import pytest

from loopd.workspace.supervision.lines import LineWatcher
from support.consulting import advice, ask
from support.harnesses.claude import error
from support.project import WAIT_FOR_RELEASE, wait_until

DONE = {"text": "Done."}


def verdict(word, *issues):
    blocking = [{"file": "app.txt", "line": 1, "issue": issue} for issue in issues]
    return {
        "tool": "StructuredOutput",
        "input": {"verdict": word, "summary": "Read it.", "blocking": blocking},
    }


def sent(model):
    """Return the messages of each request that the model received."""
    assert all(request["path"].startswith("/v1/messages") for request in model.requests)
    return [json.dumps(request["body"]["messages"]) for request in model.requests]


def test_as_a_consultant_it_only_reads_and_the_coders_conversation_goes_on(claude, model):
    claude.commit({"STYLE.md": "Numbers are written as words.\n"})
    claude.configure(phases=["implement"], gate=[])
    model.steps = [
        *({"shell": f"echo $((6 * 7000)); {ask('Word or digit?')}"}, DONE),
        {"shell": "echo bad > app.txt"},
        {"tool": "StructuredOutput", "input": advice("A word.", "STYLE.md", "written as words")},
        *({"shell": "echo two > app.txt"}, DONE),
    ]
    run = claude.run("--model", "consultant=opus")
    requests = sent(model)
    assert "opus" in model.requests[2]["body"]["model"]
    assert "Word or digit?" in requests[2] and "42000" not in requests[2]
    assert "A word." in requests[4] and "42000" in requests[4]
    assert (claude.show("app.txt"), run["tokens"]) == ("two", 6 * 1250)


def test_a_task_passes_a_failing_gate_a_rejection_and_an_approval(claude, model):
    claude.script(gate="grep -q -e one -e three app.txt || { echo 'expected three'; exit 1; }")
    model.steps = [
        *({"text": "Editing.", "shell": "echo two > app.txt"}, DONE),
        *({"shell": "echo three > app.txt"}, DONE),
        verdict("CHANGES_REQUESTED", "more.txt is missing"),
        *({"shell": "echo more > more.txt"}, {"text": "1. Fixed by adding it."}),
        verdict("APPROVED"),
    ]
    result = claude.loopd(
        "run", "-t", "/context Make it three", "-n", "job", "-y", "-m", "sonnet", "--effort", "high"
    )
    run, history, requests = claude.status(), claude.history(), sent(model)

    states = [entry["to"] for entry in history if entry["from"] != entry["to"]]
    assert (
        " ".join(states)
        == "prepare implement gate address gate review address gate review clean_check git done"
    )
    assert (claude.show("app.txt"), claude.show("more.txt")) == ("three", "more")
    assert len(requests) == 8
    assert "/context Make it three" in requests[0]
    assert "expected three" in requests[2]
    assert "more.txt is missing" in requests[5]
    assert "1. Fixed by adding it." in requests[7]
    assert "sonnet" in model.requests[0]["body"]["model"]
    assert run["tokens"] == 8 * 1250
    assert run["cost_usd"] > 0
    assert "claude/claude-sonnet-5-6" in {entry["actor"] for entry in history}
    for view in (result.out, claude.loopd("logs", "job").out):
        assert "Bash: echo two > app.txt" in view
        assert '"type"' not in view
    claude.loopd("verify")


def test_a_denied_tool_with_no_change_shows_the_denial(claude, model):
    claude.write(
        {"home/.claude/settings.json": '{"permissions": {"deny": ["Bash(echo:*)"]}}'}, claude.root
    )
    model.steps = [{"shell": "echo two > app.txt"}, DONE]
    run = claude.run(code=3)
    assert run["reason"] == "no_change"
    assert "denied: Bash: echo two > app.txt" in run["detail"]


@pytest.mark.parametrize(
    ("failure", "reason", "code"),
    [
        (error(401, "authentication_error"), "login", 3),
        (error(500, "api_error"), "outage", 4),
        (error(400, "invalid_request_error", "You have hit your usage limit"), "engine_failed", 3),
    ],
    ids=["login", "server", "words"],
)
def test_a_success_with_is_error_is_not_finished(claude, model, failure, reason, code):
    model.steps = [{"shell": "echo two > app.txt"}, failure]
    assert claude.run("--no-wait", code=code)["reason"] == reason
    assert claude.events().count("step_failed") <= 1
    assert claude.calls() == []


@pytest.mark.parametrize(
    "failure",
    [
        error(400, "invalid_request_error", "Your credit balance is too low to access the API."),
        error(400, "invalid_request_error", "You have reached your specified API usage limits."),
        error(402, "billing_error"),
    ],
    ids=["credit", "cap", "billing"],
)
def test_no_credit_is_a_usage_limit(claude, model, failure):
    claude.env["ANTHROPIC_API_KEY"] = "dummy"
    model.steps = [failure]
    assert claude.run("--no-wait", code=4)["reason"] == "usage_limit"


def test_a_server_error_during_extra_usage_is_no_limit(claude, model):
    unified = {"status": "rejected", "reset": 4_000_000_000, "overage-status": "allowed"}
    headers = {f"anthropic-ratelimit-unified-{key}": value for key, value in unified.items()}
    edit = {"shell": "echo two > app.txt", "headers": headers}
    model.steps = [edit, error(500, "api_error"), DONE]
    claude.run("--phases", "implement")
    logs = "".join(path.read_text() for path in claude.home.rglob("stdout.0.log"))
    assert '"isUsingOverage":true' in logs
    assert "usage_limit_hit" not in claude.events()


@pytest.mark.slow
def test_a_model_that_sends_only_pings_is_not_idle(claude, model):
    claude.configure(idle_timeout="20s")
    model.steps = [{"thinking": "Hm.", "shell": "echo two > app.txt", "pings": 250}, DONE]
    claude.run("--phases", "implement")
    assert len(model.requests) == 2


def test_it_is_busy_while_a_command_or_a_subagent_runs_and_not_afterwards(claude, model):
    subagent = {"description": "Look", "prompt": "Look around.", "subagent_type": "general-purpose"}
    model.steps = [
        {"tool": "Task", "input": subagent},
        {"shell": "true"},
        DONE,
        {"shell": "echo two > app.txt"},
        DONE,
    ]
    claude.run("--phases", "implement")
    [log] = claude.home.rglob("002/stdout.0.log")
    watcher = LineWatcher([], json.loads(log.with_name("job.json").read_text())["busy_lines"])
    busy_at_results = []
    for line in log.read_bytes().splitlines(keepends=True):
        if b'"tool_result"' in line:
            busy_at_results.append(watcher.is_busy)
        watcher.feed(line)
    assert (busy_at_results, watcher.is_busy) == ([True] * 3, False)


def killed_in_a_tool_call(claude, model):
    model.steps = [
        {
            "text": "First words.",
            "shell": f"CONTROL={claude.control}; echo half > half.txt; {WAIT_FOR_RELEASE}",
        }
    ]
    claude.run_until_waiting("--phases", "implement")
    sessions = claude.root / "home/.claude/projects"
    wait_until(
        lambda: any("First words." in path.read_text() for path in sessions.rglob("*.jsonl"))
    )
    claude.reboot()
    model.steps = [{"shell": "echo two > app.txt"}, DONE]
    return sessions


def test_a_forgotten_conversation_is_dropped_for_one_new_one(claude, model):
    for path in killed_in_a_tool_call(claude, model).rglob("*.jsonl"):
        path.unlink()
    claude.resume()
    after = sent(model)[1]
    assert "First words." not in after
    assert "Make it two" in after
    assert "was cut short" in after
    started = [entry["data"] for entry in claude.history() if entry["event"] == "step_started"]
    assert [bool(step["continues"]) for step in started if step["engine"]] == [False, True, False]


def test_killed_at_its_first_request_it_starts_a_new_conversation(claude, model):
    model.steps = [{"text": "Never arrives.", "stall": 60}, {"shell": "echo two > app.txt"}, DONE]
    claude.fork("run", "-t", "Make it two", "-n", "job", "-y", "--phases", "implement")
    wait_until(lambda: len(model.steps) == 2)
    claude.reboot()
    claude.resume()
    assert sent(model)[1].count("Make it two") == 1
    assert "You were interrupted" not in sent(model)[1]
    sessions = {request["body"]["metadata"]["user_id"] for request in model.requests}
    assert len(sessions) == 2


@pytest.mark.parametrize("owner", ["alive", "dead"])
def test_a_cli_that_never_exits_after_its_result_is_ended_and_its_result_counts(
    claude, model, owner
):
    version = '[ "$1" != --version ] || exec claude "$@"'
    claude.hook("lingering", f'{version}; {WAIT_FOR_RELEASE}; claude "$@"; sleep 300')
    adapters = {"claude": {"executable": ".git/hooks/lingering"}}
    claude.configure(adapters=adapters, result_grace="2s", phases=["implement"])
    model.steps = [{"shell": "echo two > app.txt"}, DONE]
    if owner == "dead":
        claude.crash_while_waiting()
    claude.release()
    wait_until(lambda: not claude.processes())
    assert (claude.resume() if owner == "dead" else claude.run())["status"] == "done"
    assert len(model.requests) == 2


def test_it_works_from_inside_another_session(claude, model):
    claude.env |= {
        "CLAUDECODE": "1",
        "CLAUDE_CODE_ENTRYPOINT": "outer",
        "CLAUDE_CODE_SESSION_ID": "outer",
    }
    model.steps = [{"shell": "env | grep ^CLAUDE > app.txt"}, DONE]
    claude.run("--phases", "implement")
    assert "outer" not in claude.show("app.txt")


def test_with_no_config_it_finds_the_engine_and_the_gate(claude, model):
    (claude.repo / "loopd.toml").unlink()
    claude.commit({"Makefile": "test:\n\tgrep two app.txt\n"})
    shown = claude.loopd("run", "-t", "x", "--dry-run").out
    assert "found claude" in shown
    assert "found `CI=true make test`" in shown
    assert (
        "no effort 'extreme'" in claude.loopd("run", "-t", "x", "--effort", "extreme", code=2).err
    )


def test_a_dollar_budget_stops_it_between_turns_and_a_higher_one_continues(claude, model):
    model.steps = [{"shell": "echo more >> app.txt"}]
    first = claude.run("--phases", "implement", "--budget-usd", "0.012", code=3)
    assert (first["reason"], len(model.requests)) == ("budget", 5)
    second = claude.resume("--budget-usd", "0.024", code=3)
    assert (second["reason"], len(model.requests)) == ("budget", 10)
    assert second["cost_usd"] == pytest.approx(2 * first["cost_usd"])
    assert second["tokens"] == 10 * 1250
    assert claude.events().count("step_interrupted") == 2
