"""OpenAI's Responses API. The server stores nothing: the transcript is the whole conversation."""

from collections.abc import Iterator, Sequence
from typing import Literal

import openai

from loopd.providers.api.dialects.dialect import STREAM_CUT, Dialect, openai_usage
from loopd.providers.api.entries import ConversationMessage, Reply, ToolCall, UserMessage
from loopd.providers.api.failures import Failure, classify
from loopd.providers.jsonlines import Fields, table, tables, text


class Responses(Dialect):
    sdk = openai
    path = "/responses"

    def connect(self) -> openai.OpenAI:
        url = self.job.adapter.base_url
        return openai.OpenAI(api_key=self.job.key, base_url=url, max_retries=0)

    def request(self, messages: Sequence[ConversationMessage]) -> Fields:
        # A model without reasoning refuses to be asked for it. The others send it by default.
        reasons = self.job.effort not in (None, "none")
        return {
            "instructions": self.instructions,
            "input": [item for message in messages for item in _items(message)],
            # Strict mode would make every optional argument a required one.
            "tools": [{"type": "function", "strict": False, **tool} for tool in self.tools],
            "store": False,
            "include": ["reasoning.encrypted_content"] if reasons else None,
            "max_output_tokens": self.job.adapter.max_output_tokens,
            "reasoning": self.job.effort and {"effort": self.job.effort},
        }

    def reply(self, events: Iterator[Fields]) -> Reply:
        response: Fields = {}
        for event in events:
            response = table(event.get("response")) or response
        if response.get("status") == "failed":
            raise classify(response.get("error"))
        if response.get("status") not in ("completed", "incomplete"):
            raise Failure("fault", STREAM_CUT)
        items = tables(response.get("output"))
        messages = [tables(item.get("content")) for item in items if item.get("type") == "message"]
        parts = messages[-1] if messages else []  # any before the last are running commentary
        return Reply(
            stop=_stop(response, parts),
            text="".join(text(part.get("text") or part.get("refusal")) for part in parts),
            calls=tuple(_call(item) for item in items if item.get("type") == "function_call"),
            native=items,
            usage=openai_usage(table(response.get("usage")), "input_tokens", "output_tokens"),
        )


def _stop(response: Fields, parts: list[Fields]) -> Literal["complete", "truncated", "refused"]:
    filtered = table(response.get("incomplete_details")).get("reason") == "content_filter"
    if filtered or any(part.get("type") == "refusal" for part in parts):
        return "refused"
    return "complete" if response["status"] == "completed" else "truncated"


def _call(item: Fields) -> ToolCall:
    name, arguments = text(item.get("name")), text(item.get("arguments"))
    return ToolCall(id=text(item.get("call_id")), name=name, arguments=arguments)


def _items(message: ConversationMessage) -> list[Fields]:
    if isinstance(message, Reply):
        # Reasoning with nothing after it is refused as input.
        return message.native if message.text or message.calls else []
    if isinstance(message, UserMessage):
        return [{"role": "user", "content": message.text}]
    return [{"type": "function_call_output", "call_id": message.call, "output": message.text}]
