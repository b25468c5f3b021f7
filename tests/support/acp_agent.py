"""A scripted agent with the Agent Client Protocol. It loads no SDK, so that it starts at once.

Its argument is a JSON file. A key there is a method, or `coder` or `reviewer` for that role's
prompts. Its value has a list of actions for each call of the method. The last is repeated.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

SESSION = "s1"
SCRIPT = json.loads(Path(sys.argv[1]).read_text())
DEFAULTS = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}},
    "session/new": {"sessionId": SESSION},
    "session/prompt": {"stopReason": "end_turn"},
}
calls = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline()
    if not line:
        sys.exit()
    print("got", line, end="", file=sys.stderr, flush=True)
    return json.loads(line)


def act(kind, value):
    if kind == "update":
        send(method="session/update", params={"sessionId": SESSION, "update": value})
    elif kind == "say":
        content = {"type": "text", "text": value}
        act("update", {"sessionUpdate": "agent_message_chunk", "content": content})
    elif kind == "ask":
        send(id="ask", **value)
        receive()
    elif kind == "wait_for":
        while receive().get("method") != value:
            pass
    elif kind == "run":
        subprocess.run(value, shell=True, stdin=subprocess.DEVNULL, check=False)
    elif kind == "send":
        send(**value)
    elif kind == "exit":
        os._exit(value)


while True:
    request = receive()
    method = request.get("method")
    if "id" not in request:
        continue
    role = os.environ.get("LOOPD_ROLE") if method == "session/prompt" else None
    turns = SCRIPT.get(role) or SCRIPT.get(method) or [[]]
    calls[method] = calls.get(method, -1) + 1
    reply = {"result": DEFAULTS.get(method, {})}
    for kind, value in turns[min(calls[method], len(turns) - 1)]:
        if kind == "result":
            reply = {"result": reply["result"] | value}
        elif kind == "error":
            reply = {"error": value}
        else:
            act(kind, value)
    send(id=request["id"], **reply)
