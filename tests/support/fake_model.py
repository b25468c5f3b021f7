"""A scripted model server, for testing real agent CLIs and SDKs offline.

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
    pings: int                     send that many pings, ten a second, in the middle of the stream
    stop: str                      stop/finish reason, in the dialect's own terms
    headers: dict                  extra response headers

Every request (also CONNECT, when this server is set as the proxy) is appended to
a JSONL log, so a test can assert on what the model was sent.

As a program:  python -m support.fake_model SCRIPT.json --log LOG.jsonl --port 8099 [-- COMMAND...]
With a COMMAND the server lives only while it runs, and its exit code is passed on.
As a library:  with FakeModel(steps) as fake: fake.url, fake.requests
"""

import argparse
import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from support.model_replies import TOKENS_IN, anthropic_reply, chat_reply, gemini_reply, openai_reply


class ModelHandler(BaseHTTPRequestHandler):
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
            if n == (len(events) + 1) // 2:  # a stall or a cut happens half way
                time.sleep(step.get("stall", 0))
                self.send_pings(step.get("pings", 0))
                if step.get("cut"):
                    self.close_connection = True
                    return
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.send_chunk(f"{name}data: {json.dumps(event)}\n\n".encode())
        self.send_chunk(b"")

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def send_pings(self, count):
        """Keep the stream open with the dialect's own pings, or else with comments."""
        kind = {"messages": "ping", "responses": "keepalive"}.get(
            Path(urlsplit(self.path).path).name
        )
        ping = f'event: {kind}\ndata: {{"type": "{kind}"}}' if kind else ": ping"
        for _ in range(count):
            self.send_chunk(f"{ping}\n\n".encode())
            time.sleep(0.1)

    def refuse(self):
        """Log and refuse a request that is not a model call. Nothing is ever forwarded."""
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
    """The server, for use as a context manager. Port 0 picks a free port."""

    def __init__(self, steps, port=0, log_path=None):
        super().__init__(("127.0.0.1", port), ModelHandler)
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
