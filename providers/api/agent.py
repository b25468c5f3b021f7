"""The tool loop: query the model and run the tools that it calls, until it calls none."""

import itertools
import time

from loopd.common import backoff
from loopd.providers import prices
from loopd.providers.api import dialects, window
from loopd.providers.api.conversation import ConversationLog
from loopd.providers.api.entries import Reply, ToolCall, ToolResult, UserMessage
from loopd.providers.api.failures import Failure
from loopd.providers.api.job import AgentJob
from loopd.providers.api.tools import Toolbox
from loopd.providers.engine import Usage
from loopd.providers.inbox import Inbox
from loopd.providers.report import emit

RETRIES = 3
FIRST_PAUSE = 1.0
# A longer wait is left to the driver, where it blocks no worker and survives a restart.
MAX_PAUSE_SECONDS = 20.0
MAX_TRUNCATIONS = 3

_INSTRUCTIONS = {
    "coder": "You are a software engineer who works alone in the git checkout {cwd}. Read the code "
    "before you change it, and check your work by running it.",
    "reviewer": "You examine the code in {cwd}. You can read it, but not change or run it.",
}
_HOW_TO_END = " Nobody is there to reply: a message with no tool call ends your work."
_INTERRUPTED = "Interrupted: this may have run in part or in full. Check before you repeat it."
_NOT_STARTED = "Not run, because an earlier call was interrupted."
_TRUNCATED = "Your last reply was too long and was dropped, with its tool calls. Do less at a time."
_REPEATED = "Your last reply only repeated text, and was dropped. Do what was asked instead."
_PHRASE_WORDS = 6


def run_job(job: AgentJob, prompt: str) -> None:
    try:
        emit("result", kind="finished", text=Agent(job).run(prompt))
    except Failure as failure:
        emit("result", kind=failure.kind, text=str(failure), retry_at=failure.retry_at)


class Agent:
    def __init__(self, job: AgentJob) -> None:
        self.job, self.started = job, time.monotonic()
        self.log = ConversationLog(job)
        self.inbox = Inbox(job.inbox)
        self.earlier_entries = len(self.log.entries)
        self.toolbox = Toolbox(job.role, job.cwd, job.exchange, job.base)
        instructions = _INSTRUCTIONS[job.role].format(cwd=job.cwd) + _HOW_TO_END
        self.dialect = dialects.load(job.dialect)(job, instructions, self.toolbox.specs())

    def run(self, prompt: str) -> str:
        self._add_prompt(prompt)
        truncations = 0
        for turns_left in reversed(range(self.job.adapter.max_turns)):
            self._add_messages()
            reply = self._query_model()
            truncations = truncations + 1 if reply.stop == "truncated" else 0
            match reply.stop:
                case "complete" if not (reply.calls or (turns_left and self.inbox.has_news())):
                    return reply.text
                case "complete":
                    for call in reply.calls:
                        self._run_tool(call)
                case "overflow":
                    self._shorten_context(
                        Failure("too_large", "its reply does not fit in the context")
                    )
                case "refused":
                    raise Failure("fatal", f"the model refused to continue. {reply.text}")
                case "truncated":
                    self._ask_again(reply, prompt, is_last=truncations >= MAX_TRUNCATIONS)
            self._check_budget()
        advice = "Split the task, or raise `max_turns` under [adapters]."
        raise Failure("fatal", f"it is not done after {self.job.adapter.max_turns} turns. {advice}")

    def _ask_again(self, reply: Reply, prompt: str, *, is_last: bool) -> None:
        """Ask for a truncated reply again, or give up. More tokens do not help one that repeats."""
        repeats = not reply.calls and _mostly_repeats(reply.text, prompt)
        if is_last and repeats:
            cause = "it keeps repeating the prompt or itself until it is cut short"
            raise Failure("fatal", f"{cause}. Choose a stronger model.")
        if is_last:
            advice = "Raise `max_output_tokens` under [adapters]."
            raise Failure("fatal", f"its replies keep being cut short. {advice}")
        problem = "only repeated text" if repeats else "was too long"
        emit("notice", text=f"the reply {problem}, so it is asked for again")
        self.log.add(UserMessage(text=_REPEATED if repeats else _TRUNCATED))

    def _add_prompt(self, prompt: str) -> None:
        for number, call in enumerate(self.log.unanswered()):
            text = _NOT_STARTED if number else _INTERRUPTED
            self.log.add(ToolResult(call=call.id, text=text, failed=True))
        self.log.add(UserMessage(text=prompt))
        emit("conversation", id=self.log.id)

    def _add_messages(self) -> None:
        for message in self.inbox.take():
            self.log.add(UserMessage(text=message.text))
            emit("heard", number=message.number)

    def _query_model(self) -> Reply:
        retries = itertools.count()
        while True:
            try:
                reply = self.dialect.ask(window.visible(self.log.entries))
                break
            except Failure as failure:
                if failure.kind == "too_large":
                    self._shorten_context(failure)
                else:
                    _wait_or_raise(failure, next(retries))
        self.log.add(reply)
        if reply.usage != Usage():
            emit("usage", total=self.log.usage().model_dump(exclude_none=True))
        if reply.text:
            emit("said", text=reply.text)
        return reply

    def _run_tool(self, call: ToolCall) -> None:
        arguments = call.parsed() or {}
        values = [arguments.get(key) for key in ("command", "pattern", "path")]
        subject = next((value for value in values if value), "")
        emit("tool", name=call.name, text=str(subject))
        result = self.toolbox.use(call)
        self.log.add(result)
        emit("tool_done")
        if result.failed:
            emit("tool_error", text=result.text.removeprefix("Error: ").partition("\n")[0])

    def _shorten_context(self, failure: Failure) -> None:
        """Replace the earlier turns with a digest, or raise `failure` if none are left to drop."""
        digest = window.shortened(self.log.entries)
        if digest is None:
            raise failure
        emit("notice", text="the context is full, so earlier turns are shortened")
        self.log.add(digest)

    def _check_budget(self) -> None:
        budget, spent = self.job.budget, self.log.usage(self.earlier_entries)
        if budget.usd is not None:  # the price list is slow to load
            spent = prices.with_cost(spent, self.job.model, self.job.adapter)
        pairs = (
            (spent.cost_usd, budget.usd),
            (spent.tokens, budget.tokens),
            (time.monotonic() - self.started, budget.seconds),
        )
        if any(used is not None and left is not None and used >= left for used, left in pairs):
            raise Failure("budget", "the budget ran out")


def _mostly_repeats(text: str, prompt: str) -> bool:
    """Return whether most phrases of a text are in the prompt, or earlier in that text."""
    phrases = _phrases(text)
    return 2 * len(set(phrases) - set(_phrases(prompt))) < len(phrases)


def _phrases(text: str) -> list[tuple[str, ...]]:
    words = text.split()
    return list(zip(*(words[start:] for start in range(_PHRASE_WORDS)), strict=False))


def _wait_or_raise(failure: Failure, retries: int) -> None:
    """Wait before a retry, or raise the failure if a retry is not worthwhile."""
    wait = failure.retry_at - time.time() if failure.retry_at else 0
    transient = failure.kind == "fault" or (failure.retry_at and wait <= MAX_PAUSE_SECONDS)
    if not transient or retries >= RETRIES:
        raise failure
    emit("notice", text=f"retrying the API: {failure}")
    time.sleep(max(wait, 0) + backoff.delay(retries, first=FIRST_PAUSE, jitter=True))
