"""The client: it starts an agent, opens a session, and has one prompt carried out.

It offers the agent no files and no terminal, so the agent's own tools do all the work.
"""

import asyncio
import pkgutil
import signal
import time
from collections.abc import Sequence
from contextlib import suppress

from acp import AGENT_METHODS, CLIENT_METHODS, PROTOCOL_VERSION, RequestError, schema
from acp.connection import Connection
from pydantic import BaseModel

from loopd.providers.acp import options
from loopd.providers.acp.activity import TurnActivity
from loopd.providers.acp.job import ClientJob
from loopd.providers.acp.monitor import Monitor
from loopd.providers.acp.process import AgentProcess
from loopd.providers.acp.results import HINT
from loopd.providers.acp.usage import UsageMeter
from loopd.providers.inbox import Inbox
from loopd.providers.jsonlines import Fields, table, text
from loopd.providers.report import emit

START_SECONDS = 120  # a launcher such as npx may download the agent first
_CANCEL_SECONDS = 1
_INBOX_SECONDS = 0.1
_MOST_REFUSALS = 5
_AFTER_REFUSAL = (
    "That tool was refused, because you may only read and search. Go on without it, and end with "
    "the answer that you were asked for."
)
_NO_USAGE = "warning: the agent has reported no tokens, so the budget does not count this step"


class ProtocolError(Exception):
    """The agent's reply is not one that the client can go on with."""


