"""The base class of the dialects.

The SDKs provide the connection, the login and the streaming. Requests and events stay plain JSON:
servers deviate from the SDKs' types, and fields that no type knows must go back as they came.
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
from loopd.providers.engine import Usage
from loopd.providers.jsonlines import Fields, count, number, table
from loopd.providers.report import emit

# A long reply prints nothing until it is whole, which loopd would take for a hung agent.
HEARTBEAT_SECONDS = 1
STREAM_CUT = "the stream ended before the reply did"


class Dialect(ABC):
    sdk: ModuleType
    path: ClassVar[str]

    def __init__(self, job: AgentJob, instructions: str, tools: list[Fields]) -> None:
        self.job, self.instructions, self.tools = job, instructions, tools
        self.client = self.connect()

    @abstractmethod
    def connect(self) -> Any:
        """Return the SDK's client with its own retries off, since they may sleep for hours."""

    @abstractmethod
    def request(self, messages: Sequence[ConversationMessage]) -> Fields:
        """Return the body of a request. Fields that are None are left out."""

    @abstractmethod
    def reply(self, events: Iterator[Fields]) -> Reply:
        """Assemble the reply from the streamed events."""

    def ask(self, messages: Sequence[ConversationMessage]) -> Reply:
        fields = {"model": self.job.model, "stream": True, **self.request(messages)}
        return self.reply(
            self._events({key: value for key, value in fields.items() if value is not None})
        )

    def _events(self, body: Fields) -> Iterator[Fields]:
        headers = {} if self.job.key else {"Authorization": self.sdk.Omit()}
        try:
            with self.client.post(
                self.path,
                body=body,
                options={"headers": headers},
                cast_to=object,
                stream=True,
                stream_cls=self.sdk.Stream[object],
            ) as stream:
                yield from _read_events(stream)
        except self.sdk.APIStatusError as error:
            raise classify(error.body, error.status_code, error.response.headers) from error
        except (self.sdk.APIConnectionError, httpx2.HTTPError) as error:
            cause = error.__cause__ or error
            raise Failure("fault", f"the connection failed: {cause}") from error
        except self.sdk.APIError as error:
            raise classify(error.body) from error
        except ValueError as error:
            raise Failure("fault", f"the server did not send JSON: {error}") from error


class _WithHeartbeat(httpx2.SyncByteStream):
    """A response's body that reports when bytes arrive, since the SDKs drop a server's pings."""

    def __init__(self, body: httpx2.SyncByteStream) -> None:
        self.body = body

    def __iter__(self) -> Iterator[bytes]:
        last_heartbeat = time.monotonic()
        for chunk in self.body:
            if time.monotonic() - last_heartbeat > HEARTBEAT_SECONDS:
                last_heartbeat = time.monotonic()
                emit("heartbeat")
            yield chunk

    def close(self) -> None:
        self.body.close()


def _read_events(stream: Any) -> Iterator[Fields]:
    stream.response.stream = _WithHeartbeat(stream.response.stream)
    if stream.response.headers.get("content-type", "").startswith("application/json"):
        # An error under HTTP 200, or a server that does not stream.
        stream.response.read()
        stream = [stream.response.json()]
    for event in map(table, stream):
        if event.get("error") or "error" in (event.get("type"), event.get("object")):
            raise classify(event)
        yield sendable(event)


def openai_usage(usage: Fields, sent: str, received: str) -> Usage:
    """Convert OpenAI's usage, which counts cached tokens as input and reasoning as output."""
    total = count(usage.get(sent))
    if not total:  # some servers report zeros when they do not count tokens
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
