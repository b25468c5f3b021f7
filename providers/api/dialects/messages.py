"""Anthropic's Messages API, with prompt caching."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import anthropic

from loopd.providers.api.dialects.dialect import STREAM_CUT, Dialect
from loopd.providers.api.entries import ConversationMessage, Reply, ToolCall, UserMessage
from loopd.providers.api.failures import Failure
from loopd.providers.engine import Usage
from loopd.providers.jsonlines import Fields, count, table, text

# The API demands a limit. Every current model allows this one.
MAX_TOKENS = 32_000
# Thinking counts towards it. Every model that has these efforts allows this much.
_MAX_TOKENS_AT_EFFORT = {"xhigh": 128_000, "max": 128_000}
_CACHE = {"cache_control": {"type": "ephemeral"}}
_STOPS: dict[str, Literal["complete", "refused", "overflow"]] = {
    "end_turn": "complete",
    "tool_use": "complete",
    "stop_sequence": "complete",
    "refusal": "refused",
    "model_context_window_exceeded": "overflow",
}
_TOKENS = {
    "input": "input_tokens",
    "cached": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
    "output": "output_tokens",
}


class Messages(Dialect):
    sdk = anthropic
    path = "/v1/messages"

    def connect(self) -> anthropic.Anthropic:
        url = self.job.adapter.base_url
        return anthropic.Anthropic(api_key=self.job.key, base_url=url, max_retries=0)

    def request(self, messages: Sequence[ConversationMessage]) -> Fields:
        turns: list[Fields] = []
        for message in messages:
            role = "assistant" if isinstance(message, Reply) else "user"
            for block in _blocks(message):
                if not turns or turns[-1]["role"] != role:
                    turns.append({"role": role, "content": []})
                turns[-1]["content"].append(block)
        # This request writes the cache up to here, and the next reads what the last one marked.
        for turn in [turn for turn in turns if turn["role"] == "user"][-2:]:
            turn["content"][-1] = turn["content"][-1] | _CACHE
        max_tokens = _MAX_TOKENS_AT_EFFORT.get(self.job.effort or "", MAX_TOKENS)
        return {
            "system": [{"type": "text", "text": self.instructions, **_CACHE}],
            "messages": turns,
            "tools": [
                {
                    "name": tool["name"],
                    "description": tool["description"],
                    "input_schema": tool["parameters"],
                }
                for tool in self.tools
            ],
            "max_tokens": self.job.adapter.max_output_tokens or max_tokens,
            "output_config": self.job.effort and {"effort": self.job.effort},
        }

    def reply(self, events: Iterator[Fields]) -> Reply:
        blocks: dict[int, Fields] = defaultdict(dict)
        counts: Fields = {}
        stop = explanation = ""
        for event in events:
            index, delta = count(event.get("index")), table(event.get("delta"))
            # Later counts are totals that replace the earlier ones.
            usage = table(table(event.get("message", event)).get("usage"))
            counts |= {name: value for name, value in usage.items() if value}
            match event.get("type"):
                case "content_block_start":
                    blocks[index] = table(event.get("content_block"))
                case "content_block_delta":
                    for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                        blocks[index][key] = text(blocks[index].get(key)) + text(delta[key])
                case "message_delta":
                    stop = text(delta.get("stop_reason")) or stop
                    explanation = _explanation(table(delta.get("stop_details"))) or explanation
        if not stop:
            raise Failure("fault", STREAM_CUT)
        calls = [
            _finish_call(block) for block in blocks.values() if block.get("type") == "tool_use"
        ]
        tokens = {kind: count(counts.get(name)) for kind, name in _TOKENS.items()}
        return Reply(
            stop=_STOPS.get(stop, "truncated"),
            text=explanation or "".join(text(block.get("text")) for block in blocks.values()),
            calls=tuple(calls),
            # The API sends blank text, but refuses it in a request.
            native=[block for block in blocks.values() if not _is_blank(block)],
            usage=Usage.of(**tokens) if any(tokens.values()) else Usage(),
        )


def _explanation(details: Fields) -> str:
    """Return why the model refused, if the server says so."""
    category = text(details.get("category"))
    return f"{text(details.get('explanation'))} {category and f'(category: {category})'}".strip()


def _is_blank(block: Fields) -> bool:
    return block.get("type") == "text" and not text(block.get("text")).strip()


def _finish_call(block: Fields) -> ToolCall:
    """Return the block's tool call, and fill in the block's input, which came in pieces."""
    arguments = block.pop("partial_json", "") or json.dumps(block.get("input", {}))
    call = ToolCall(id=text(block.get("id")), name=text(block.get("name")), arguments=arguments)
    block["input"] = call.parsed() or {}
    return call


def _blocks(message: ConversationMessage) -> list[Fields]:
    if isinstance(message, Reply):
        return message.native
    if isinstance(message, UserMessage):
        return [{"type": "text", "text": message.text}]
    result = {"tool_use_id": message.call, "content": message.text, "is_error": message.failed}
    return [{"type": "tool_result", **result}]