class AcpClient:
    """It reads replies as plain JSON, since the SDK's models drop or refuse what agents add."""

    def __init__(self, job: ClientJob, agent: AgentProcess, monitor: Monitor) -> None:
        self._job, self._agent, self._monitor = job, agent, monitor
        self._connection = Connection(self._handle, agent)
        self._activity, self._meter = TurnActivity(job.role), UsageMeter(job)
        self._inbox = Inbox(job.inbox)
        self._stage = "start"
        self._session_id = ""
        self._can_continue = self._is_cancelled = self._is_over_budget = False

    async def work(self, prompt: str) -> Fields:
        """Return the fields of the result, from which the engine tells how the call ended."""
        try:
            await self._open_session()
            result = await self._monitor.watch(
                self._converse(prompt), self._session_id, self._meter
            )
        except RequestError as error:
            result = {"error": error.to_error_obj()}
        except (ProtocolError, options.OptionError) as error:
            result = {"problem": str(error)}
        except ConnectionError:
            await self._agent.close()
            result = {"exit_code": self._agent.exit_code}
        self._activity.end_turn()
        if "stop_reason" in result and self._meter.is_budget_unmeasured():
            emit("notice", text=_NO_USAGE)
        return {
            "stage": self._stage,
            "time": time.time(),
            "over_budget": self._is_over_budget,
            **result,
        }

    async def cancel(self) -> None:
        self._is_cancelled = True
        if self._stage == "prompt":
            with suppress(ConnectionError):
                method, params = AGENT_METHODS["session_cancel"], {"sessionId": self._session_id}
                await self._connection.send_notification(method, params)

    async def close(self) -> None:
        await self._connection.close()

    async def _open_session(self) -> None:
        capabilities = await self._initialize()
        offers = table(capabilities.get("sessionCapabilities"))
        # Resuming is loading without the replay.
        reopen = "session_resume" if offers.get("resume") is not None else "session_load"
        can_continue = reopen == "session_resume" or bool(capabilities.get("loadSession"))
        place: Fields = {"cwd": str(self._job.cwd), "mcpServers": []}
        if offers.get("additionalDirectories") is not None:
            place["additionalDirectories"] = list(map(str, self._job.folders))
        if self._job.conversation:
            self._stage, self._session_id = "load", self._job.conversation
            if not can_continue:
                raise ProtocolError("it cannot load a session")
            session = await self._request(reopen, place | {"sessionId": self._session_id})
        else:
            self._stage = "session"
            session = await self._request("session_new", place)
            self._session_id = text(session.get("sessionId"))
            if not self._session_id:
                raise ProtocolError("its new session has no id")
        self._stage, self._can_continue = "session", can_continue
        await options.select(self._connection, self._session_id, session, self._job)

    async def _initialize(self) -> Fields:
        # An agent sends these updates only to a client that asks for them.
        updates = schema.ClientSessionCapabilities(
            notices=schema.NoticeCapabilities(), token_usage=schema.TokenUsageCapabilities()
        )
        request = schema.InitializeRequest(
            protocol_version=PROTOCOL_VERSION,
            client_capabilities=schema.ClientCapabilities(session=updates),
            client_info=schema.Implementation(name="loopd", version="1"),
        )
        try:
            async with asyncio.timeout(START_SECONDS):
                reply = await self._request("initialize", _json(request))
        except TimeoutError:
            raise ProtocolError(f"it has not answered in {START_SECONDS}s. {HINT}") from None
        if reply.get("protocolVersion") != PROTOCOL_VERSION:
            raise ProtocolError(
                f"it speaks version {reply.get('protocolVersion')} of the Agent Client Protocol, "
                f"and loopd version {PROTOCOL_VERSION}. Install a release that speaks that one."
            )
        return table(reply.get("agentCapabilities"))

    async def _converse(self, prompt: str) -> Fields:
        self._stage, activity = "prompt", self._activity
        reply = await self._take_turn(prompt)
        # Some agents end the turn at a refusal, without asking the model again.
        for _ in range(_MOST_REFUSALS):
            if not (activity.was_refused and reply.get("stopReason") in ("end_turn", "cancelled")):
                break
            activity.was_refused = False
            reply = await self._take_turn(_AFTER_REFUSAL)
        return {
            "stop_reason": reply.get("stopReason"),
            "answered": activity.has_answered,
            "text": activity.last_message,
        }

    async def _take_turn(self, prompt: str) -> Fields:
        """Send a prompt, and the user's messages that come meanwhile. Return the last reply."""
        if self._is_cancelled:
            return {"stopReason": "cancelled"}
        prompts = [asyncio.create_task(self._prompt(prompt))]
        while not all(each.done() for each in prompts):
            running = [each for each in prompts if not each.done()]
            await asyncio.wait(running, timeout=_INBOX_SECONDS if self._job.inbox else None)
            has_failed = any(each.done() and each.exception() for each in prompts)
            # Before the first answer, a message could overtake the task.
            if self._activity.has_answered and not (has_failed or self._is_cancelled):
                for message in self._inbox.take():
                    emit("notice", text="the user's message is passed on")
                    prompts.append(asyncio.create_task(self._prompt(message.text, message.number)))
        errors = [error for each in prompts if (error := each.exception())]
        self._meter.add_replies([each.result() for each in prompts if not each.exception()])
        self._activity.end_turn()
        if errors:
            raise errors[0]
        return prompts[-1].result()

    async def _prompt(self, prompt: str, message_number: int | None = None) -> Fields:
        block = schema.TextContentBlock(type="text", text=prompt)
        request = schema.PromptRequest(session_id=self._session_id, prompt=[block])
        reply = await self._request("session_prompt", _json(request))
        # A message that is cut off may not have reached the model, so the next coder gets it too.
        if message_number and reply.get("stopReason") == "end_turn" and not self._is_cancelled:
            emit("heard", number=message_number)
        return reply

    async def _request(self, method: str, params: Fields) -> Fields:
        return table(await self._connection.send_request(AGENT_METHODS[method], params))

    async def _handle(self, method: str, params: object, is_notification: bool) -> Fields | None:
        """Take a message of the agent's. Nothing here suspends, so they stay in their order."""
        self._activity.heartbeat()
        if method == CLIENT_METHODS["session_request_permission"]:
            option = None if self._is_cancelled else self._activity.decide(table(params))
            selected = {"outcome": "selected", "optionId": option}
            return {"outcome": selected if option else {"outcome": "cancelled"}}
        if not is_notification:
            raise RequestError.method_not_found(method)
        # Before the prompt, updates are the replay of a loaded session.
        if method == CLIENT_METHODS["session_update"] and self._stage == "prompt":
            await self._add_update(table(params))
        return None

    async def _add_update(self, params: Fields) -> None:
        update = table(params.get("update"))
        kind = update.get("sessionUpdate")
        is_a_subagents = params.get("sessionId") != self._session_id
        if is_a_subagents and kind not in ("tool_call", "tool_call_update"):
            return
        self._activity.add_update(update)
        # Until the model has answered once, the session may not contain the prompt.
        if self._can_continue and self._activity.has_answered:
            self._can_continue = False
            emit("conversation", id=self._session_id)
        self._meter.add_update(update)
        # Only a call of a tool shows that the model is not about to finish.
        if kind == "tool_call" and not self._is_cancelled and self._meter.exceeds_budget():
            self._is_over_budget = True
            await self.cancel()


def _json(request: BaseModel) -> Fields:
    return request.model_dump(mode="json", by_alias=True, exclude_none=True)


async def run(job: ClientJob, argv: Sequence[str], prompt: str) -> int:
    """Carry out a job, and return the exit code. SIGTERM cancels the turn."""
    terminated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, terminated.set)
    monitor: Monitor = pkgutil.resolve_name(job.monitor)()
    try:
        agent = await AgentProcess.start([*argv, *monitor.arguments], monitor.env)
        client = AcpClient(job, agent, monitor)
    except OSError as error:
        emit("result", stage="start", problem=f"{argv[0]} does not start: {error.strerror}")
        return 0
    work, signalled = (
        asyncio.create_task(client.work(prompt)),
        asyncio.create_task(terminated.wait()),
    )
    await asyncio.wait([work, signalled], return_when=asyncio.FIRST_COMPLETED)
    if terminated.is_set():
        await client.cancel()
        await asyncio.wait([work], timeout=_CANCEL_SECONDS)  # its reply has the turn's usage
    else:
        emit("result", **work.result())
    await client.close()
    return 128 + signal.SIGTERM if terminated.is_set() else 0
