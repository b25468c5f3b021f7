"""Builds the stand-in model's replies, in each API's format.

Each function takes a scripted step and the request, and returns the events of a streamed reply
together with the same reply in one piece.
"""

import json
import time
import uuid

TOKENS_IN, TOKENS_CACHED, TOKENS_OUT = 1000, 200, 50  # reported on every reply


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def anthropic_reply(step, request):
    blocks = []
    if "thinking" in step:
        blocks.append({"type": "thinking", "thinking": step["thinking"], "signature": "signed"})
    if "text" in step:
        blocks.append({"type": "text", "text": step["text"]})
    if "shell" in step:
        step = {**step, "tool": "Bash", "input": {"command": step["shell"]}}
    if "tool" in step:
        blocks.append(
            {
                "type": "tool_use",
                "id": new_id("toolu"),
                "name": step["tool"],
                "input": step["input"],
            }
        )
    stop = step.get("stop", "tool_use" if "tool" in step else "end_turn")
    usage = {
        "input_tokens": TOKENS_IN,
        "output_tokens": TOKENS_OUT,
        "cache_read_input_tokens": TOKENS_CACHED,
        "cache_creation_input_tokens": 0,
    }
    message = {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.get("model"),
        "content": blocks,
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": usage,
    }
    events = [
        {
            "type": "message_start",
            "message": {
                **message,
                "content": [],
                "stop_reason": None,
                "usage": {**usage, "output_tokens": 1},
            },
        }
    ]
    if "stream_error" in step:
        return [*events, {"type": "error", "error": step["stream_error"]}], message
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        elif block["type"] == "thinking":
            empty = {**block, "thinking": ""}
            delta = {"type": "thinking_delta", "thinking": block["thinking"]}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop, "stop_sequence": None},
            "usage": {"output_tokens": TOKENS_OUT},
        },
        {"type": "message_stop"},
    ]
    return events, message


def openai_reply(step, request):
    items = []
    if "thinking" in step:
        reasoning = {"type": "reasoning", "id": new_id("rs"), "summary": []}
        items.append({**reasoning, "encrypted_content": step["thinking"]})
    if "text" in step:
        items.append(
            {
                "type": "message",
                "id": new_id("msg"),
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": step["text"], "annotations": []}],
            }
        )
    if "shell" in step:
        step = {
            **step,
            "tool": "exec_command",
            "input": {"cmd": step["shell"], "yield_time_ms": 30000},
        }
    if "tool" in step:
        call = {"call_id": new_id("call"), "name": step["tool"], "status": "completed"}
        if isinstance(step["input"], str):
            items.append(
                {**call, "type": "custom_tool_call", "id": new_id("ctc"), "input": step["input"]}
            )
        else:
            items.append(
                {
                    **call,
                    "type": "function_call",
                    "id": new_id("fc"),
                    "arguments": json.dumps(step["input"]),
                }
            )
    response = {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": request.get("model"),
        "status": "completed",
        "output": items,
        "usage": {
            "input_tokens": TOKENS_IN,
            "output_tokens": TOKENS_OUT,
            "total_tokens": TOKENS_IN + TOKENS_OUT,
            "input_tokens_details": {"cached_tokens": TOKENS_CACHED},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    events = [
        {
            "type": "response.created",
            "response": {**response, "status": "in_progress", "output": [], "usage": None},
        }
    ]
    if "stream_error" in step:
        response.update(status="failed", output=[], error=step["stream_error"])
    elif "stop" in step:
        response.update(status="incomplete", incomplete_details={"reason": step["stop"]})
    for index, item in enumerate(response["output"]):
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": item},
            {"type": "response.output_item.done", "output_index": index, "item": item},
        ]
    events.append({"type": f"response.{response['status']}", "response": response})
    return [{**event, "sequence_number": n} for n, event in enumerate(events)], response


def chat_reply(step, request):
    message = {"role": "assistant", "content": step.get("text")}
    if "thinking" in step:
        message["reasoning_content"] = step["thinking"]
    deltas = [dict(message)]
    if "tool" in step:
        arguments = json.dumps(step["input"])
        call = {"id": new_id("call"), "type": "function"}
        message["tool_calls"] = [
            {**call, "function": {"name": step["tool"], "arguments": arguments}}
        ]
        pieces = [
            {**call, "function": {"name": step["tool"], "arguments": arguments[:5]}},
            {"function": {"arguments": arguments[5:]}},
        ]
        deltas += [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]
    finish = {"finish_reason": step.get("stop", "tool_calls" if "tool" in step else "stop")}
    usage = {
        "prompt_tokens": TOKENS_IN,
        "completion_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT,
        "prompt_tokens_details": {"cached_tokens": TOKENS_CACHED},
    }
    head = {"id": new_id("chatcmpl"), "created": int(time.time()), "model": request.get("model")}
    chunk = {**head, "object": "chat.completion.chunk"}
    events = [{**chunk, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    if "stream_error" in step:
        events.append({"error": step["stream_error"]})
    else:
        events.append({**chunk, "choices": [{"index": 0, "delta": {}, **finish}]})
        if request.get("stream_options", {}).get("include_usage"):
            events.append({**chunk, "choices": [], "usage": usage})
    choices = [{"index": 0, "message": message, **finish}]
    return events, {**head, "object": "chat.completion", "choices": choices, "usage": usage}


def gemini_reply(step, request):
    parts = [{"text": step["text"]}] if "text" in step else []
    if "shell" in step:
        step = {**step, "tool": "run_shell_command", "input": {"command": step["shell"]}}
    if "tool" in step:
        parts.append({"functionCall": {"name": step["tool"], "args": step["input"]}})

    def chunk(parts, **candidate):
        return {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, **candidate}]
        }

    finish = {"finishReason": step.get("stop", "STOP")}
    usage = {
        "usageMetadata": {
            "promptTokenCount": TOKENS_IN,
            "candidatesTokenCount": TOKENS_OUT,
            "cachedContentTokenCount": TOKENS_CACHED,
            "totalTokenCount": TOKENS_IN + TOKENS_OUT,
        }
    }
    events = [chunk(parts), {**chunk([{"text": ""}], **finish), **usage}]
    if "stream_error" in step:
        events = [{"error": step["stream_error"]}]
    return events, {**chunk(parts, **finish), **usage}
