"""The real agy cannot be installed in CI, so a script prints its documented events."""

import json
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from loopd.providers.agy import Agy
from loopd.providers.engine import Adapter
from support.project import WAIT_FOR_RELEASE, wait_until
from support.transcripts import transcript

INIT = {"event": "init", "conversation_id": "c-1", "init": {"model": "gemini-3.5-flash"}}
TOOL = {
    "event": "step_update",
    "step_update": {
        "step_type": "tool",
        "state": "ACTIVE",
        "tool_name": "run_command",
        "tool_info": {"parameters": {"CommandLine": "make two"}},
    },
}
outcome = Agy(Adapter()).outcome

# Records its arguments, and reads the prompt from the file that the last of them names.
# It answers the probe that follows a server's error.
STAND_IN = """#!/bin/sh
printf '%s\\n' "$@" > {control}/argv
for prompt; do :; done
file=${{prompt#Read the whole file }}
if grep -q 'you can be reached' "${{file%% now,*}}"; then
    exec echo '{{"event": "result", "status": "SUCCESS"}}'
fi
exec {agent_script} < "${{file%% now,*}}"
"""


@pytest.fixture
def agy(project):
    program = project.root / "bin/agy"
    program.write_text(STAND_IN.format(control=project.control, agent_script=project.agent_script))
    program.chmod(0o755)
    adapter = {"write": [str(project.control)], "args": ["--for-the-coder"]}
    project.configure(
        phases=["implement"], engines={"default": {"name": "agy"}}, adapters={"agy": adapter}
    )
    return project


def result(status="SUCCESS", replies=1, **fields):
    usage = {"input_tokens": 100, "cache_read_tokens": 20, "output_tokens": 5, "thinking_tokens": 3}
    totals = {name: count * replies for name, count in usage.items()}
    return {"event": "result", "result": {"status": status, "usage": totals, **fields}}


def prints(*events):
    return "printf '%s\\n' " + shlex.join(map(json.dumps, events))


def arguments(project):
    return " ".join((project.control / "argv").read_text().splitlines())


def test_a_prompt_too_long_for_an_argument_arrives_whole(agy):
    task = "Make it two. " * 12_000 + "The end."
    agy.env["GEMINI_API_KEY"] = "dummy-inherited"
    work = 'echo "two$GEMINI_API_KEY" > app.txt'
    agy.script(implement=f"{work}; {prints(INIT, TOOL, result(response='All done.'))}")
    run = agy.run("-m", "flash", "--effort", "high", task=task)

    assert task in agy.prompt("implement")
    assert (agy.show("app.txt"), run["tokens"]) == ("two", 125)
    assert run["cost_usd"] > 0
    assert "skip-permissions --for-the-coder --model flash --effort high" in arguments(agy)
    logs = agy.loopd("logs", "job").out
    assert "run_command: make two" in logs
    assert "All done." in logs
    assert '"event"' not in logs


def test_it_continues_its_conversation_and_its_totals_are_counted_once(agy):
    agy.script(
        implement=[
            f"{prints(INIT, TOOL)}; {WAIT_FOR_RELEASE}",
            prints(INIT, TOOL, result("ERROR", error="UNAVAILABLE (code 503)")),
            f"echo two > app.txt; {prints(INIT, result(replies=2))}",
        ]
    )
    agy.run_until_waiting()
    wait_until(lambda: any("make two" in log.read_text() for log in agy.home.rglob("stdout.*.log")))
    agy.reboot()
    assert agy.resume()["tokens"] == 250
    assert "You were interrupted" in agy.prompt("implement", 2)
    assert "--conversation c-1" in arguments(agy)


def test_as_a_reviewer_it_is_sandboxed(agy, sandbox):
    canary, mark = agy.root / "home/canary", agy.root / "mark"
    canary.write_text("the-private-words")
    verdict = result(structured_output={"verdict": "APPROVED"}, response="Prose.")
    probe = f"touch new.txt {mark}; echo x >> app.txt; cat app.txt {canary} > $CONTROL/seen"
    agy.configure(phases=["implement", "review"])
    agy.script(
        implement=f"echo two > app.txt; {prints(INIT, result())}",
        review=f"{probe}; {prints(INIT, verdict)}",
    )
    code = agy.home / "runs" / agy.run()["id"] / "review/code"

    assert (agy.control / "seen").read_text() == "two\n"
    assert not mark.exists()
    assert not (code / "new.txt").exists()
    assert "--json-schema {" in arguments(agy)
    assert "skip-permissions" not in arguments(agy)
    assert "--for-the-coder" not in arguments(agy)


@pytest.mark.parametrize(
    ("events", "code", "stderr", "kind"),
    [
        ([INIT, result(response="RESOURCE_EXHAUSTED (code 429)")], 0, "", "finished"),
        ([INIT, result("ERROR", error="UNAUTHENTICATED (code 401)")], 0, "", "login"),
        ([INIT, result("ERROR", error="input token count exceeds it")], 0, "", "too_large"),
        ([INIT, result("ERROR", error="no such model")], 0, "", "fatal"),
        ([INIT | {"conversation_id": "c-2"}, result()], 0, "", "forgotten"),
        ([], 1, "conversation c-1 not found", "forgotten"),
        ([], 1, "Authentication required", "login"),
        ([INIT, TOOL], 1, "Authentication required", "fault"),
        ([], 0, "", "fault"),
        ([], 2, "flags provided but not defined", "fatal"),
    ],
)
def test_how_it_ended_is_read_from_its_own_error(events, code, stderr, kind):
    assert outcome(transcript(*events, code=code, stderr=stderr, conversation="c-1")).kind == kind


def test_a_limit_ends_after_the_delay_that_it_names():
    error = "RESOURCE_EXHAUSTED (code 429): Individual quota reached. Resets in 2h39m52s."
    ended = outcome(transcript(INIT, result("ERROR", error=error)))
    wait = timedelta(hours=2, minutes=39, seconds=52)
    assert ended.kind == "limit"
    assert abs(ended.retry_at - datetime.now(UTC) - wait) < timedelta(seconds=30)


def test_a_denied_tool_is_named():
    denied = result(denied_actions=[{"action": "command", "display_name": "RunCommand"}])
    assert outcome(transcript(INIT, denied)).denials == ("RunCommand",)
