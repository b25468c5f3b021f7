"""Scripted model server for testing real agent CLIs and SDKs offline (stdlib only).

One loopback port speaks four dialects, chosen by URL:
    POST .../v1/messages                                   Anthropic Messages
    POST .../responses                                     OpenAI Responses
    POST .../chat/completions                              OpenAI Chat Completions
    POST .../models/M:generateContent|streamGenerateContent  Gemini

A script is a JSON list of steps. Each model request consumes one step; the last
step repeats for ever (so a lone error step means "always fail"). Step keys:

    text: str                      assistant text
    shell: str                     run a command with the CLI's own shell tool
    tool: str, input: dict | str   call a named tool (str input = OpenAI custom tool)
    thinking: str                  reasoning before the reply (not for Gemini)
    events: list                   stream exactly these events instead
    status: int, headers, body     answer with this HTTP error instead
    stream_error: dict             HTTP 200, then an error event inside the stream
    cut: true                      drop the connection in the middle of the stream
    stall: seconds                 go silent in the middle of the stream
    stop: str                      stop/finish reason, in the dialect's own words
    headers: dict                  extra response headers

Every request (also CONNECT, when this server is set as the proxy) is appended to
a JSONL log, so a test can assert on what the model was sent.

As a program:  fake_model.py SCRIPT.json --log LOG.jsonl --port 8099 [-- COMMAND...]
With a COMMAND the server lives only while it runs, and its exit code is passed on.
As a library:  with FakeModel(steps) as fake: fake.url, fake.requests
"""

import argparse
import json
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

TOKENS_IN, TOKENS_CACHED, TOKENS_OUT = 1000, 200, 50  # reported on every reply


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


# Each dialect turns (step, request) into (SSE events, non-streaming reply).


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


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):  # clients get killed on purpose in these tests
            super().handle()

    def send_json(self, status, body, headers=None):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(data),
            **(headers or {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def send_stream(self, events, step):
        self.send_response(200)
        for name, value in {
            "content-type": "text/event-stream",
            "transfer-encoding": "chunked",
            **step.get("headers", {}),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        for n, event in enumerate(events):
            if n == (len(events) + 1) // 2:  # faults strike half way
                time.sleep(step.get("stall", 0))
                if step.get("cut"):
                    self.close_connection = True
                    return
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def refuse(self):
        """Anything that is not a model call: log it and say no. Nothing is ever forwarded."""
        self.server.record(self, None)
        status = {"CONNECT": 403}.get(self.command, 404)
        if self.headers.get("upgrade", "").lower() == "websocket":
            status = 426  # makes Codex fall back to HTTP at once
        self.send_json(status, {"error": {"message": "not served by fake_model"}})

    do_GET = do_HEAD = do_CONNECT = refuse

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        try:
            request = json.loads(raw)
        except ValueError:
            request = {"unparsed_bytes": len(raw)}
        self.server.record(self, request)
        path = self.path.partition("?")[0]
        if path.endswith(("/count_tokens", ":countTokens")):
            return self.send_json(200, {"input_tokens": TOKENS_IN, "totalTokens": TOKENS_IN})
        if path.endswith("/v1/messages"):
            dialect = anthropic_reply
        elif path.endswith("/responses"):
            dialect = openai_reply
        elif path.endswith("/chat/completions"):
            dialect = chat_reply
        elif path.endswith((":generateContent", ":streamGenerateContent")):
            dialect = gemini_reply
        else:
            return self.send_json(404, {"error": {"message": "not served by fake_model"}})

        return self.answer(dialect, request, streaming=path.endswith(":streamGenerateContent"))

    def answer(self, dialect, request, streaming):
        step = self.server.next_step()
        if "status" in step:
            body = step.get(
                "body",
                {
                    "type": "error",
                    "error": {
                        "type": "api_error",
                        "code": step["status"],
                        "message": "scripted failure",
                    },
                },
            )
            self.send_json(step["status"], body, step.get("headers"))
            return
        events, whole = dialect(step, request)
        if request.get("stream") or streaming:
            self.send_stream(step.get("events", events), step)
        elif step.get("cut"):
            self.close_connection = True
        else:
            time.sleep(step.get("stall", 0))
            self.send_json(200, whole, step.get("headers"))


class FakeModel(ThreadingHTTPServer):
    """The server; use as a context manager. Port 0 picks a free port."""

    def __init__(self, steps, port=0, log_path=None):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.steps, self.requests, self.log_path = list(steps), [], log_path
        self.lock = threading.Lock()

    def next_step(self):
        with self.lock:
            return self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]

    def record(self, handler, body):
        entry = {
            "time": time.time(),
            "method": handler.command,
            "path": handler.path,
            "headers": dict(handler.headers),
            "body": body,
        }
        with self.lock:
            self.requests.append(entry)
            if self.log_path:
                with Path(self.log_path).open("a") as log:
                    print(json.dumps(entry), file=log)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exc):
        self.shutdown()
        self.server_close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("script", help="JSON file holding the list of steps")
    parser.add_argument("--port", type=int, default=8099)
    parser.add_argument("--log", help="append every request to this JSONL file")
    argv, command = sys.argv[1:], []
    if "--" in argv:
        argv, command = argv[: argv.index("--")], argv[argv.index("--") + 1 :]
    args = parser.parse_args(argv)
    with FakeModel(json.loads(Path(args.script).read_text()), args.port, args.log) as fake:
        if command:
            return subprocess.call(command)
        print(fake.url, flush=True)
        return threading.Event().wait()


if __name__ == "__main__":
    sys.exit(main())
