"""Whole runs with an agent that speaks the Agent Client Protocol."""

import pytest

from support import acp_script, sandboxes
from support.acp_script import APPROVAL, cost, shell, tokens, update
from support.project import WAIT_FOR_RELEASE, wait_until


def use_agent(project, script, **adapter):
    command = acp_script.command(project.control, script)
    adapter = {"kind": "acp", "command": command, "write": [str(project.control)], **adapter}
    adapters = project.config["adapters"] | {"mine": adapter}
    project.configure(adapters=adapters, engines={"default": {"name": "mine"}})


def test_an_agent_codes_and_its_reviewer_is_confined(project, sandbox):
    project.write({"home/canary": "private"}, project.root)
    code = '"$LOOPD_HOME/runs/$LOOPD_RUN_ID/review/code"'
    attempts = {
        "export": f"echo x >> {code}/app.txt",
        "worktree": 'echo x >> "$LOOPD_HOME/worktrees/$LOOPD_RUN_ID/app.txt"',
        "home": 'cat "$HOME/canary"',
        "settings": "cat agent.json",
        "code": f"cat {code}/agent.json",
    }
    tries = "\n".join(
        f"({line}) >&2 && echo {name} >> {project.control}/worked"
        for name, line in attempts.items()
    )
    coding = shell("echo two > app.txt; echo {} > agent.json")
    script = {
        "coder": [[*coding, ["say", "Done."], ["result", {"usage": tokens(10, 5)}]]],
        "reviewer": [[["say", "Let me look."], *shell(tries), ["say", APPROVAL]]],
    }
    use_agent(project, script)
    project.run()
    assert project.show("app.txt") == "two"
    assert (project.control / "worked").read_text().split() == ["code"]
    assert "execute: echo two > app.txt" in project.loopd("logs", "job").out


@pytest.mark.parametrize("kind", sandboxes.KINDS)
def test_after_a_reboot_its_session_is_loaded_in_the_sandbox(project, kind):
    earlier = [update("token_usage", usage=tokens(70, 7)), cost(0.5)]
    waiting = shell(f"CONTROL={project.control}; {WAIT_FOR_RELEASE}")
    use_agent(project, {"coder": [[*earlier, *waiting]]})
    project.configure(engines={"coder": {"name": "mine"}, "reviewer": {"name": "scripted"}})
    sandboxes.turn_on(project, kind)
    project.run_until_waiting()
    (log,) = project.home.glob("runs/*/steps/002/stdout.0.log")
    wait_until(lambda: '"busy"' in log.read_text())
    project.reboot()

    later = [update("token_usage", usage=tokens(10, 1)), cost(0.75)]
    script = {
        "session/new": [[["exit", 1]]],
        "session/load": [earlier],
        "coder": [[*shell("echo two > app.txt"), *later]],
    }
    acp_script.command(project.control, script)
    run = project.resume()
    assert (project.show("app.txt"), run["tokens"], run["cost_usd"]) == ("two", 88, 0.75)
