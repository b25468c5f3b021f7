"""Whole runs with an agent that speaks the Agent Client Protocol."""

from support import acp_script
from support.acp_script import APPROVAL, shell, tokens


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
