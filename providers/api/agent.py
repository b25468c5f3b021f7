"""The tool loop: ask the model, run what it calls, and go on until it calls nothing."""

import itertools
import time

from loopd.common import backoff
from loopd.providers import prices
from loopd.providers.api import dialects, window
from loopd.providers.api.conversation import ConversationLog
from loopd.providers.api.entries import Reply, ToolCall, ToolResult, UserMessage
from loopd.providers.api.failures import Failure
from loopd.providers.api.job import AgentJob
from loopd.providers.api.report import emit
from loopd.providers.api.tools import Toolbox
from loopd.providers.engine import Usage

RETRIES = 3
FIRST_PAUSE = 1.0
# A longer wait is loopd's to keep, since it holds no worker and survives a restart.
LONGEST_PAUSE = 20.0
MOST_TRUNCATIONS = 3

_INSTRUCTIONS = {
    "coder": "You are a software engineer who works alone in the git worktree {cwd}. Read the code "
    "before you change it, and check your work by running it.",
    "reviewer": "You examine the code in {cwd}. You can read it, but not change or run it.",
}
_HOW_TO_END = " Nobody is there to reply: a message with no tool call ends your work."
_INTERRUPTED = "Interrupted: this may have run in part or in full. Check before you repeat it."
_NOT_STARTED = "Not run, because an earlier call was interrupted."
_TRUNCATED = "Your last reply was too long and was dropped, with its tool calls. Do less at a time."


def work(order: AgentJob, prompt: str) -> None:
    try:
        emit("result", kind="finished", text=Agent(order).run(prompt))
    except Failure as failure:
        emit("result", kind=failure.kind, text=str(failure), retry_at=failure.retry_at)


class Agent:
    def __init__(self, order: AgentJob) -> None:
        self.order, self.began = order, time.monotonic()
        self.transcript = ConversationLog(order)
        self.inherited = len(self.transcript.entries)
        self.toolbox = Toolbox(order.role, order.cwd, order.exchange, order.base)
        instructions = _INSTRUCTIONS[order.role].format(cwd=order.cwd) + _HOW_TO_END
        self.dialect = dialects.load(order.dialect)(order, instructions, self.toolbox.specs())

    def run(self, prompt: str) -> str:
        self._open(prompt)
        truncations = 0
        for _ in range(self.order.adapter.max_turns):
            reply = self._ask()
            truncations = truncations + 1 if reply.stop == "truncated" else 0
            match reply.stop:
                case "complete" if not reply.calls:
                    return reply.text
                case "complete":
                    for call in reply.calls:
                        self._use(call)
                case "overflow":
                    self._shorten(Failure("too_large", "its reply does not fit in the context"))
                case "refused":
                    raise Failure("fatal", f"the model refused to go on. {reply.text}")
                case "truncated" if truncations < MOST_TRUNCATIONS:
                    emit("notice", text="the reply was too long, so it is asked for again")
                    self.transcript.add(UserMessage(text=_TRUNCATED))
                case "truncated":
                    advice = "Raise `max_output_tokens` under [adapters]."
                    raise Failure("fatal", f"its replies keep being cut short. {advice}")
            self._check_budget()
        advice = "Split the task, or raise `max_turns` under [adapters]."
        raise Failure(
            "fatal", f"it is not done after {self.order.adapter.max_turns} turns. {advice}"
        )

    def _open(self, prompt: str) -> None:
        for number, call in enumerate(self.transcript.unanswered()):
            said = _NOT_STARTED if number else _INTERRUPTED
            self.transcript.add(ToolResult(call=call.id, text=said, failed=True))
        self.transcript.add(UserMessage(text=prompt))
        emit("conversation", id=self.transcript.id)

    def _ask(self) -> Reply:
        retries = itertools.count()
        while True:
            try:
                reply = self.dialect.ask(window.visible(self.transcript.entries))
                break
            except Failure as failure:
                if failure.kind == "too_large":
                    self._shorten(failure)
                else:
                    _pause(failure, next(retries))
        self.transcript.add(reply)
        if reply.usage != Usage():
            emit("usage", total=self.transcript.usage().model_dump(exclude_none=True))
        if reply.text:
            emit("said", text=reply.text)
        return reply

    def _use(self, call: ToolCall) -> None:
        arguments = call.parsed() or {}
        subjects = (arguments.get(key) for key in ("command", "pattern", "path"))
        emit("tool", name=call.name, text=str(next(filter(None, subjects), "")))
        result = self.toolbox.use(call)
        self.transcript.add(result)
        if result.failed:
            emit("tool_error", text=result.text.removeprefix("Error: ").partition("\n")[0])

    def _shorten(self, otherwise: Failure) -> None:
        if not (digest := window.shortened(self.transcript.entries)):
            raise otherwise
        emit("notice", text="the context is full, so earlier turns are shortened")
        self.transcript.add(digest)

    def _check_budget(self) -> None:
        budget, spent = self.order.budget, self.transcript.usage(self.inherited)
        if budget.usd is not None:  # the price list is slow to load
            spent = prices.with_cost(spent, self.order.model, self.order.adapter)
        pairs = (
            (spent.cost_usd, budget.usd),
            (spent.tokens, budget.tokens),
            (time.monotonic() - self.began, budget.seconds),
        )
        if any(used is not None and left is not None and used >= left for used, left in pairs):
            raise Failure("budget", "the budget ran out")


def _pause(failure: Failure, retries: int) -> None:
    """Wait before another try, or raise the failure if that is not worth it."""
    wait = failure.retry_at - time.time() if failure.retry_at else 0
    transient = failure.kind == "fault" or (failure.retry_at and wait <= LONGEST_PAUSE)
    if not transient or retries >= RETRIES:
        raise failure
    emit("notice", text=f"retrying the API: {failure}")
    time.sleep(max(wait, 0) + backoff.delay(retries, first=FIRST_PAUSE, jitter=True))
