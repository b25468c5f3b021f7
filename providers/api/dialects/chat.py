"""Chat Completions, for the many servers that imitate OpenAI. It uses few of their features."""

import json
import uuid
from collections.abc import Iterator, Sequence
from typing import Literal

import openai

from loopd.providers.api.dialects.dialect import STREAM_CUT, Dialect, openai_usage
from loopd.providers.api.entries import ConversationMessage, Reply, ToolCall, UserMessage
from loopd.providers.api.failures import Failure, classify
from loopd.providers.jsonlines import Fields, table, tables, text

_STOPS: dict[str, Literal["truncated", "refused", "overflow"]] = {
    "length": "truncated",
    "content_filter": "refused",
    "model_length": "overflow",
}
_ABORTED = ("error", "abort", "insufficient_system_resource")


class Chat(Dialect):
    sdk = openai
    path = "/chat/completions"

    def connect(self) -> openai.OpenAI:
        # Given no key, the SDK would look for OpenAI's. This one is never sent.
        key, url = self.job.key or "none", self.job.adapter.base_url
        return openai.OpenAI(api_key=key, base_url=url, max_retries=0)

    def request(self, messages: Sequence[ConversationMessage]) -> Fields:
        turns: list[Fields] = [{"role": "system", "content": self.instructions}]
        for message in messages:
            if isinstance(message, Reply):
                turns += message.native
            elif not isinstance(message, UserMessage):
                turns.append(
                    {"role": "tool", "tool_call_id": message.call, "content": message.text}
                )
            elif turns[-1]["role"] == "user":  # many chat templates refuse two in a row
                turns[-1]["content"] += f"\n\n{message.text}"
            else:
                turns.append({"role": "user", "content": message.text})
        return {
            "messages": turns,
            "tools": [{"type": "function", "function": tool} for tool in self.tools],
            "stream_options": {"include_usage": True},
            "max_tokens": self.job.adapter.max_output_tokens,
            "reasoning_effort": self.job.effort,
        }

    def reply(self, events: Iterator[Fields]) -> Reply:
        draft, finish = _PartialMessage(), ""
        usage: Fields = {}
        for event in events:
            usage = table(event.get("usage")) or usage
            for choice in tables(event.get("choices"))[:1]:
                finish = text(choice.get("finish_reason")) or finish
                if choice.get("error") or finish in _ABORTED:
                    raise classify(choice.get("error") or f"the reply ended with {finish!r}")
                draft.add_delta(table(choice.get("delta") or choice.get("message")))
        if not finish:
            raise Failure("fault", STREAM_CUT)
        calls = tuple(map(_finish_call, draft.calls))
        refusal = draft.message.pop("refusal", "")
        return Reply(
            stop="refused" if refusal else _STOPS.get(finish, "complete"),
            text=refusal or draft.message["content"],
            calls=calls,
            native=[draft.message | ({"tool_calls": draft.calls} if calls else {})],
            usage=openai_usage(usage, "prompt_tokens", "completion_tokens"),
        )


class _PartialMessage:
    """A message that is assembled from streamed pieces."""

    def __init__(self) -> None:
        self.message: Fields = {"role": "assistant", "content": ""}
        self.calls: list[Fields] = []
        self._calls_by_index: dict[str, Fields] = {}

    def add_delta(self, delta: Fields) -> None:
        for key in ("content", "refusal", "reasoning_content", "reasoning"):
            piece = delta.get(key)
            if isinstance(piece, list):
                piece = "".join(text(part.get("text")) for part in tables(piece))
            if isinstance(piece, str):
                self.message[key] = self.message.get(key, "") + piece
        for detail in tables(delta.get("reasoning_details")):
            self._add_reasoning(detail)
        for part in tables(delta.get("tool_calls")):
            self._add_call(part)

    def _add_reasoning(self, piece: Fields) -> None:
        """Merge a piece of OpenRouter's reasoning, whose signature is valid for the whole text."""
        details = self.message.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if last and same and piece.get("type") == "reasoning.text":
            whole = text(last.get("text")) + text(piece.get("text"))
            last |= {key: value for key, value in piece.items() if value} | {"text": whole}
        else:
            details.append(piece)

    def _add_call(self, piece: Fields) -> None:
        index, function = str(piece.get("index")), table(piece.get("function"))
        call, id = self._calls_by_index.get(index), text(piece.get("id"))
        # Some servers give no index, or the same to all. Then a name under a new id starts a call.
        is_new = id != call["id"] if call and id else piece.get("index") is None
        if call is None or (is_new and function.get("name")):
            call = {"id": id, "type": "function", "function": {"name": "", "arguments": ""}}
            self._calls_by_index[index] = call
            self.calls.append(call)
        if piece.get("extra_content"):  # Gemini signs its reasoning there
            call["extra_content"] = piece["extra_content"]
        arguments = function.get("arguments") or ""
        call["function"]["name"] = text(function.get("name")) or call["function"]["name"]
        if arguments and not isinstance(arguments, str):
            arguments = json.dumps(arguments)
        call["function"]["arguments"] += arguments


def _finish_call(native: Fields) -> ToolCall:
    """Return the tool call, and repair its native form.

    Servers parse the arguments again when they get them back.
    """
    native["id"] = native["id"] or uuid.uuid4().hex[:9]
    call = ToolCall(id=native["id"], **native["function"])
    if not call.parsed():
        native["function"]["arguments"] = "{}"
    return call
