"""Builds the scripts of `acp_agent.py`."""

import json
import shutil
from pathlib import Path

APPROVAL = json.dumps({"verdict": "APPROVED", "summary": "Looks right."})


def command(folder, script, python="python3"):
    """Put the agent and its script into a folder, and return its command."""
    agent = shutil.copy(Path(__file__).with_name("acp_agent.py"), folder)
    (folder / "script.json").write_text(json.dumps(script))
    return [python, "-IS", str(agent), str(folder / "script.json")]


def update(kind, /, **fields):
    return ["update", {"sessionUpdate": kind, **fields}]


def tool(key, **fields):
    return update("tool_call", toolCallId=key, **fields)


def shell(line):
    """The actions of a command that the agent runs without asking."""
    return [
        tool("sh", kind="execute", rawInput={"command": line}),
        ["run", line],
        update("tool_call_update", toolCallId="sh", status="completed"),
    ]


def permission(key, **fields):
    kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
    params = {
        "toolCall": {"toolCallId": key, **fields},
        "options": [{"optionId": f"the {kind}", "kind": kind} for kind in kinds],
    }
    return ["ask", {"method": "session/request_permission", "params": params}]


def tokens(input, output):
    return {"inputTokens": input, "outputTokens": output, "totalTokens": input + output}


def cost(amount, currency="USD"):
    return update("usage_update", used=1, size=9, cost={"amount": amount, "currency": currency})
