"""A model that answers by what a request says, and keeps its own record of who asked."""

import json
import re
import time
from dataclasses import dataclass

from chaos.cue import Cue
from support.fake_model import FakeModel, ModelHandler

TASK_NAME = re.compile(r"chore-\d+")
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
APPROVAL = json.dumps({"verdict": "APPROVED", "summary": "The file is there."})


@dataclass
class ModelRequest:
    task: str
    role: str
    at: float
    answered_at: float | None = None
    """When the agent's last reply had been sent in full. None for any earlier or refused turn."""


def reply_to(request):
    """Return the task and role of a request, and its reply. A probe has no task."""
    messages = request["messages"]
    found = TASK_NAME.search(json.dumps(messages))
    if not found:
        return None, None, {"text": "ready"}
    task = found[0]
    if "write_file" not in [tool["name"] for tool in request["tools"]]:
        return task, "reviewer", {"text": APPROVAL}
    last = messages[-1]["content"][-1]
    if last["type"] == "tool_result" and not last.get("is_error"):
        return task, "coder", {"text": f"Added {task}.txt."}
    return task, "coder", {"tool": "write_file", "input": {"path": f"{task}.txt", "content": task}}


class _Handler(ModelHandler):
    def answer(self, dialect, request, streaming):
        model = self.server
        task, role, step = reply_to(request)
        record = ModelRequest(task, role, time.time())
        if task:
            model.turns.append(record)
        if task and "text" in step:  # the step is about to end, which is when it needs the most
            model.cue.arrive()
        if model.overloaded:
            model.refusals.append(time.time())
            self.send_json(529, OVERLOADED)
            return
        events, _ = dialect(step, request)
        self.send_stream(events, {"stall": model.think_seconds if task else 0})
        if "text" in step:
            record.answered_at = time.time()


class Model(FakeModel):
    def __init__(self, think_seconds):
        super().__init__([])
        self.RequestHandlerClass = _Handler
        self.think_seconds = think_seconds
        self.overloaded = False
        self.cue = Cue()
        self.turns = []
        self.refusals = []

    def record(self, handler, body):
        """Keep no copy of the request, since `turns` has all that is judged."""
