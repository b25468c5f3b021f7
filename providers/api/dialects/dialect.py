"""What the dialects share.

The SDKs bring the connection, the login and the streaming. Requests and events stay plain JSON:
servers stray from the SDKs' types, and fields that no type knows must go back as they came.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar

import httpx2

from loopd.providers.api.entries import ConversationMessage, Reply, sendable
from loopd.providers.api.failures import Failure, classify
from loopd.providers.api.job import AgentJob
from loopd.providers.api.report import emit
from loopd.providers.engine import Usage
from loopd.providers.jsonlines import Fields, number, table

# A long reply prints nothing until it is whole, which loopd would take for a hung agent.
HEARTBEAT_SECONDS = 20
CUT = "the stream ended before the reply did"


class Dialect(ABC):
    sdk: ModuleType
    path: ClassVar[str]

    def __init__(self, order: AgentJob, instructions: str, tools: list[Fields]) -> None:
        self.order, self.instructions, self.tools = order, instructions, tools
        self.client = self.connect()

    @abstractmethod
    def connect(self) -> Any:
        """The SDK's client, without its own retries: they may sleep for hours."""

    @abstractmethod
    def request(self, messages: Sequence[ConversationMessage]) -> Fields:
        """Fields that are None are left out."""

    @abstractmethod
    def reply(self, events: Iterator[Fields]) -> Reply: ...

    def ask(self, messages: Sequence[ConversationMessage]) -> Reply:
        fields = {"model": self.order.model, "stream": True, **self.request(messages)}
        return self.reply(self._events({k: v for k, v in fields.items() if v is not None}))

    def _events(self, body: Fields) -> Iterator[Fields]:
        headers = {} if self.order.key else {"Authorization": self.sdk.Omit()}
        try:
            with self.client.post(
                self.path,
                body=body,
                options={"headers": headers},
                cast_to=object,
                stream=True,
                stream_cls=self.sdk.Stream[object],
            ) as stream:
                yield from _read(stream)
        except self.sdk.APIStatusError as error:
            raise classify(error.body, error.status_code, error.response.headers) from error
        except (self.sdk.APIConnectionError, httpx2.HTTPError) as error:
            cause = error.__cause__ or error
            raise Failure("fault", f"the connection failed: {cause}") from error
        except self.sdk.APIError as error:
            raise classify(error.body) from error
        except ValueError as error:
            raise Failure("fault", f"the server did not send JSON: {error}") from error


def _read(stream: Any) -> Iterator[Fields]:
    if stream.response.headers.get("content-type", "").startswith("application/json"):
        # An error under HTTP 200, or a server that does not stream.
        stream.response.read()
        stream = [stream.response.json()]
    heard = time.monotonic()
    for event in map(table, stream):
        if event.get("error") or "error" in (event.get("type"), event.get("object")):
            raise classify(event)
        if time.monotonic() - heard > HEARTBEAT_SECONDS:
            heard = time.monotonic()
            emit("heartbeat")
        yield sendable(event)


def count(value: object) -> int:
    return int(number(value) or 0)


def openai_usage(usage: Fields, sent: str, received: str) -> Usage:
    """OpenAI counts cached tokens inside the input, and reasoning inside the output."""
    if not (total := count(usage.get(sent))):  # some servers fill in zeros for what they don't know
        return Usage()
    details = table(usage.get(f"{sent}_details"))
    cached = min(count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")), total)
    written = min(count(details.get("cache_write_tokens")), total - cached)
    return Usage.of(
        input=total - cached - written,
        cached=cached,
        cache_write=written,
        output=count(usage.get(received)),
    ).replace(cost_usd=number(usage.get("cost")))
